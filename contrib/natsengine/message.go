package natsengine

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/internal/driver"
)

// maxMessage is the server's default max_payload, which counts headers too.
// Keeping to it lets data move between any two servers that the engine accepts.
const maxMessage = 1 << 20

// The headers of the stored format.
const (
	headerKey     = "Eb-Key"
	headerID      = "Nats-Msg-Id" // which the server deduplicates by
	headerTime    = "Eb-Time"
	headerHeaders = "Eb-Headers"
)

// The headers that steer the server.
const (
	headerExpected    = "Nats-Expected-Last-Subject-Sequence"
	headerTTL         = "Nats-TTL"
	headerBatchID     = "Nats-Batch-Id"
	headerBatchIndex  = "Nats-Batch-Sequence"
	headerBatchCommit = "Nats-Batch-Commit"
)

// An event is an entry in its stored form. An empty field has no header.
type event struct {
	key, id, time, headers string
	data                   []byte
}

func encodeEntry(e *driver.Entry) event {
	encoded := event{key: url.QueryEscape(e.Key), id: url.QueryEscape(e.ID), data: e.Data}
	if !e.Time.IsZero() {
		// Unlike RFC 3339 or a count of nanoseconds, this holds every time.Time.
		encoded.time = fmt.Sprintf("%d %d", e.Time.Unix(), e.Time.Nanosecond())
	}
	if len(e.Headers) > 0 {
		encoded.headers = encodePairs(e.Headers)
	}
	return encoded
}

func (e *event) size() int { return len(e.key) + len(e.id) + len(e.headers) + len(e.data) }

// fill makes m the event's message, reusing its header map.
func (e *event) fill(m *nats.Msg) {
	m.Data = e.data
	setHeader(m.Header, headerKey, e.key)
	setHeader(m.Header, headerID, e.id)
	setHeader(m.Header, headerTime, e.time)
	setHeader(m.Header, headerHeaders, e.headers)
}

// setHeader sets a header in place, or removes it if the value is empty.
func setHeader(h nats.Header, name, value string) {
	if value == "" {
		delete(h, name)
		return
	}
	h[name] = append(h[name][:0], value)
}

func decodeEntry(m *nats.Msg, d delivery) driver.Entry {
	e := driver.Entry{
		Key:     unescape(m.Header.Get(headerKey)),
		ID:      unescape(m.Header.Get(headerID)),
		Time:    d.stored,
		Headers: decodePairs(m.Header.Get(headerHeaders)),
		Data:    m.Data,
		Offset:  d.sequence - 1,
	}
	if seconds, nanoseconds, ok := strings.Cut(m.Header.Get(headerTime), " "); ok {
		s, badSeconds := strconv.ParseInt(seconds, 10, 64)
		ns, badNanoseconds := strconv.ParseInt(nanoseconds, 10, 64)
		if badSeconds == nil && badNanoseconds == nil {
			e.Time = time.Unix(s, ns)
		}
	}
	return e
}

// A delivery is what a consumer says of a message, in its reply subject.
type delivery struct {
	sequence uint64 // in the stream
	number   uint64 // among this consumer's deliveries, from 1
	stored   time.Time
	pending  uint64 // messages that follow it
}

// parseDelivery reads a reply subject in either of the server's forms:
//
//	$JS.ACK.stream.consumer.attempts.sequence.number.time.pending
//	$JS.ACK.domain.account.stream.consumer.attempts.sequence.number.time.pending[.more]
//
// nats.Msg.Metadata does the same, at several allocations for each message.
func parseDelivery(reply string) (d delivery, ok bool) {
	skip := 5
	if strings.Count(reply, ".") > 8 {
		skip = 7
	}
	for range skip {
		_, reply, _ = strings.Cut(reply, ".")
	}
	var fields [4]uint64
	for i := range fields {
		var token string
		var err error
		token, reply, _ = strings.Cut(reply, ".")
		if fields[i], err = strconv.ParseUint(token, 10, 64); err != nil {
			return d, false
		}
	}
	return delivery{sequence: fields[0], number: fields[1], stored: time.Unix(0, int64(fields[2])), pending: fields[3]}, true
}
