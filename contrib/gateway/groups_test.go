package gateway_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
)

func (s *site) createGroup(streamSettings, groupSettings string) {
	s.t.Helper()
	s.ok("PUT "+streamS, streamSettings)
	s.ok("PUT "+groupG, groupSettings)
}

type groupState struct {
	Lag, Lost   int
	DeadLetters int `json:"dead_letters"`
	Members     []string
	Positions   []struct{ Owner string }
}

func (s *site) group() groupState {
	synctest.Wait()
	return decode[groupState](s.t, s.ok("GET "+groupG, "").body)
}

type member struct {
	*site
	id, path string
}

func (s *site) join(body string) member {
	s.t.Helper()
	id := decode[struct{ Member string }](s.t, s.ok("POST "+groupG+"/members", body).body).Member
	return member{s, id, groupG + "/members/" + id}
}

func (m member) poll(body string) []event {
	m.t.Helper()
	return decode[struct{ Events []event }](m.t, m.ok("POST "+m.path+"/poll", body).body).Events
}

func (m member) commit(through ...position) response {
	var list []string
	for _, p := range through {
		list = append(list, fmt.Sprintf(`{"partition":%d,"offset":%d}`, p.Partition, p.Offset))
	}
	return m.do("POST "+m.path+"/commit", `{"positions":[`+strings.Join(list, ",")+`]}`)
}

// drain polls and commits until nothing comes.
func (m member) drain() (all []event) {
	for {
		events := m.poll(`{"wait":"1s"}`)
		if len(events) == 0 {
			return all
		}
		for _, e := range events {
			require.Equal(m.t, 204, m.commit(e.position).status)
		}
		all = append(all, events...)
	}
}

func TestAGroupKeepsItsPlaceAndFilterAcrossGateways(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"filter":"value % 2 == 0"}`)
		s.ok("POST "+batchS, lines(0, 8))
		assert.Equal(t, 8, s.group().Lag)
		m := s.join("")
		assert.Equal(t, []string{"0", "2", "4"}, values(m.poll(`{"limit":3}`)))
		assert.Equal(t, 204, m.commit(position{0, 2}).status)
		s.do("DELETE "+groupG, "").refused(409, "conflict", "members")

		other := s.peer()
		other.do("POST "+m.path+"/poll", "").refused(404, "unknown-member", "join again")
		s.ok("DELETE "+m.path, "")
		m.commit().refused(404, "unknown-member", "join again")
		assert.Equal(t, 200, other.do("PUT "+groupG, `{"from":"newest"}`).status)
		other.do("PUT "+groupG, `{"filter":"true"}`).refused(409, "conflict", "filter")
		other.do("PUT "+groupG, `{"attempts":9}`).refused(409, "conflict", "attempts")
		assert.Equal(t, []string{"4", "6"}, values(other.join("").drain()))
		assert.Zero(t, s.group().Lag)
	})
}

func TestMistakesWithGroupsAreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		for _, line := range []string{"GET " + groupG, "DELETE " + groupG, "POST " + groupG + "/members", "GET " + groupG + "/dead-letters"} {
			s.do(line, "").refused(404, "not-found", `no group "g"`)
		}
		s.do("PUT "+groupG, `{"session_timeout":"1ms"}`).refused(400, "invalid", "session_timeout")
		s.do("PUT "+groupG, `{"from":"start"}`).refused(400, "invalid", "oldest")
		s.do("PUT "+groupG, `{"from":"0:1"}`).refused(400, "invalid", "next offset is 0")
		s.ok("PUT "+groupG, "")
		s.ok("PUT "+streamS+"/groups/h", "")
		s.do("POST "+groupG+"/members", `{"partitions":[1]}`).refused(400, "invalid", "partition 1")
		m := s.join("")
		s.do("POST "+groupG+"/members", `{"partitions":[0]}`).refused(409, "conflict", "name their partitions")
		s.do("POST "+streamS+"/groups/h/members/"+m.id+"/commit", "").refused(404, "unknown-member", m.id)
		s.do("POST "+m.path+"/commit", `{"positions":[{"partition":0}]}`).refused(400, "invalid", "both")
		s.do("POST "+m.path+"/fail", "").refused(400, "invalid", "both")
		s.do("POST "+m.path+"/poll", `{"limit":-1}`).refused(400, "invalid", "limit")
		synctest.Wait()
		m.commit(position{0, 3}).refused(400, "invalid", "polled")
		s.ok("DELETE "+streamS, "")
		s.do("POST "+m.path+"/poll", "").refused(404, "not-found", "not found")
	})
}

func TestAPollWaitsForAnEventOrItsTime(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"session_timeout":"10s"}`)
		m := s.join("")
		for body, want := range map[string]time.Duration{`{"wait":"3s"}`: 3 * time.Second, `{"wait":"1h"}`: 10 * time.Second, "": 10 * time.Second} {
			start := time.Now()
			assert.Empty(t, m.poll(body))
			assert.Equal(t, want, time.Since(start))
		}
		start := time.Now()
		defer s.appendAfter(time.Second, "1")()
		assert.Equal(t, []string{"1"}, values(m.poll("")))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestALostPollResponseLosesNoEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		s.ok("POST "+batchS, lines(0, 4))
		m := s.join("")
		m.poll(`{"limit":2}`)
		assert.Equal(t, []string{"0", "1"}, values(m.poll(`{"limit":2}`)))
		m.commit(position{0, 0}, position{7, 0}).refused(400, "invalid", "partition 7")
		assert.Equal(t, []string{"1", "2", "3"}, values(m.drain()))
	})
}

