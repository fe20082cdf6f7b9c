package gateway_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newCloudEvent(t *testing.T, id, contentType string, data any) cloudevents.Event {
	e := cloudevents.NewEvent()
	e.SetID(id)
	e.SetSource("/shop")
	e.SetType("order.placed")
	if data != nil {
		require.NoError(t, e.SetData(contentType, data))
	}
	return e
}

func TestTheOfficialSDKSendsInBothModes(t *testing.T) {
	for name, mode := range map[string]func(context.Context) context.Context{
		"binary": cloudevents.WithEncodingBinary, "structured": cloudevents.WithEncodingStructured,
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.ok("PUT "+streamS, "")
				client, err := cloudevents.NewClientHTTP(cehttp.WithClient(*s.client))
				require.NoError(t, err)
				send := func(path string, e cloudevents.Event) error {
					return client.Send(cloudevents.ContextWithTarget(mode(t.Context()), "http://localhost"+path), e)
				}
				order := newCloudEvent(t, "1", cloudevents.ApplicationJSON, Order{ID: 9007199254740993})
				order.SetSubject("50% off")
				order.SetTime(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC))
				order.SetExtension("partitionkey", "ann")
				order.SetExtension("priority", 3)
				order.SetExtension("traceparent", parent)
				elsewhere := newCloudEvent(t, "1", "", nil)
				elsewhere.SetSource("/warehouse")
				text := newCloudEvent(t, "2", cloudevents.TextPlain, "two\nlines")
				binary := newCloudEvent(t, "3", "image/png", []byte{0xff, 0})
				for _, e := range []cloudevents.Event{order, order, elsewhere, text, binary} {
					result := send(eventsS, e)
					require.True(t, cloudevents.IsACK(result), result)
				}

				events := s.stored("s")
				require.Equal(t, []string{`{"id":9007199254740993,"total":0}`, "null", `"two\nlines"`, `"/wA="`}, values(events))
				assert.Equal(t, []string{"ann", "/shop 1", "2026-01-02T03:04:05Z"}, []string{events[0].Key, events[0].ID, events[0].Time})
				assert.Equal(t, map[string]string{
					"ce_specversion": "1.0", "ce_id": "1", "ce_source": "/shop", "ce_type": "order.placed", "ce_subject": "50% off",
					"ce_time": "2026-01-02T03:04:05Z", "ce_partitionkey": "ann", "ce_priority": "3",
					"content-type": "application/json", "traceparent": parent,
				}, events[0].Headers)
				assert.Equal(t, "base64", events[3].Headers["content-transfer-encoding"])
				assert.Len(t, s.stored("s", filterQuery(`headers.ce_source == "/warehouse"`)), 1)

				src := s.listen(ordersEvents)
				require.True(t, cloudevents.IsACK(send(ordersEvents, order)))
				assert.Equal(t, event{Value: events[0].Value, Headers: map[string]string{"traceparent": parent}}, src.take(1)[0])
				var result *cehttp.Result
				require.True(t, cloudevents.ResultAs(send(ordersEvents, text), &result))
				assert.Equal(t, http.StatusUnprocessableEntity, result.StatusCode)
			})
		})
	}
}

func TestTheOfficialSDKSendsABatch(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		req, err := cloudevents.NewHTTPRequestFromEvents(t.Context(), "http://localhost"+batchS, []cloudevents.Event{
			newCloudEvent(t, "a", cloudevents.ApplicationJSON, 1), newCloudEvent(t, "b", cloudevents.ApplicationJSON, []byte(`{"n": 2}`)),
		})
		require.NoError(t, err)
		resp, err := s.client.Do(req)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, []string{"1", `{"n":2}`}, values(s.stored("s")))
	})
}

func TestCloudEventsByHand(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		binary := []string{"ce-specversion: 1.0", "ce-id: 1", "ce-source: /s", "ce-type: t"}
		s.ok("POST "+eventsS, "\uFEFF{\"a\": 1}", append(binary, "ce-subject: caf%C3%A9", "Content-Type: application/x-www-form-urlencoded")...)
		e := s.stored("s")[0]
		assert.Equal(t, []string{`{"a":1}`, "café"}, []string{string(e.Value), e.Headers["ce_subject"]})

		s.do("POST "+eventsS, "1", binary[1:]...).refused(400, "invalid", "no specversion")
		s.do("POST "+eventsS, "{", append(binary, "Content-Type: application/json")...).refused(400, "invalid-json", "ends")
		s.do("POST "+batchS, "1", binary...).refused(415, "unsupported", "/events")
		s.do("POST "+eventsS, "[]", "Content-Type: application/cloudevents-batch+json").refused(415, "unsupported", "/batch")
		s.do("POST "+eventsS, "x", "Content-Type: application/cloudevents+avro").refused(415, "unsupported", "avro")
		for members, cause := range map[string]string{
			`"specversion":"0.3","type":"t"`:                               "must be 1.0",
			`"specversion":"1.0"`:                                          "no type",
			`"specversion":"1.0","type":"t","time":"noon"`:                 "time",
			`"specversion":"1.0","type":"t","myExt":1`:                     "lower-case",
			`"specversion":"1.0","type":"t","ext":{}`:                      `"ext"`,
			`"specversion":"1.0","type":"t","data_base64":"!"`:             "data_base64",
			`"specversion":"1.0","type":"t","data":1,"data_base64":"AA=="`: "both",
		} {
			s.do("POST "+eventsS, `{"id":"2","source":"/s",`+members+`}`, "Content-Type: application/cloudevents+json; charset=utf-8").refused(400, "invalid", cause)
		}
	})
}
