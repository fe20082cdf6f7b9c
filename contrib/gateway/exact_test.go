package gateway_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

type rawMessage = stream.Message[[]byte]

func (s *site) openBytes(name string) *stream.Stream[[]byte] {
	st, err := stream.Open(s.t.Context(), s.engine, name, stream.Config[[]byte]{Codec: bytesCodec{}})
	require.NoError(s.t, err)
	return st
}

func (s *site) appendBytes(name string, ms ...rawMessage) {
	_, err := s.openBytes(name).AppendMessages(s.t.Context(), ms...)
	require.NoError(s.t, err)
}

// messages returns what a Go program reads from a stream.
func (s *site) messages(name string) (ms []stream.Message[string]) {
	for r, err := range s.openBytes(name).Read(s.t.Context(), stream.Oldest(), stream.UntilEnd()) {
		require.NoError(s.t, err)
		ms = append(ms, stream.Message[string]{Key: r.Key, ID: r.ID, Time: r.Time.UTC(), Headers: r.Headers, Value: string(r.Value)})
	}
	return ms
}

func TestEveryPayloadComesByteForByte(t *testing.T) {
	asJSON := []string{`1`, `1.50`, `null`, `" a\" \\"`, `{"b":"<&>","b":"\u0041"}`, "\"\u2028\""}
	asBase64 := []string{" 1", "1\n", "\t1", `{"a": 1}`, `["\\", 1]`, "", "\x00", "\"\xff\"", "\uFEFF1", "1 2", "text"}
	inBubble(t, func(t *testing.T, s *site) {
		for _, payload := range append(asJSON, asBase64...) {
			s.appendBytes("s", rawMessage{Value: []byte(payload)})
		}
		s.ok("PUT "+groupG, "")
		member := decode[struct{ Member string }](t, s.ok("POST "+groupG+"/members", "").body).Member
		polled := decode[struct{ Events []event }](t, s.ok("POST "+groupG+"/members/"+member+"/poll", "").body).Events
		for _, events := range [][]event{s.stored("s"), polled} {
			require.Len(t, events, len(asJSON)+len(asBase64))
			assert.Equal(t, asJSON, values(events[:len(asJSON)]))
			for i, e := range events[len(asJSON):] {
				assert.Nil(t, e.Value, "%q", asBase64[i])
				assert.Equal(t, []byte(asBase64[i]), e.Base64)
			}
		}
	})
}

var dataLine = regexp.MustCompile(`(?m)^data: (.*)$`)

func TestAnExportImports(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.appendBytes("s",
			rawMessage{Key: "ann", ID: "1", Time: time.Unix(1, 23456789), Headers: map[string]string{"a": "b"}, Value: []byte(`{"n":9007199254740993}`)},
			rawMessage{Key: "caf\xe9", ID: "\xfe", Headers: map[string]string{"a": "\xff", "b": "é"}, Value: []byte(" 1")},
			rawMessage{ID: "\xff", Value: []byte{}},
			rawMessage{Value: []byte("null")},
			rawMessage{Value: []byte(`{"cursor":"x"}`)},
		)
		saved := s.ok("GET "+eventsS+"?follow=false", "").body
		var data []string
		for _, match := range dataLine.FindAllStringSubmatch(saved, -1) {
			data = append(data, match[1])
		}
		s.ok("PUT "+groupG, "")
		member := decode[struct{ Member string }](t, s.ok("POST "+groupG+"/members", "").body).Member
		polled := decode[struct{ Events json.RawMessage }](t, s.ok("POST "+groupG+"/members/"+member+"/poll", "").body).Events

		for name, export := range map[string]string{
			"as-it-came":       saved,
			"saved-on-windows": inUTF16(strings.ReplaceAll(saved, "\n", "\r\n")),
			"data-lines":       strings.Join(data, "\n") + "\n" + `{"partition":0,"offset":5,"lost":2}`,
			"through-floats":   strings.ReplaceAll(string(polled), `"partition":0`, `"partition":0.0`),
			"polled":           string(polled),
		} {
			s.ok("PUT /v1/streams/"+name, "")
			s.ok("POST /v1/streams/"+name+"/batch", export)
			assert.Equal(t, s.messages("s"), s.messages(name), name)
		}

		s.ok("PUT /v1/streams/empty", "")
		assert.JSONEq(t, `{"receipts":[]}`, s.ok("POST "+batchS, s.ok("GET /v1/streams/empty/events?follow=false", "").body).body)
		cut, _, _ := strings.Cut(saved, `"value_base64"`)
		s.do("POST "+batchS, cut).refused(400, "invalid-json", "ends in the middle")
		assert.Equal(t, 2, s.do("POST "+batchS, "retry: 1\ndta: {\"value\":1}\n").refused(400, "invalid-json", "").Line)
	})
}

// An envelope refuses unknown fields, so one that events gain must be added to it.
func TestABatchTakesEveryFieldOfAnEvent(t *testing.T) {
	for name := range spec.Components.Schemas["Event"].Value.Properties {
		assert.Contains(t, spec.Components.Schemas["Envelope"].Value.Properties, name)
		inBubble(t, func(_ *testing.T, s *site) {
			s.ok("PUT "+streamS, "")
			if name != "value" {
				s.ok("POST "+batchS, fmt.Sprintf(`{"value":1,%q:null}`, name))
			}
		})
	}
}

func TestAnAmbiguousEnvelopeIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		for envelope, cause := range map[string]string{
			`{"value":1,"partition":0}`:                                "its key",
			`{"value":1,"value_base64":"MQ=="}`:                        "both",
			`{"reason":"r","detail":"d"}`:                              "unknown field",
			`{"cursor":"next-page"}`:                                   "unknown field",
			`{"value_base64":"!"}`:                                     "value_base64",
			`{"value":1,"key_base64":"!"}`:                             "key_base64",
			`{"partition":0,"offset":0,"time":"2026-01-02T03:04:05Z"}`: "no value",
			`{"reason":"r","detail":"d","value":"v"}`:                  "unknown field",
		} {
			s.do("POST "+batchS, envelope).refused(400, "invalid", cause)
		}
		assert.Empty(t, s.stored("s"))
	})
}

func TestHeadersAreBoundedBeforeTheyAreDecoded(t *testing.T) {
	members := func(n int) string {
		var b strings.Builder
		for i := range n {
			fmt.Fprintf(&b, `"h%d":1,`, i)
		}
		return strings.TrimSuffix(b.String(), ",")
	}
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		const structured = "Content-Type: application/cloudevents+json"
		s.do("POST "+batchS, `{"value":1,"headers":{`+members(30_000)+`}}`).refused(413, "too-large", "beside its payload")
		s.do("POST "+eventsS, `{`+members(30_000)+`}`, structured).refused(413, "too-large", "beside its payload")
		assert.Equal(t, 1, *s.do("POST "+batchS, `[{"value":1},{"value":1,"headers":{`+members(65)+`}}]`).refused(413, "too-large", "64").Index)

		large := `"` + strings.Repeat("x", 300_000) + `"`
		s.ok("POST "+batchS, `{"value":`+large+`,"headers":{"h":"`+strings.Repeat(`\u0001`, 16<<10-1)+`"}}`)
		s.ok("POST "+eventsS, `{"specversion":"1.0","id":"1","source":"/s","type":"t","data":`+large+`}`, structured)
	})
}

func TestBase64DoesNotGetPastASchema(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"schema":{"minimum":1}}`)
		post := func(payload string) response {
			return s.do("POST "+batchS, `{"value_base64":"`+base64.StdEncoding.EncodeToString([]byte(payload))+`"}`)
		}
		for _, payload := range []string{" 0", "", "1 0", "\"\xff\""} {
			post(payload).refused(422, "invalid-event", "schema")
		}
		assert.Equal(t, http.StatusOK, post(" 1").status)
		assert.Len(t, s.stored("s"), 1)
	})
}

func TestLastEventIdInTheQueryResumes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.ok("POST "+batchS, lines(0, 4))
		first := s.listen(eventsS + "?from=oldest")
		first.take(1)
		for query, want := range map[string]string{
			"lastEventId=" + first.lastID:             "1",
			"from=oldest&lastEventId=" + first.lastID: "1",
			"from=0:2&lastEventId=":                   "2",
			"lastEventId=0:1&lastEventId=0:3":         "3",
		} {
			assert.Equal(t, []string{want}, values(s.listen(eventsS+"?"+query).take(1)), query)
		}
		assert.Equal(t, []string{"3"}, values(s.listen(eventsS+"?lastEventId=0:1", "Last-Event-ID: 0:3").take(1)))
		s.do("GET "+eventsS+"?lastEventId=nonsense", "").refused(400, "invalid", "nonsense")
		s.listen("/v1/topics/raw/events?lastEventId=")
	})
}

func TestBaggageTravelsWithTheTrace(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		traced := []string{"traceparent: " + parent, "baggage: tenant=acme", "baggage: user=Am%C3%A9lie;p"}
		want := map[string]string{"traceparent": parent, "baggage": "tenant=acme,user=Am%C3%A9lie;p"}
		src := s.listen("/v1/topics/raw/events")
		for _, path := range []string{eventsS, "/v1/topics/raw/events"} {
			s.ok("POST "+path, "1", traced...)
			s.ok("POST "+path, "2", "baggage: alone=1")
		}
		for _, events := range [][]event{s.stored("s"), src.take(2)} {
			assert.Equal(t, want, events[0].Headers)
			assert.Equal(t, map[string]string{"baggage": "alone=1"}, events[1].Headers)
		}

		s.ok("POST "+batchS, `[{"value":3},{"value":4,"headers":{"baggage":"own=1"}}]`, traced...)
		events := s.stored("s")
		assert.Equal(t, want, events[2].Headers)
		assert.Equal(t, "own=1", events[3].Headers["baggage"])
	})
}

func TestBaggageLosesWholeMembersRatherThanTheEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		fits := "a=" + strings.Repeat("x", 8190)
		s.ok("POST "+eventsS, "1", "baggage: "+fits+",b=1")
		s.ok("POST "+eventsS, "2", "baggage: "+fits+"x")
		s.ok("POST "+eventsS+"?header=h:"+strings.Repeat("x", 16000), "3", "baggage: b=1,"+fits[:500])
		var most []string
		for n := range 64 {
			most = append(most, fmt.Sprintf("header=h%d:x", n))
		}
		s.ok("POST "+eventsS+"?"+strings.Join(most, "&"), "4", "baggage: b=1")
		var kept []string
		for _, e := range s.stored("s") {
			kept = append(kept, e.Headers["baggage"])
		}
		assert.Equal(t, []string{fits, "", "b=1", ""}, kept)
	})
}
