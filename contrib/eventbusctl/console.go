package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"
)

// A console is the only way to the user's terminal, and lets no control character of a name, an
// event or an error through. Results go to out, and all else to notes.
type console struct {
	in, out, notes *os.File
	json, yes      bool
	writeErr       error // the first on out, so that a full disk fails the command
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (c *console) write(text string) {
	if c.writeErr == nil {
		_, c.writeErr = io.WriteString(c.out, text)
	}
}

// printf prints a line of a result.
func (c *console) printf(format string, args ...any) {
	c.write(printable(fmt.Sprintf(format, args...)) + "\n")
}

// notef prints a line that is no part of a result.
func (c *console) notef(format string, args ...any) {
	fmt.Fprintln(c.notes, printable(fmt.Sprintf(format, args...)))
}

// printJSON prints v on one line.
func (c *console) printJSON(v any) error {
	data, err := encode(v)
	c.write(printableJSON(data))
	return err
}

// report prints the outcome of a command: v for a script, or a sentence for a person.
func (c *console) report(v any, format string, args ...any) error {
	if c.json {
		return c.printJSON(v)
	}
	c.printf(format, args...)
	return nil
}

// A table is rows of equal length.
type table [][]string

func (t *table) add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		if row[i] = printable(fmt.Sprint(cell)); row[i] == "" {
			row[i] = "-"
		}
	}
	*t = append(*t, row)
}

// String aligns columns by their width on a screen, where text/tabwriter would count runes.
func (t table) String() string {
	if len(t) == 0 {
		return ""
	}
	widths := make([]int, len(t[0])-1)
	for _, row := range t {
		for i := range widths {
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	var b strings.Builder
	for _, row := range t {
		for i, width := range widths {
			b.WriteString(row[i] + strings.Repeat(" ", width-uniseg.StringWidth(row[i])+2))
		}
		b.WriteString(row[len(widths)] + "\n")
	}
	return b.String()
}

// confirm says what a command is about to do, with any details, and returns nil if the user agrees.
func (c *console) confirm(ctx context.Context, details table, format string, args ...any) error {
	c.notef(format, args...)
	fmt.Fprint(c.notes, details)
	if c.yes {
		return nil
	}
	if !isTerminal(c.in) || !isTerminal(c.notes) {
		return errors.New("nothing was changed: there is no terminal to ask at, so give --yes")
	}
	fmt.Fprint(c.notes, "Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() { // A read cannot be interrupted, so after a signal this ends with the process.
		answer, _ := bufio.NewReader(c.in).ReadString('\n') // The end of input is a no.
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if slices.Contains([]string{"y", "yes"}, answer) {
			return nil
		}
	case <-ctx.Done():
		c.notef("")
	}
	return errors.New("nothing was changed")
}

// count writes a number with its noun, which has a regular plural.
func count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
