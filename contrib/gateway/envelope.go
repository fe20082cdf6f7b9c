package gateway

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"time"
)

// An envelope is an event in a batch. It has every field of an event that the
// gateway sends, so that what was read from one stream can be appended to another.
type envelope struct {
	Key     text             `json:"key"`
	ID      text             `json:"id"`
	Time    timestamp        `json:"time"`
	Headers map[string]*text `json:"headers"`
	Value   json.RawMessage  `json:"value"`

	KeyBase64     *string           `json:"key_base64"`
	IDBase64      *string           `json:"id_base64"`
	HeadersBase64 map[string]string `json:"headers_base64"`
	ValueBase64   *string           `json:"value_base64"`

	// These tell where and how the event was read, and are not stored.
	Partition  json.RawMessage `json:"partition"`
	Offset     json.RawMessage `json:"offset"`
	Attempt    json.RawMessage `json:"attempt"`
	Lost       json.RawMessage `json:"lost"`
	Unfiltered json.RawMessage `json:"unfiltered"`
	Cause      json.RawMessage `json:"cause"`
}

const envelopeForm = `each event of a batch is {"value": ...}, with key, id, time and headers if wanted`

func parseEnvelope(item json.RawMessage) (message, error) {
	if err := checkMetadataSize(item); err != nil {
		return message{}, err
	}
	var e envelope
	if p := decodeStrict(item, &e, invalid); p != nil {
		p.Detail += "; " + envelopeForm
		return message{}, p
	}
	switch {
	case e.Value == nil && e.ValueBase64 == nil:
		return message{}, invalid.because("there is no value; %s", envelopeForm)
	case !isNull(e.Value) && e.ValueBase64 != nil:
		return message{}, invalid.because("there are both value and value_base64")
	case !isNull(e.Partition) && isNull(e.Offset):
		// Without an offset it was not read from a stream, so its sender expects it to count.
		return message{}, invalid.because("an event cannot choose its partition: its key does")
	}
	m := message{Key: string(e.Key), ID: string(e.ID), Time: time.Time(e.Time), Value: e.Value}
	for name, value := range e.Headers {
		if value != nil {
			setHeader(&m, name, string(*value))
		}
	}
	if err := e.decodeBinary(&m); err != nil {
		return message{}, err
	}
	return m, nil
}

// decodeBinary replaces the parts of m that the envelope has in base64.
func (e *envelope) decodeBinary(m *message) (err error) {
	decode := func(field, encoded string) []byte {
		data, cause := base64.StdEncoding.DecodeString(encoded)
		if cause != nil {
			err = invalid.because("%s: %v", field, cause)
		}
		return data
	}
	if e.KeyBase64 != nil {
		m.Key = string(decode("key_base64", *e.KeyBase64))
	}
	if e.IDBase64 != nil {
		m.ID = string(decode("id_base64", *e.IDBase64))
	}
	for name, value := range e.HeadersBase64 {
		setHeader(m, name, string(decode("headers_base64", value)))
	}
	if e.ValueBase64 != nil {
		m.Value = decode("value_base64", *e.ValueBase64)
	}
	return err
}

// maxMetadata bounds all of an envelope or a CloudEvent but its payload. A
// stream's largest key, id and headers fit, even with every byte escaped.
const maxMetadata = 256 << 10

// checkMetadataSize comes before decoding, since many small headers take far
// more memory in a map than as text.
func checkMetadataSize(object json.RawMessage) error {
	if len(object) <= maxMetadata {
		return nil
	}
	var payload struct {
		Value       byteCount `json:"value"`
		ValueBase64 byteCount `json:"value_base64"`
		Data        byteCount `json:"data"`
		DataBase64  byteCount `json:"data_base64"`
	}
	if json.Unmarshal(object, &payload) != nil {
		return invalid.because("an event must be an object")
	}
	if size := len(object) - int(payload.Value+payload.ValueBase64+payload.Data+payload.DataBase64); size > maxMetadata {
		return tooLarge.because("the event takes %d bytes beside its payload, and the limit is %d", size, maxMetadata)
	}
	return nil
}

// A byteCount is the size of a JSON value that is not decoded.
type byteCount int

func (n *byteCount) UnmarshalJSON(data []byte) error {
	*n = byteCount(len(data))
	return nil
}

// isNull reports whether a member of an object is absent or null.
func isNull(member json.RawMessage) bool { return member == nil || string(member) == "null" }

var (
	// exportForm matches the start of an event, a gap or a cursor as the gateway sends them.
	exportForm = regexp.MustCompile(`^\{("partition":\d+,"offset":\d|"cursor":"\w+@\d+:\d)`)
	// noticeForm matches the data of an event stream's named events: a cursor, a gap or its end.
	noticeForm = regexp.MustCompile(`^\{(` +
		`"cursor":"[^"]*"|` +
		`"partition":\d+,"offset":\d+,"lost":\d+|` +
		`"reason":"[^"]*","detail":"([^"\\]|\\.)*"` +
		`)\}$`)
)

// withoutNotices leaves the events among the data lines of an event stream. In
// any other batch, what looks like a notice is a value that lacks its envelope,
// and stays to be refused.
func withoutNotices(items []json.RawMessage) []json.RawMessage {
	if !slices.ContainsFunc(items, func(item json.RawMessage) bool { return exportForm.Match(item) }) {
		return items
	}
	return slices.DeleteFunc(items, func(item json.RawMessage) bool { return noticeForm.Match(item) })
}

var eventStreamStart = regexp.MustCompile(`^retry: \d+\r?\n`)

// unframe makes JSON Lines of a saved event stream, by emptying the lines that
// frame its events. The rest keep their line numbers, for the sake of errors.
// Any other body is returned as it is.
func unframe(body []byte) (lines []byte, wasEventStream bool) {
	if !eventStreamStart.Match(body) {
		return body, false
	}
	lines, named := make([]byte, 0, len(body)), false
	for line := range bytes.Lines(body) {
		line = bytes.TrimRight(line, "\r\n")
		switch field, value, _ := bytes.Cut(line, []byte(":")); string(field) {
		case "": // the end of an event, or a comment
			named = named && len(line) > 0
		case "event":
			named = true
		case "id", "retry":
		case "data":
			if !named {
				lines = append(lines, value...)
			}
		default:
			lines = append(lines, line...) // for the parser to refuse
		}
		lines = append(lines, '\n')
	}
	return lines, true
}
