package gateway_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const letters = groupG + "/dead-letters"

type lagState struct {
	Paused    bool
	Reason    struct{ Code, Detail string } `json:"lag_reason"`
	Positions []struct {
		LastError string    `json:"last_error"`
		RetryAt   time.Time `json:"retry_at"`
		Oldest    time.Time
	}
}

func (s *site) lags(code, advice string) lagState {
	s.t.Helper()
	synctest.Wait()
	state := decode[lagState](s.t, s.ok("GET "+groupG, "").body)
	assert.Equal(s.t, code, state.Reason.Code)
	assert.Contains(s.t, state.Reason.Detail, advice)
	return state
}

func (m member) failNext(permanent bool) response {
	m.t.Helper()
	e := m.poll(`{"limit":1}`)[0]
	return m.do("POST "+m.path+"/fail", fmt.Sprintf(`{"partition":%d,"offset":%d,"cause":"no such card","permanent":%t}`, e.Partition, e.Offset, permanent))
}

func TestAGroupSaysWhyItLagsAndWhichRouteRepairsIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"backoff":"10s","max_dead_letters":1}`)
		assert.Zero(t, s.lags("", "").Positions[0])
		stored := time.Now()
		s.ok("POST "+streamS+"/batch", lines(0, 3))
		time.Sleep(time.Minute)
		assert.WithinDuration(t, stored, s.lags("no-members", "workers").Positions[0].Oldest, 0)
		m := s.join("")
		s.lags("catching-up", "")

		m.failNext(false)
		p := s.lags("retrying", "POST "+groupG+"/skip").Positions[0]
		assert.Equal(t, "no such card", p.LastError)
		assert.True(t, p.RetryAt.After(time.Now()))
		s.ok("POST "+groupG+"/skip", `{"partition":0,"offset":0}`)

		m.failNext(true).refused(429, "full", "/requeue")
		s.lags("blocked", "PATCH "+groupG)
		s.ok("POST "+groupG+"/pause", "")
		assert.True(t, s.lags("paused", "POST "+groupG+"/resume").Paused)
	})
}

func TestAPauseWaitsForPolledEventsAndKeepsTheMembers(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		m := s.join("")
		s.ok("POST "+streamS+"/batch", lines(0, 2))
		held := m.poll(`{"limit":1}`)
		s.do("POST "+groupG+"/pause", `{"partitions":[0]}`).refused(400, "invalid", "partitions")

		began := time.Now()
		var pausing sync.WaitGroup
		pausing.Go(func() {
			assert.Equal(t, true, s.peer().ok("POST "+groupG+"/pause", "").field("paused"))
			assert.GreaterOrEqual(t, time.Since(began), 2*time.Second)
		})
		time.Sleep(2 * time.Second)
		require.Equal(t, 204, m.commit(held[0].position).status)
		pausing.Wait()
		assert.Empty(t, m.drain())
		assert.Equal(t, []string{m.id}, s.group().Members)

		assert.Equal(t, false, s.ok("POST "+groupG+"/resume", "").field("paused"))
		assert.Equal(t, []string{"1"}, values(m.drain()))
	})
}

func TestAPauseThatOutlastsItsRequestSaysToRepeatIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"session_timeout":"10m"}`)
		m := s.join("")
		s.ok("POST "+eventsS, "1")
		held := m.poll("")
		s.do("POST "+groupG+"/pause", "").refused(503, "unavailable", "repeat")
		require.Equal(t, 204, m.commit(held[0].position).status)
		s.ok("POST "+groupG+"/pause", "")
	})
}

func TestARewindKeepsTheMembersAndTheDeadLetters(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		s.ok("POST "+eventsS, "0")
		time.Sleep(2 * time.Hour)
		s.ok("POST "+streamS+"/batch", lines(1, 3))
		m := s.join("")
		m.failNext(true)
		require.Len(t, m.drain(), 2)

		plan := s.ok("POST "+groupG+"/move", `{"to":"-1h","dry_run":true}`)
		assert.Contains(t, plan.body, `"moves":[{"partition":0,"from":3,"to":1}]`)
		assert.Empty(t, m.drain())
		s.ok("POST "+groupG+"/move", fmt.Sprintf(`{"to":%q}`, plan.field("cursor")))
		assert.Equal(t, []string{"1", "2"}, values(m.drain()))
		assert.Equal(t, 1, s.group().DeadLetters)
	})
}

