package gateway_test

import (
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
)

func TestTheMostDeeplyNestedValueDoesNotStopAGroup(t *testing.T) {
	deep := strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000)
	inBubble(t, func(t *testing.T, s *site) {
		// The check against the OpenAPI file cannot decode these bodies.
		send := func(line, body string) string {
			resp, err := s.client.Do(s.request(line, body))
			require.NoError(t, err)
			defer resp.Body.Close()
			answer, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, resp.StatusCode)
			return string(answer)
		}
		s.createGroup("", "")
		send("POST "+eventsS, deep)
		m := s.join("")
		assert.Contains(t, send("POST "+m.path+"/poll", ""), deep)
		s.ok("POST "+m.path+"/fail", `{"partition":0,"offset":0,"permanent":true}`)
		assert.Contains(t, send("GET "+groupG+"/dead-letters", ""), deep)
	})
}

func TestABodyOfCountlessValuesIsRefusedWithoutHoldingThem(t *testing.T) {
	const count = 200_000
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		for _, c := range []struct {
			path, body string
			status     int
		}{
			{eventsS, strings.Repeat("1\n", count), 400},
			{batchS, strings.Repeat("1\n", count), 413},
			{batchS, "[" + strings.Repeat("1,", count) + "1]", 413},
		} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			status := s.do("POST "+c.path, c.body).status
			runtime.ReadMemStats(&after)
			assert.Equal(t, c.status, status)
			assert.Less(t, after.Mallocs-before.Mallocs, uint64(count/4))
		}
	})
}

func TestARepeatedFieldCannotSlipPastASchema(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.do("PUT "+streamS, `{"schema":{"type":"string","type":"array"}}`).refused(400, "invalid", "/type is given twice")
		s.ok("PUT "+streamS, `{"schema":{"items":{"properties":{"n":{"type":"number"}}}}}`)
		s.ok("POST "+eventsS, `[{"n":1,"inner":{"n":2}},{"n":3}]`)
		assert.Equal(t, "/1/n", s.do("POST "+eventsS, `[{"n":1},{"n":"x","\u006e":1}]`).refused(422, "invalid-event", "twice").Field)
	})
}

func TestAFieldThatDoesNotFitIsNamedAsTheClientWroteIt(t *testing.T) {
	type cart struct {
		Order
		Items  []Order        `json:"items"`
		Counts map[string]int `json:"counts"`
	}
	carts, err := eventbus.NewTopic[cart](eventbus.New(), "carts")
	require.NoError(t, err)
	const publish = "POST /v1/topics/carts/events"
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		m := s.join("")
		for _, c := range []struct{ line, body, field string }{
			{publish, `{"items":[{"total":1}],"total":"2"}`, "/total"},
			{publish, `{"total":1, "items":[{"total":1}, {"Total":[2]}]}`, "/items/1/Total"},
			{publish, `{"counts":{"a":1,"b/c":{}}}`, "/counts/b~1c"},
			{"PUT " + groupG, `{"attempts":"3"}`, "/attempts"},
			{"PUT " + groupG, `{"max_backoff":"1s","backoff":5}`, "/backoff"},
			{"POST " + m.path + "/fail", `{"offset":"1"}`, "/offset"},
			{"POST " + m.path + "/commit", `{"positions":[{"offset":1},{"offset":-1}]}`, "/positions/1/offset"},
		} {
			assert.Equal(t, c.field, decode[problem](t, s.do(c.line, c.body).body).Field, c.body)
		}
	}, gateway.WithTopic(carts))
}

func TestRefusalsSpeakInTheTermsOfTheRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.do("PUT "+streamS, `{"maxAge":"1h"}`).refused(400, "invalid", "takes partitions, max_events, max_age,")
		s.ok("PUT "+streamS, `{"max_events":1}`)
		s.do("POST "+batchS, lines(0, 2)).refused(429, "full", "raise max_events, or set on_full to drop-oldest")
		s.do("PUT "+streamS+"/groups/Backoff", `{"backoff":"1m","max_backoff":"1s"}`).refused(400, "invalid", `"Backoff": open: invalid argument: backoff exceeds max_backoff`)
		s.do("PUT "+groupG, `{"max_dead_letters":-1}`).refused(400, "invalid", "max_dead_letters is -1")
		s.do("GET "+eventsS+"?"+filterQuery("total > 1"), "").refused(400, "invalid-filter", "value.name")
		s.do("GET "+eventsS+"?"+filterQuery("value.total = 1"), "").refused(400, "invalid-filter", "==")
		s.ok("PUT "+groupG, "")
		s.do("POST "+s.join("").path+"/commit", `{"positions":[{"partition":0,"offset":0,"value":1}]}`).
			refused(400, "invalid", "positions, each with only partition, offset")
	})
}
