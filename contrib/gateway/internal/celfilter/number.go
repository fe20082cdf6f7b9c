package celfilter

import (
	"cmp"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// A number is exact: a coefficient times a power of ten. The exponent is kept
// apart, so that 1e999999999 is small until something needs its digits.
type number struct {
	small    int64    // the coefficient, if large is nil
	large    *big.Rat // never changed
	exponent int64
	origin   origin
}

// An origin is the set of sources that a number was computed from. It matters
// to division alone: see [evaluation.dividesWhole].
type origin uint8

const (
	fromInteger  origin = 1 << iota // offset, size(), int() and the like
	fromPayload                     // the event's value
	fromFraction                    // double(), or text with a point or an exponent
)

const maxExponent = 1 << 50

func integer(n int64) number { return number{small: n, origin: fromInteger} }

const decimalSyntax = `(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?`

var decimalText = regexp.MustCompile(`^[-+]?` + decimalSyntax + `$`)

// parseNumber takes text that decimalText matches.
func (m *meter) parseNumber(text string) (n number) {
	m.spendBytes(len(text))
	if len(text) <= 18 && !strings.ContainsAny(text, ".eE") {
		n.small, _ = strconv.ParseInt(text, 10, 64)
		return n
	}
	exponent := "0"
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		text, exponent, n.origin = text[:i], text[i+1:], fromFraction
	}
	whole, fraction, pointed := strings.Cut(strings.TrimLeft(text, "+-"), ".")
	if pointed {
		n.origin = fromFraction
	}
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return n
	}
	n.exponent, _ = strconv.ParseInt(exponent, 10, 64) // out of range, it is the nearest
	checkExponent(n.exponent)
	n.exponent += int64(len(padded) - len(digits) - len(fraction))
	if len(digits) <= 18 {
		n.small, _ = strconv.ParseInt(digits, 10, 64)
	} else {
		m.spendDigits(int64(len(digits)))
		coefficient, _ := new(big.Int).SetString(digits, 10)
		n.large = new(big.Rat).SetInt(coefficient)
	}
	if text[0] == '-' {
		return n.negated()
	}
	return n
}

func checkExponent(e int64) {
	if e < -maxExponent || e > maxExponent {
		panic(stop{ErrCost})
	}
}

// spendDigits pays for arithmetic on long numbers, which is quadratic at worst.
func (m *meter) spendDigits(n int64) {
	n = min(n, 1<<31)
	m.spend(2*unit + 4*n + n*n/256)
}

func (n number) coefficient() *big.Rat {
	if n.large == nil {
		return new(big.Rat).SetInt64(n.small)
	}
	return n.large
}

// digits is about how many the coefficient has, above and below the line.
func (n number) digits() int64 {
	if n.large == nil {
		return 19
	}
	return int64(n.large.Num().BitLen()+n.large.Denom().BitLen())/3 + 1
}

func (n number) sign() int {
	if n.large == nil {
		return cmp.Compare(n.small, 0)
	}
	return n.large.Sign()
}

func (n number) negated() number {
	if n.large == nil && n.small != math.MinInt64 {
		n.small = -n.small
	} else {
		n.large = new(big.Rat).Neg(n.coefficient())
	}
	return n
}

func newNumber(coefficient *big.Rat, exponent int64) number {
	checkExponent(exponent)
	switch {
	case coefficient.Sign() == 0:
		return number{}
	case coefficient.IsInt() && coefficient.Num().IsInt64():
		return number{small: coefficient.Num().Int64(), exponent: exponent}
	}
	return number{large: coefficient, exponent: exponent}
}

// smallAt is coefficientAt for a result that can be added to another without overflow.
func (n number) smallAt(exponent int64) (_ int64, ok bool) {
	const bound = math.MaxInt64 / 20
	c := n.small
	for e := n.exponent; c != 0 && e > exponent && -bound < c && c < bound; e-- {
		c *= 10
	}
	return c, n.large == nil && -bound < c && c < bound
}

