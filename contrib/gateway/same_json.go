package gateway

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strings"
)

// sameJSON reports whether two documents differ only in white space, the order
// of their objects' members, and the spelling of their strings and numbers.
func sameJSON(a, b string) bool {
	var x, y any
	return decodeStrict([]byte(a), &x, invalid) == nil && decodeStrict([]byte(b), &y, invalid) == nil && sameValue(x, y)
}

func sameValue(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameValue)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameValue)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && normalNumber(a) == normalNumber(b)
	}
	return a == b
}

// normalNumber gives equal numbers one spelling. It works on the text, since the
// value of 1e999999999 would not fit in memory.
func normalNumber(n json.Number) string {
	mantissa, exponent, _ := strings.Cut(strings.ToLower(string(n)), "e")
	unsigned, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	power, _ := new(big.Int).SetString(cmp.Or(exponent, "0"), 10)
	power.Add(power, big.NewInt(int64(len(whole)-len(digits))))
	if digits = strings.TrimLeft(digits, "0"); digits == "" {
		return "0"
	}
	if negative {
		digits = "-" + digits
	}
	return digits + "e" + power.String()
}
