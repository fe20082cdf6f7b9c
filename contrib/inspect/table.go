package inspect

import (
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxRows = 50  // of a table
	maxName = 256 // bytes shown of a name or an error
)

// A table is the first rows of a list that may be very long.
type table[R any] struct {
	Total int `json:"total"` // rows that match the search, shown or not
	Rows  []R `json:"rows"`

	trimmed bool // Rows[maxRows-1] is then the row to beat
}

// tables fills a table for each search in one pass, in bounded memory.
type tables[R any] struct {
	searches []string // folded; the first is empty
	order    func(a, b *R) int
	found    []table[R]
}

func newTables[R any](searches []string, order func(a, b *R) int) *tables[R] {
	t := &tables[R]{searches: searches, order: order, found: make([]table[R], len(searches))}
	for i := range t.found {
		t.found[i].Rows = []R{}
	}
	return t
}

// add offers a copy of the row to the table of each search that is part of one of the names.
func (t *tables[R]) add(row *R, names ...string) {
	t.offer(&t.found[0], row)
	if len(t.searches) == 1 {
		return
	}
	for i, name := range names {
		names[i] = fold(name)
	}
	for i := 1; i < len(t.searches); i++ {
		if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, t.searches[i]) }) {
			t.offer(&t.found[i], row)
		}
	}
}

func (t *tables[R]) offer(to *table[R], row *R) {
	to.Total++
	if to.trimmed && t.order(row, &to.Rows[maxRows-1]) >= 0 {
		return
	}
	if to.Rows = append(to.Rows, *row); len(to.Rows) == 2*maxRows {
		t.trim(to)
	}
}

func (t *tables[R]) trim(to *table[R]) {
	slices.SortStableFunc(to.Rows, func(a, b R) int { return t.order(&a, &b) })
	if len(to.Rows) >= maxRows {
		to.Rows, to.trimmed = to.Rows[:maxRows], true
	}
}

// result returns the table of the ith search. Rows that tie are in the order that they were added.
func (t *tables[R]) result(i int) table[R] {
	t.trim(&t.found[i])
	return t.found[i]
}

// magnitude grades a backlog coarsely, so that rows do not swap places with every small change.
func magnitude(n uint64) int { return bits.Len64(n/16) / 2 }

// A label is a name or an error, which is cut short when it is encoded.
type label string

func (l label) MarshalText() ([]byte, error) { return []byte(clip(string(l))), nil }

func clip(s string) string {
	if len(s) <= maxName {
		return s
	}
	end := maxName
	for end > maxName-utf8.UTFMax && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + "…"
}