// coefficientAt returns the coefficient that n has with an exponent no greater than its own.
func (m *meter) coefficientAt(n number, exponent int64) *big.Rat {
	if n.sign() == 0 {
		return new(big.Rat)
	}
	m.spendDigits(n.digits() + n.exponent - exponent)
	scale := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(n.exponent-exponent), nil))
	return scale.Mul(scale, n.coefficient())
}

// dwarfs reports that a is further from zero than b, if their exponents alone show it.
func dwarfs(a, b number) bool { return a.exponent-b.exponent > a.digits()+b.digits() }

func (m *meter) compareNumbers(a, b number) int {
	switch {
	case a.large == nil && b.large == nil && a.exponent == b.exponent:
		return cmp.Compare(a.small, b.small)
	case a.sign() != b.sign() || a.sign() == 0:
		return cmp.Compare(a.sign(), b.sign())
	case dwarfs(a, b):
		return a.sign()
	case dwarfs(b, a):
		return -a.sign()
	}
	return m.add(a, b.negated()).sign()
}

func (m *meter) add(a, b number) number {
	switch {
	case a.sign() == 0:
		return b
	case b.sign() == 0:
		return a
	}
	e := min(a.exponent, b.exponent)
	x, xFits := a.smallAt(e)
	if y, yFits := b.smallAt(e); xFits && yFits {
		return number{small: x + y, exponent: e}
	}
	return newNumber(new(big.Rat).Add(m.coefficientAt(a, e), m.coefficientAt(b, e)), e)
}

func (m *meter) multiply(a, b number) number {
	e := a.exponent + b.exponent
	if checkExponent(e); a.large == nil && b.large == nil && a.small == int64(int32(a.small)) && b.small == int64(int32(b.small)) {
		return number{small: a.small * b.small, exponent: e}
	}
	m.spendDigits(a.digits() + b.digits())
	return newNumber(new(big.Rat).Mul(a.coefficient(), b.coefficient()), e)
}

func (m *meter) divide(a, b number) number {
	m.spendDigits(a.digits() + b.digits())
	return newNumber(new(big.Rat).Quo(a.coefficient(), b.coefficient()), a.exponent-b.exponent)
}

// remainder has the sign of a.
func (m *meter) remainder(a, b number) number {
	e := min(a.exponent, b.exponent)
	x, xFits := a.smallAt(e)
	if y, yFits := b.smallAt(e); xFits && yFits {
		return number{small: x % y, exponent: e}
	}
	return m.add(a, m.multiply(b, m.truncate(m.divide(a, b))).negated())
}

// truncate rounds towards zero.
func (m *meter) truncate(n number) number {
	switch {
	case n.exponent >= 0 && (n.large == nil || n.large.IsInt()):
		return n
	case dwarfs(integer(1), n):
		return number{}
	}
	r := m.rational(n)
	return newNumber(new(big.Rat).SetInt(new(big.Int).Quo(r.Num(), r.Denom())), 0)
}

func (m *meter) rational(n number) *big.Rat {
	e := min(n.exponent, 0)
	return new(big.Rat).Quo(m.coefficientAt(n, e), m.coefficientAt(integer(1), e))
}

func (m *meter) isWhole(n number) bool { return m.compareNumbers(n, m.truncate(n)) == 0 }

// toInt64 reports false for a number that is not whole, or does not fit.
func (m *meter) toInt64(n number) (_ int64, ok bool) {
	if small, fits := n.smallAt(0); fits && n.exponent >= 0 {
		return small, true
	}
	if n.sign() != 0 && dwarfs(n, integer(1)) || !m.isWhole(n) {
		return 0, false
	}
	whole := m.rational(n).Num()
	return whole.Int64(), whole.IsInt64()
}

// format writes every digit and no exponent, or the nearest double if the digits never end.
func (m *meter) format(n number) string {
	r := m.rational(n)
	if places, exact := r.FloatPrec(); exact {
		return r.FloatString(places)
	}
	nearest, _ := r.Float64()
	return strconv.FormatFloat(nearest, 'f', -1, 64)
}
