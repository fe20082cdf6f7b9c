package celfilter

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A decimal is digits times a power of ten.
type decimal struct {
	sign, digits string
	exponent     int
}

func randomDecimal(r *rand.Rand) decimal {
	edges := []string{"0", "1", "2", "3", "10", "25", "9007199254740993", "9223372036854775807", "9223372036854775808", "18446744073709551616", "461168601842738790"}
	return decimal{
		sign:     []string{"", "", "-"}[r.IntN(3)],
		digits:   []string{edges[r.IntN(len(edges))], fmt.Sprint(r.IntN(1000)), fmt.Sprint(r.Uint64() >> r.IntN(64))}[r.IntN(3)],
		exponent: []int{0, 0, r.IntN(7) - 3, r.IntN(61) - 30, r.IntN(801) - 400}[r.IntN(5)],
	}
}

func (d decimal) exact() *big.Rat {
	r, _ := new(big.Rat).SetString(fmt.Sprintf("%s%se%d", d.sign, d.digits, d.exponent))
	return r
}

// spell writes the number in one of the ways that both JSON and CEL allow.
func (d decimal) spell(r *rand.Rand) string {
	if r.IntN(2) == 0 {
		return d.exact().FloatString(max(0, -d.exponent) + r.IntN(2)*r.IntN(30))
	}
	shift := r.IntN(9) - 4
	mantissa := decimal{d.sign, d.digits, shift}.exact().FloatString(max(0, -shift))
	return mantissa + fmt.Sprintf([]string{"e%d", "E%+03d"}[r.IntN(2)], d.exponent-shift)
}

func truncated(r *big.Rat) *big.Rat {
	return new(big.Rat).SetInt(new(big.Int).Quo(r.Num(), r.Denom()))
}

// randomTerm returns a term over the numbers, as a format, and its exact value, or nil if it divides by zero.
func randomTerm(r *rand.Rand, numbers []decimal, depth int) (string, *big.Rat) {
	if depth == 0 || r.IntN(4) == 0 {
		i := r.IntN(len(numbers))
		return fmt.Sprintf("%%[%d]s", i+1), numbers[i].exact()
	}
	left, a := randomTerm(r, numbers, depth-1)
	right, b := randomTerm(r, numbers, depth-1)
	operator := []string{"+", "-", "*", "/", "%%", "int"}[r.IntN(6)]
	term, result := "("+left+" "+operator+" "+right+")", new(big.Rat)
	if operator == "int" {
		term = "(double(int(" + left + ")) - " + right + ")"
	}
	switch {
	case a == nil || b == nil:
		return term, nil
	case operator == "int":
		return term, result.Sub(truncated(a), b)
	case operator == "+":
		return term, result.Add(a, b)
	case operator == "-":
		return term, result.Sub(a, b)
	case operator == "*":
		return term, result.Mul(a, b)
	case b.Sign() == 0:
		return term, nil
	case operator == "/":
		return term, result.Quo(a, b)
	}
	return term, result.Sub(a, result.Mul(b, truncated(result.Quo(a, b))))
}

func TestAFilterAnswersAsExactArithmeticHoweverANumberIsSpelled(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	r := rand.New(rand.NewPCG(seed, 0))
	for range 400 {
		numbers := []decimal{randomDecimal(r), randomDecimal(r), randomDecimal(r)}
		term, exact := randomTerm(r, numbers, 2)
		other, bound := randomTerm(r, numbers, 1)
		if exact != nil && r.IntN(2) == 0 { // or the two would seldom be equal
			other, bound = fmt.Sprintf("(%s / %s)", exact.Num(), exact.Denom()), exact
		}
		operator, want := []string{"<", "<=", "==", "!=", ">=", ">"}[r.IntN(6)], "fails"
		if exact != nil && bound != nil {
			want = fmt.Sprint(strings.Contains([]string{" < <= != ", " <= == >= ", " != >= > "}[exact.Cmp(bound)+1], " "+operator+" "))
		}
		for range 3 {
			var inEvent []string
			var inFilter []any
			for i, n := range numbers {
				inEvent = append(inEvent, n.spell(r))
				inFilter = append(inFilter, []string{n.spell(r), fmt.Sprintf("value[%d]", i)}[r.IntN(2)])
			}
			source, payload := fmt.Sprintf(term+" "+operator+" "+other, inFilter...), "["+strings.Join(inEvent, ",")+"]"
			require.Equal(t, want, answer(t, compile(t, source, defaultCost), payload), "%s on %s", source, payload)
		}
	}
}

func TestEverySpellingOfANumberIsTheSameToEveryFunction(t *testing.T) {
	spellings := []string{"450", "450.0", "4.5e2", "45E+1", "45000e-2", "450.000000000000000000000000"}
	for _, source := range []string{
		`value == N`, `value % 2 == 0 && N % 4.0 == 2`, `value / 4 == 112.5 && N / 4 > 112`, `string(value) == "450" && string(N) == "450"`,
		`value in [1, N] && {N: true}[value] && [value] == [N]`, `type(value) == int && type(N) == int`, `[0, 1][value - N + 1] == 1`,
		`timestamp(value) == timestamp(N)`, `int("N") == value && double("N") == uint(value)`, `offset + N == 485 && size(key) < N`,
	} {
		for _, inFilter := range spellings {
			f := compile(t, strings.ReplaceAll(source, "N", inFilter), defaultCost)
			for _, inEvent := range spellings {
				assert.Equal(t, "true", answer(t, f, inEvent), "%s with %s on %s", source, inFilter, inEvent)
			}
		}
	}
}

func TestHugeExponentsAreComparedExactlyAndNeverWrittenOut(t *testing.T) {
	for _, c := range [][3]string{
		{`value > 1e308 && value < 1e1000000000 && value == 10e999999998`, `1e999999999`, "true"},
		{`value > 0 && value < 1e-308 && int(value) == 0`, `1e-999999999`, "true"},
		{`value * value / value == value && value - value == 0`, `-3e999999999`, "true"},
		{`value == 0`, `0e99999999999999999999999`, "true"},
		{"'é' != '' &&\n value == -1e400", `-10e399`, "true"},
		{`[1][value] == 1`, `1e999999999`, "fails"},
		{`value + 1 > 0`, `1e999999999`, "too costly"},
		{`value % 7 == 1`, `1e999999999`, "too costly"},
		{`string(value) == ""`, `1e-999999999`, "too costly"},
		{`value > 1`, `1e99999999999999999999999`, "too costly"},
	} {
		assert.Equal(t, c[2], answer(t, compile(t, c[0], defaultCost), c[1]), c[0])
	}
}
