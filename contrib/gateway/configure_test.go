package gateway_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/testing/faulty"
)

func (r response) field(name string) any { return decode[map[string]any](r.t, r.body)[name] }

func TestTheAdviceOfAFullStreamCanBeFollowed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"max_events":2,"max_age":"1h"}`, "")
		s.ok("POST "+streamS+"/batch", lines(0, 2))
		s.do("POST "+eventsS, "2").refused(429, "full", "PATCH /v1/streams/{name}")
		s.do("PUT "+streamS, `{"max_events":3}`).refused(409, "conflict", "PATCH")

		r := s.peer().ok("PATCH "+streamS, `{"max_events":3}`)
		assert.Equal(t, "1h0m0s", r.field("max_age"), "what is not named stays")
		s.ok("POST "+eventsS, "2")
		s.do("PATCH "+streamS, `{"max_events":1}`).refused(409, "conflict", "yet to handle")
		assert.Nil(t, s.ok("PATCH "+streamS, `{"max_age":null}`).field("max_age"))
	})
}

func TestAPatchWithAMistakeChangesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.do("PATCH "+streamS, `{"max_events":5}`).refused(404, "not-found", "PUT")
		s.ok("PUT "+streamS, "")
		s.do("PATCH "+groupG, `{"attempts":2}`).refused(404, "not-found", "PUT")
		s.ok("PUT "+groupG, "")
		before := s.ok("GET "+streamS, "").body

		s.do("PATCH "+streamS, `{"max_events":5,"partitions":2}`).refused(409, "conflict", "never change")
		s.do("PATCH "+streamS, `{"schema":{},"max_events":0}`).refused(400, "invalid", "max_events")
		s.do("PATCH "+streamS, `{"schema":{},"on_full":null}`).refused(400, "invalid", "on_full")
		s.do("PATCH "+streamS, `{"max_events":5,"schema":{"type":7}}`).refused(400, "invalid", "schema")
		s.do("PATCH "+streamS, `{"max_age":3600}`).refused(400, "invalid", `"max_age"`)
		s.do("PATCH "+streamS, `{"max_events":"5"}`).refused(400, "invalid", `"max_events"`)
		s.do("PATCH "+streamS, `{"maxEvents":5}`).refused(400, "invalid", "max_events")
		s.do("PATCH "+groupG, `{"attempts":2,"filter":"value >"}`).refused(400, "invalid-filter", "")
		s.do("PATCH "+groupG, `{"filter":"true","max_dead_letters":1000000}`).refused(400, "invalid", "max_dead_letters")
		s.do("PATCH "+groupG, `{"attempts":2,"on_filter_error":"dead-letter"}`).refused(400, "invalid", "needs a filter")
		s.do("PATCH "+groupG, `{"session_timeout":"1ms"}`).refused(400, "invalid", "session_timeout")
		s.do("PATCH "+groupG, `{"from":"oldest"}`).refused(400, "invalid", "from")
		assert.Equal(t, before, s.ok("GET "+streamS, "").body)
	})
}

func TestASchemaBindsItsGatewayAtOnceAndTheOthersWithinASecond(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		other := s.peer()
		s.ok("PUT "+streamS, "")
		for _, step := range []struct{ schema, good, bad string }{
			{`{"type":"string"}`, `"a"`, `1`},
			{`{"type":"number"}`, `1`, `"a"`},
		} {
			other.do("POST "+eventsS, step.bad)
			s.do("POST "+eventsS, step.bad)
			s.ok("PATCH "+streamS, `{"schema":`+step.schema+`}`)
			s.do("POST "+eventsS, step.bad).refused(422, "invalid-event", "")
			time.Sleep(time.Second)
			other.do("POST "+eventsS, step.bad).refused(422, "invalid-event", "")
			other.ok("POST "+eventsS, step.good)
		}
		assert.NotNil(t, s.ok("PATCH "+streamS, `{"max_events":50}`).field("schema"))
		assert.Nil(t, s.ok("PATCH "+streamS, `{"schema":null}`).field("schema"))
		other.ok("POST "+eventsS, `[]`)
	})
}

func TestARepeatedSchemaMaySpellItsNumbersDifferently(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		put := func(numbers string) int { return s.do("PUT "+streamS, `{"schema":{"enum":[`+numbers+`]}}`).status }
		require.Equal(t, 201, put("1,0,-250,0.05,9007199254740993"))
		assert.Equal(t, 200, put("1.0,-0.0,-2.5E+2,5e-2,9007199254740993.00"))
		for _, other := range []string{"10,0,-250,0.05,9007199254740993", "1,0,250,0.05,9007199254740993", "1,0,-250,0.5,9007199254740993",
			"1,0,-250,0.05,9007199254740992", `"1",0,-250,0.05,9007199254740993`} {
			assert.Equal(t, 409, put(other), other)
		}
	})
}

func TestMetadataIsSetAndDeletedButCannotReachTheSchema(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"schema":{}}`)
		s.ok("PUT "+streamS+"/metadata/team%2Fname", `{"value":"billing"}`)
		assert.Equal(t, map[string]any{"team/name": "billing"}, s.ok("GET "+streamS, "").field("metadata"))
		s.do("PUT "+streamS+"/metadata/a", `{}`).refused(400, "invalid", "no value")
		s.do("PUT "+streamS+"/metadata/gateway.schema", `{"value":"junk"}`).refused(400, "invalid", "PATCH")
		s.do("DELETE "+streamS+"/metadata/gateway.schema", "").refused(400, "invalid", "reserved")
		s.ok("DELETE "+streamS+"/metadata/team%2Fname", "")
		assert.Nil(t, s.ok("GET "+streamS, "").field("metadata"))
	})
}