func TestAPollIsBoundedInBytes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		for range 3 {
			s.ok("POST "+eventsS, `"`+strings.Repeat("x", 600)+`"`)
		}
		m := s.join("")
		assert.Len(t, m.poll(""), 1)
		assert.Len(t, m.drain(), 3)
	}, gateway.WithLimits(gateway.Limits{Body: 1000}))
}

func TestMembersHoldThePartitionsTheyName(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"partitions":3}`, "")
		s.ok("POST "+batchS, lines(0, 6))
		a, b := s.join(`{"partitions":[1]}`), s.peer().join(`{"partitions":[0,2]}`)
		assert.Equal(t, []string{"1", "4"}, values(a.drain()))
		a.commit(position{0, 0}).refused(409, "not-owner", "partition 0")
		assert.ElementsMatch(t, []string{"0", "2", "3", "5"}, values(b.drain()))
		assert.Equal(t, []struct{ Owner string }{{b.id}, {a.id}, {b.id}}, s.group().Positions)
	})
}

func TestAClientThatVanishesLosesItsPartitionsAfterTheSessionTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"session_timeout":"10s"}`)
		s.ok("POST "+eventsS, "1")
		gone := s.join("")
		require.Len(t, gone.poll(""), 1)
		heir := s.peer().join("")
		for range 4 {
			assert.Empty(t, heir.poll(`{"wait":"6s"}`))
			require.Equal(t, 204, gone.commit().status, "a heartbeat keeps it alive")
		}
		silent := time.Now()
		assert.Empty(t, heir.poll(`{"wait":"9s"}`))
		assert.Equal(t, []string{"1"}, values(heir.poll("")))
		assert.Less(t, time.Since(silent), 11*time.Second)
		assert.Equal(t, []string{heir.id}, s.group().Members)
		gone.commit(position{0, 0}).refused(404, "unknown-member", "silent")
		s.join("") // its place is free
	}, gateway.WithLimits(gateway.Limits{Members: 1}))
}

func TestAFailedEventIsRetriedAndThenADeadLetter(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"attempts":2,"backoff":"1s"}`)
		s.ok("POST "+batchS, lines(0, 4))
		m := s.join("")
		require.Len(t, m.poll(""), 4)
		failed := time.Now()
		s.ok("POST "+m.path+"/fail", `{"partition":0,"offset":1,"cause":"first"}`)
		again := m.poll("")
		assert.GreaterOrEqual(t, time.Since(failed), time.Second)
		assert.Equal(t, []string{"1", "2", "3"}, values(again))
		assert.Equal(t, 2, again[0].Attempt)
		s.ok("POST "+m.path+"/fail", `{"partition":0,"offset":1,"cause":"second"}`)
		assert.Equal(t, []string{"2", "3"}, values(m.poll("")))
		s.ok("POST "+m.path+"/fail", `{"partition":0,"offset":2,"permanent":true}`)
		assert.Equal(t, []string{"3"}, values(m.drain()))
		assert.Equal(t, 2, s.group().DeadLetters)

		type page struct {
			Letters []event `json:"dead_letters"`
			More    bool
		}
		first := decode[page](t, s.ok("GET "+groupG+"/dead-letters?limit=1", "").body)
		assert.Equal(t, []string{"1"}, values(first.Letters))
		assert.Equal(t, "second", first.Letters[0].Cause)
		assert.True(t, first.More)
		second := decode[page](t, s.ok("GET "+groupG+"/dead-letters?skip=1", "").body)
		assert.Equal(t, []string{"2"}, values(second.Letters))
		assert.False(t, second.More)

		s.ok("DELETE "+groupG+"/dead-letters/0/1", "")
		s.do("DELETE "+groupG+"/dead-letters/0/1", "").refused(404, "not-found", "offset 1")
		s.do("DELETE "+groupG+"/dead-letters/0/x", "").refused(400, "invalid", "whole numbers")
		s.do("GET "+groupG+"/dead-letters?skip=-1", "").refused(400, "invalid", "skip")
		assert.Equal(t, 1, s.group().DeadLetters)
	})
}

func TestAGroupIsToldWhatRetentionTookFromIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"max_events":2,"on_full":"drop-oldest"}`, "")
		s.ok("POST "+batchS, lines(0, 5))
		assert.Equal(t, 3, s.join("").drain()[0].Lost)
		assert.Equal(t, 3, s.group().Lost)
	})
}
