package gateway

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/eventbus/eventbus/contrib/gateway/internal/celfilter"
	"github.com/eventbus/eventbus/stream"
)

// The gateway reads and writes payloads as bytes, which are JSON unless a
// program stored them with a codec of its own.
type (
	record  = stream.Record[[]byte]
	message = stream.Message[[]byte]
)

// An event is a record on its way to any number of clients, which share it.
// That of a topic has only a value and headers.
type event struct {
	record
	feed *feed  // that carries it, if it is live
	data []byte // as clients get it

	payload celfilter.Payload // the value, for filters
}

// eventOverhead stands for the memory that a queued event takes beside its data.
const eventOverhead = 256

func (e *event) weight() int { return len(e.data) + eventOverhead }

func newStreamEvent(r record) *event {
	return &event{record: r, data: encode(viewRecord(r))}
}

// dataWith returns what a client gets of an event that its filter did not reject.
func (e *event) dataWith(v verdict) []byte {
	if v == undecided {
		return append([]byte(`{"unfiltered":true,`), e.data[1:]...)
	}
	return e.data
}

type position struct {
	Partition int    `json:"partition"`
	Offset    uint64 `json:"offset"`
}

type recordView struct {
	position
	Key     string            `json:"key,omitempty"`
	ID      string            `json:"id,omitempty"`
	Time    time.Time         `json:"time"`
	Headers map[string]string `json:"headers,omitempty"`
	Attempt int               `json:"attempt,omitempty"`
	Lost    uint64            `json:"lost,omitempty"`
	Value   json.RawMessage   `json:"value,omitempty"`

	// JSON would alter these. Text that is not UTF-8 is also given above, with U+FFFD.
	KeyBase64     []byte            `json:"key_base64,omitempty"`
	IDBase64      []byte            `json:"id_base64,omitempty"`
	HeadersBase64 map[string][]byte `json:"headers_base64,omitempty"`
	ValueBase64   []byte            `json:"value_base64,omitzero"`
}

func viewRecord(r record) recordView {
	v := recordView{position: position(r.Position), Key: r.Key, ID: r.ID, Time: r.Time.UTC(), Headers: r.Headers, Attempt: r.Attempt}
	if r.Attempt > 0 {
		v.Lost = r.Lost // a follower is told by a gap event instead
	}
	v.KeyBase64, v.IDBase64 = ifBinary(r.Key), ifBinary(r.ID)
	for name, value := range r.Headers {
		if binary := ifBinary(value); binary != nil {
			if v.HeadersBase64 == nil {
				v.HeadersBase64 = map[string][]byte{}
			}
			v.HeadersBase64[name] = binary
		}
	}
	switch {
	case isCompactJSON(r.Value):
		v.Value = r.Value
	case r.Value == nil:
		v.ValueBase64 = []byte{} // an empty payload is still one
	default:
		v.ValueBase64 = r.Value
	}
	return v
}

// ifBinary returns the bytes of s, or nil if they are UTF-8.
func ifBinary(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

// isCompactJSON reports whether a payload can stand in an event byte for byte,
// as all can that the JSON codec or the gateway stored. White space would be
// dropped, and to another codec it may be data.
func isCompactJSON(payload []byte) bool {
	inString := false
	for i := 0; i < len(payload); i++ {
		switch b := payload[i]; {
		case b == '"':
			inString = !inString
		case b == '\\':
			i++
		case b <= ' ' && !inString:
			return false
		}
	}
	return json.Valid(payload) && utf8.Valid(payload)
}

// A page collects events for one response, up to a number and a size. It
// takes the first whatever its size.
type page struct {
	items        [][]byte
	count, bytes int // that there is room for
}

// array joins the items itself, since encoding/json would refuse one whose
// value is nested as deeply as a value may be.
func (p *page) array() []byte {
	return slices.Concat([]byte("["), bytes.Join(p.items, []byte(",")), []byte("]"))
}

func (p *page) add(item []byte) (added bool) {
	if p.count == 0 || len(p.items) > 0 && len(item) > p.bytes {
		return false
	}
	p.items, p.count, p.bytes = append(p.items, item), p.count-1, p.bytes-len(item)
	return true
}
