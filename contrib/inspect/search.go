package inspect

import (
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// fold takes case and accents out of a name or a search. The page does the same while it is paused.
func fold(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII }) {
		return strings.ToLower(s) // much faster, and a search may go through a million names
	}
	return strings.Map(unaccented, cases.Fold().String(norm.NFKD.String(s)))
}

// unaccented drops a combining mark, and maps the letters that Unicode does not take apart.
func unaccented(r rune) rune {
	switch r {
	case 'ø':
		return 'o'
	case 'ł':
		return 'l'
	case 'đ':
		return 'd'
	case 'ı':
		return 'i'
	}
	if unicode.Is(unicode.Mn, r) {
		return -1
	}
	return r
}
