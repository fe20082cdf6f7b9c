package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readText reads a file that is UTF-8, or has a byte-order mark.
func readText(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return decodeText(file, data)
}

func decodeText(source string, data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("%s, line %d: this is not UTF-8 text; save it as UTF-8", source, number)
		}
	}
	return text, nil
}

// An input is a sequence of JSON values that the user gave.
type input struct {
	source string
	values []json.RawMessage
	lines  []int // on which each value begins
}

// readJSON takes JSON from the one argument, or else from a file, for which "-" is standard input.
func (c *console) readJSON(ctx context.Context, args []string, file string) (in input, err error) {
	var data []byte
	switch {
	case (len(args) > 0) == (file != ""):
		return in, usagef("give the JSON either as an argument or with --file, where - is standard input")
	case file == "":
		in.source, data = "the argument", []byte(args[0])
	case file == "-":
		in.source = "standard input"
		data, err = readAll(ctx, c.in)
	default:
		in.source = file
		data, err = os.ReadFile(file)
	}
	if err == nil {
		data, err = decodeText(in.source, data)
	}
	if err != nil {
		return in, err
	}
	return in, in.split(data)
}

// readAll gives up at a signal, and leaves the read to end with the process.
func readAll(ctx context.Context, r io.Reader) ([]byte, error) {
	var data bytes.Buffer
	done := make(chan error, 1)
	go func() {
		_, err := data.ReadFrom(r)
		done <- err
	}()
	select {
	case err := <-done:
		return data.Bytes(), err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (in *input) split(text []byte) error {
	line, counted := 1, 0
	lineAt := func(offset int) int {
		line, counted = line+bytes.Count(text[counted:offset], []byte("\n")), offset
		return line
	}
	for d := json.NewDecoder(bytes.NewReader(text)); ; {
		start := len(text) - len(bytes.TrimLeft(text[d.InputOffset():], " \t\r\n"))
		if start == len(text) {
			return nil
		}
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			// A decoder's offsets go astray after its first value.
			if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text[start:], &value)); ok {
				start, err = start+int(syntax.Offset)-1, syntax
			}
			return fmt.Errorf("%s, line %d: this is not JSON: %w", in.source, lineAt(start), err)
		}
		// Or 2026-01-02 and 007 would each pass for three numbers.
		if end := int(d.InputOffset()); end < len(text) && !bytes.ContainsAny(text[end-1:end+1], "}] \t\r\n") {
			return fmt.Errorf("%s, line %d: this is not JSON: unexpected text after %s", in.source, lineAt(end), clip(string(value), 40))
		}
		in.values, in.lines = append(in.values, value), append(in.lines, lineAt(start))
	}
}

// readValue is readJSON for a command that takes exactly one value.
func (c *console) readValue(ctx context.Context, args []string, file string) (json.RawMessage, error) {
	in, err := c.readJSON(ctx, args, file)
	if err != nil {
		return nil, err
	}
	if len(in.values) != 1 {
		return nil, fmt.Errorf("%s holds %s, and must hold one", in.source, count(len(in.values), "JSON value"))
	}
	return in.values[0], nil
}