func TestAMoveTakesOnlyThePartitionsThatItNames(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"partitions":3}`, "")
		s.ok("POST "+streamS+"/batch?routing=round-robin", lines(0, 9))
		const move = "POST " + groupG + "/move"
		s.ok(move, `{"to":"newest","partitions":[2,2]}`)
		assert.Equal(t, 6, s.group().Lag)
		s.ok(move, `{"to":"0:1"}`)
		assert.Equal(t, 5, s.group().Lag)

		for body, mention := range map[string]string{
			``: "say where", `{"to":"yesterday"}`: "cannot start", `{"to":"0:4"}`: "next offset is 3", `{"to":"3:0"}`: "no partition 3",
			`{"to":"oldest","partitions":[]}`: "empty", `{"to":"oldest","partitions":[-1]}`: "no partition -1", `{"to":"0:0","partitions":[1]}`: "no offset",
		} {
			s.do(move, body).refused(400, "invalid", mention)
		}
		s.do(move, `{"to":"abc@0:0"}`).refused(409, "conflict", "another stream")
		assert.Equal(t, 5, s.group().Lag)
	})
}

func TestARepeatedSkipPassesOverNoOtherEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		s.ok("POST "+streamS+"/batch", lines(0, 2))
		s.do("POST "+groupG+"/skip", `{"partition":0}`).refused(400, "invalid", "offset")
		s.ok("POST "+groupG+"/skip", `{"partition":0,"offset":0}`)
		s.do("POST "+groupG+"/skip", `{"partition":0,"offset":0}`).refused(409, "conflict", "nothing was skipped")
		assert.Equal(t, "0", string(decode[event](t, s.ok("GET "+letters+"/0/0", "").body).Value))
		assert.Equal(t, []string{"1"}, values(s.join("").drain()))
	})
}

func TestADeadLetterIsReadAmendedAndRequeued(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"schema":{"type":"integer"}}`, "")
		s.ok("POST "+streamS+"/batch", lines(0, 3))
		m := s.join("")
		for range 3 {
			m.failNext(true)
		}
		assert.Equal(t, "no such card", decode[event](t, s.ok("GET "+letters+"/0/1", "").body).Cause)
		s.do("GET "+letters+"/0/3", "").refused(404, "not-found", "no dead letter")
		s.do("GET "+letters+"/0/x", "").refused(400, "invalid", "whole numbers")

		s.do("PATCH "+letters+"/0/1", `{"value":"ten"}`).refused(422, "invalid-event", "integer")
		s.do("PATCH "+letters+"/0/1", `{"value_base64":"/w=="}`).refused(422, "invalid-event", "JSON")
		s.do("PATCH "+letters+"/0/1", `{}`).refused(400, "invalid", "no value")
		s.do("PATCH "+letters+"/0/3", `{"value":10}`).refused(404, "not-found", "no dead letter")
		s.ok("PATCH "+letters+"/0/1", `{"value":12345678901234567890}`)
		assert.Equal(t, []string{"0", "1", "2"}, values(s.stored("s")))

		const requeue = "POST " + groupG + "/requeue"
		s.do(requeue, "").refused(400, "invalid", "either")
		s.do(requeue, `{"all":true,"positions":[]}`).refused(400, "invalid", "either")
		assert.JSONEq(t, `{"requeued":0}`, s.ok(requeue, `{"positions":[]}`).body)
		assert.JSONEq(t, `{"requeued":1}`, s.ok(requeue, `{"positions":[{"partition":0,"offset":1},{"partition":0,"offset":9}]}`).body)
		assert.Equal(t, []string{"12345678901234567890"}, values(m.drain()))
		assert.JSONEq(t, `{"requeued":2}`, s.ok(requeue, `{"all":true}`).body)
		assert.Equal(t, []string{"0", "2"}, values(m.drain()))
		assert.Zero(t, s.group().DeadLetters)
	})
}

func TestALetterThatAFilterMadeIsNotLostByARequeue(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"filter":"value.total > 5","on_filter_error":"dead-letter"}`)
		m := s.join("")
		s.ok("POST "+eventsS, `{}`)
		assert.Empty(t, m.drain())
		s.ok("PATCH "+letters+"/0/0", `{"value":{"total":9}}`)
		s.ok("POST "+groupG+"/requeue", `{"all":true}`)
		assert.Equal(t, []string{`{"total":9}`}, values(m.drain()))
		assert.Zero(t, s.group().DeadLetters)
	})
}
