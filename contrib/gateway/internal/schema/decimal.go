package schema

import (
	"cmp"
	"math/big"
	"strconv"
	"strings"
)

// A decimal is the exact number sign × digits × 10^exponent. Its digits have
// no zero at either end, so that each number has one form.
type decimal struct {
	sign     int
	digits   string
	exponent int
}

func cutExponent(number string) (mantissa, exponent string) {
	for i := range len(number) {
		if number[i] == 'e' || number[i] == 'E' {
			return number[:i], number[i+1:]
		}
	}
	return number, ""
}

func withinLimits(number string) bool {
	_, exponent := cutExponent(number)
	if exponent == "" {
		return len(number) <= maxDigits
	}
	n, _ := strconv.Atoi(exponent) // the nearest int, if it is out of range
	return len(number) <= maxDigits && -maxExponent <= n && n <= maxExponent
}

func parseDecimal(number string) decimal {
	d := decimal{sign: 1}
	mantissa, exponent := cutExponent(number)
	if exponent != "" {
		d.exponent, _ = strconv.Atoi(exponent)
	}
	if mantissa[0] == '-' {
		d.sign, mantissa = -1, mantissa[1:]
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if d.digits = strings.TrimRight(digits, "0"); d.digits == "" {
		return decimal{}
	}
	d.exponent += len(digits) - len(d.digits) - len(fraction)
	return d
}

// decimalOf converts a number of a schema, which was written as a decimal.
func decimalOf(r *big.Rat) decimal {
	places, _ := r.FloatPrec()
	return parseDecimal(r.FloatString(places))
}

func (d decimal) isInteger() bool { return d.exponent >= 0 }

func (d decimal) compare(o decimal) int {
	if d.sign != o.sign {
		return cmp.Compare(d.sign, o.sign)
	}
	return d.sign * cmp.Or(cmp.Compare(len(d.digits)+d.exponent, len(o.digits)+o.exponent), strings.Compare(d.digits, o.digits))
}

// isMultipleOf needs a divisor that is not zero.
func (d decimal) isMultipleOf(divisor decimal) bool {
	// A divisor of n digits has fewer than 4n factors of 2 or 5, so more zeros change nothing.
	zeros := min(d.exponent-divisor.exponent, 4*len(divisor.digits))
	if d.sign == 0 || zeros < 0 {
		return d.sign == 0
	}
	dividend := d.digits + strings.Repeat("0", zeros)
	if b, err := strconv.ParseUint(divisor.digits, 10, 60); err == nil {
		var remainder uint64
		for _, digit := range []byte(dividend) {
			remainder = (remainder*10 + uint64(digit-'0')) % b
		}
		return remainder == 0
	}
	var a, b big.Int
	a.SetString(dividend, 10)
	b.SetString(divisor.digits, 10)
	return a.Rem(&a, &b).Sign() == 0
}