func TestRunningMembersAdoptANewFilter(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		m := s.join("")
		next := 0
		delivered := func() []string {
			s.ok("POST "+streamS+"/batch", lines(next, next+4))
			next += 4
			return values(m.drain())
		}
		assert.Len(t, delivered(), 4)
		s.ok("PATCH "+groupG, `{"filter":"value % 2 == 0"}`)
		assert.Equal(t, []string{"4", "6"}, delivered())

		s.peer().ok("PATCH "+groupG, `{"filter":"value % 2 == 1"}`)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"9", "11"}, delivered())

		s.ok("PATCH "+groupG, `{"filter":"value.missing"}`)
		assert.Equal(t, "value.missing", s.ok("PATCH "+groupG, `{"on_filter_error":"dead-letter"}`).field("filter"))
		assert.Empty(t, delivered())
		assert.Equal(t, 4, s.group().DeadLetters)

		assert.Nil(t, s.ok("PATCH "+groupG, `{"filter":null}`).field("filter"))
		assert.Len(t, delivered(), 4)
	})
}

func TestAnOldFilterPassesOverNothingWhileTheNewOneCannotBeRead(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.createGroup("", `{"filter":"false"}`)
		m := s.join("")
		assert.Empty(t, m.drain())
		s.peer().ok("PATCH "+groupG, `{"filter":"true"}`)
		time.Sleep(time.Second)
		link.Set(faulty.Faults{Before: func(method, _ string) error {
			if method == "Get" {
				return errors.New("no answer")
			}
			return nil
		}})
		s.ok("POST "+eventsS, "1")
		time.Sleep(2 * time.Second)
		link.Set(faulty.Faults{})
		time.Sleep(3 * time.Second)
		assert.Equal(t, []string{"1"}, values(m.drain()))
	})
}

func TestARunningMemberAdoptsFewerAttempts(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"attempts":100}`)
		m := s.join("")
		assert.InDelta(t, 1, s.ok("PATCH "+groupG, `{"attempts":1}`).field("attempts"), 0)
		time.Sleep(time.Second)
		s.ok("POST "+eventsS, "1")
		m.ok("POST "+m.path+"/fail", fmt.Sprintf(`{"partition":0,"offset":%d}`, m.poll("")[0].Offset))
		assert.Equal(t, 1, s.group().DeadLetters)
	})
}
