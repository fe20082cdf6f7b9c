package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// readBody returns the request's body as it came.
func (c *call) readBody() ([]byte, error) {
	if coding := c.r.Header.Get("Content-Encoding"); coding != "" && !strings.EqualFold(coding, "identity") {
		return nil, unsupported.because("the body has Content-Encoding %q: send it uncompressed", coding)
	}
	errTooLarge := func() error { return tooLarge.because("the body is over the limit of %d bytes", c.limits.Body) }
	if c.r.ContentLength > int64(c.limits.Body) {
		return nil, errTooLarge()
	}
	if c.r.Body == http.NoBody {
		return nil, nil
	}
	body, err := c.upload.read(http.MaxBytesReader(c.w, c.r.Body, int64(c.limits.Body)), c.r.ContentLength)
	switch {
	case errors.As(err, new(*problem)):
		if c.r.ProtoMajor == 1 {
			c.w.Header().Set("Connection", "close") // or the server waits for more of the body before it answers
			c.unread = overloaded.is(err) && c.upload.control.EnableFullDuplex() == nil
		}
		return nil, err
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, errTooLarge()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, bodyTimeout.because("the body did not arrive within %v", c.limits.RequestTimeout)
	case err != nil:
		return nil, invalid.because("reading the body: %v", err)
	}
	return body, nil
}

// endBody gives the body's room back, once the request has its answer.
func (c *call) endBody() {
	c.upload.shrink(0)
	if c.unread {
		c.upload.discard(io.LimitReader(c.r.Body, int64(c.limits.Body)))
	}
}

// readValues returns the JSON values in the body, whatever its content type
// says: curl calls everything a form. It stops at the first beyond the limit.
func (c *call) readValues(limit int) ([]json.RawMessage, error) {
	if c.mediaType() == "multipart/form-data" {
		return nil, unsupported.because("the body is a multipart form: send the JSON by itself, as curl --data-binary does")
	}
	body, err := c.readBody()
	if err != nil {
		return nil, err
	}
	return splitJSON(body, limit)
}

// readOptions decodes a body that may be left out.
func (c *call) readOptions(into any) error {
	values, err := c.readValues(1)
	if err != nil || len(values) == 0 {
		c.upload.shrink(0)
		return err
	}
	value, err := only(values)
	if err != nil {
		return err
	}
	defer c.upload.shrink(len(value)) // a poll would hold its white space for long
	if p := decodeStrict(value, into, invalid); p != nil {
		if strings.HasPrefix(p.Detail, "unknown field") {
			p.Detail += "; the body takes " + cmp.Or(describeFields(reflect.TypeOf(into).Elem()), "none")
		}
		return p
	}
	return nil
}

func only(values []json.RawMessage) (json.RawMessage, error) {
	switch len(values) {
	case 0:
		return nil, invalidJSON.because("the body is empty, and must be a JSON value")
	case 1:
		return values[0], nil
	}
	return nil, invalidJSON.because("the body holds several JSON values, and must be one; only a stream's /batch takes JSON Lines")
}

func (c *call) mediaType() string { return mediaType(c.r.Header.Get("Content-Type")) }

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// splitJSON checks a sequence of JSON values, and returns each without its
// white space and otherwise unchanged. It stops at the first beyond the limit,
// since millions of small values take far more memory than their text.
func splitJSON(body []byte, limit int) ([]json.RawMessage, error) {
	body, err := toUTF8(body)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	if json.Compact(&compact, body) == nil {
		return []json.RawMessage{compact.Bytes()}, nil
	}
	var values []json.RawMessage
	for d := json.NewDecoder(bytes.NewReader(body)); len(values) <= limit; {
		var value json.RawMessage
		var syntax *json.SyntaxError
		start := d.InputOffset()
		switch err := d.Decode(&value); {
		case errors.Is(err, io.EOF):
			return values, nil
		case err != nil:
			// A decoder's offsets go astray after its first value.
			if errors.As(json.Unmarshal(body[start:], &value), &syntax) && !errors.Is(err, io.ErrUnexpectedEOF) {
				at := int(start+syntax.Offset) - 1
				return nil, faultAt(body, at, describeSyntax(body, at, syntax))
			}
			return nil, faultAt(body, len(body), "it ends in the middle of a value")
		}
		var compact bytes.Buffer
		if err := json.Compact(&compact, value); err != nil {
			return nil, err
		}
		values = append(values, compact.Bytes())
	}
	return values, nil
}

// splitArray returns the items of a JSON array, up to the first beyond the limit.
func splitArray(array []byte, limit int) (items []json.RawMessage, err error) {
	d := json.NewDecoder(bytes.NewReader(array))
	for _, err = d.Token(); err == nil && d.More() && len(items) <= limit; {
		var item json.RawMessage
		err = d.Decode(&item)
		items = append(items, item)
	}
	return items, err
}

// toUTF8 drops a byte-order mark, and converts the UTF-16 that Windows tools write.
func toUTF8(body []byte) ([]byte, error) {
	if bytes.HasPrefix(body, []byte{0xFF, 0xFE}) || bytes.HasPrefix(body, []byte{0xFE, 0xFF}) {
		converted, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(body)
		if err != nil {
			return nil, invalidJSON.because("the body is broken UTF-16: %v", err)
		}
		return converted, nil
	}
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if utf8.Valid(body) {
		return body, nil
	}
	for at := 0; ; {
		r, size := utf8.DecodeRune(body[at:])
		if r == utf8.RuneError && size == 1 {
			return nil, faultAt(body, at, fmt.Sprintf("the byte 0x%02X is not UTF-8, which JSON must be", body[at]))
		}
		at += size
	}
}

func faultAt(body []byte, at int, cause string) *problem {
	line := 1 + bytes.Count(body[:at], []byte("\n"))
	column := 1 + utf8.RuneCount(body[bytes.LastIndexByte(body[:at], '\n')+1:at])
	p := invalidJSON.because("the body is not JSON at line %d, column %d: %s", line, column, cause)
	p.Line, p.Column = line, column
	return p
}

// describeSyntax names the usual reasons for a fault at an offset.
func describeSyntax(body []byte, at int, err *json.SyntaxError) string {
	rest := string(body[at:min(at+8, len(body))])
	r, _ := utf8.DecodeRuneInString(rest)
	switch {
	case r == 0:
		return "a NUL byte, as in UTF-16 with no byte-order mark; send UTF-8"
	case strings.ContainsRune("'‘’“”", r):
		return fmt.Sprintf(`strings take plain double quotes ("), not %c`, r)
	case strings.HasPrefix(rest, "```"):
		return "a Markdown code fence"
	case r == '/' || r == '#':
		return "JSON has no comments"
	case (r == '}' || r == ']') && bytes.HasSuffix(bytes.TrimSpace(body[:at]), []byte(",")):
		return fmt.Sprintf("a trailing comma before %c", r)
	case strings.HasPrefix(rest, "NaN") || strings.HasPrefix(rest, "Infinity"):
		return "JSON has no NaN or Infinity"
	case r >= utf8.RuneSelf:
		return fmt.Sprintf("unexpected character %#U", r)
	case strings.HasSuffix(err.Error(), "object key string"):
		return err.Error() + "; names need double quotes, which a shell may have removed"
	}
	return err.Error()
}
