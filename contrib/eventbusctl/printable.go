package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// escape replaces what a terminal would obey or hide: control characters, and format characters such
// as those that reverse a line. A stray byte becomes U+FFFD.
func escape(s string, escaped func(rune) string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(escaped(r))
		}
	}
	return b.String()
}

// printable returns s as one line of plain text.
func printable(s string) string {
	return escape(s, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

func printableLines(s string) string {
	lines := strings.Split(strings.TrimSpace(s), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.Replace(line, "\t", "  ", 1))
	}
	return strings.Join(lines, "\n")
}

// printableJSON returns JSON of the same value. Line feeds and spaces must be its only white space.
func printableJSON(data []byte) string {
	return escape(string(data), func(r rune) (escaped string) {
		if r == '\n' {
			return "\n"
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

// clip shortens a table's cell to about n characters.
func clip(s string, n int) string {
	if clipped := fmt.Sprintf("%.*s", n, s); len(clipped) < len(s) {
		return clipped + "..."
	}
	return s
}

// oneLine returns a JSON value that has been decoded once, and so is valid, without its white space.
func oneLine(value json.RawMessage) string {
	var b bytes.Buffer
	_ = json.Compact(&b, value)
	return printableJSON(b.Bytes())
}
