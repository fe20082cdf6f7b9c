package gateway_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

func TestANumberMatchesHoweverItIsWritten(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const filter = "int(value.price * 100) > 100 && value.n % 2 == 0 && value.n / 4 > 112 && value.price * 3 == 7.5"
		s.createGroup("", `{"filter":"`+filter+`"}`)
		s.ok("POST "+batchS, `{"value":{"price":2.5,"n":450.0}} {"value":{"price":25e-1,"n":450}} {"value":{"price":2.5,"n":451.0}}`)
		assert.Len(t, s.stored("s", filterQuery(filter)), 2)
		assert.Len(t, s.join("").drain(), 2)
	})
}

func TestAFilterThatWasStoredWithWholeDivisionKeepsIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.ok("POST "+batchS, `{"value":5001} {"value":6001} {"value":5000.0}`)
		opened, err := stream.Open(t.Context(), s.engine, "s", stream.Config[json.RawMessage]{})
		require.NoError(t, err)
		_, err = opened.Group(t.Context(), "g", stream.GroupConfig[json.RawMessage]{
			Metadata: map[string]string{"gateway.filter": "value / 1000 == 5 && value % 1 == 0"},
		})
		require.NoError(t, err)
		assert.Equal(t, []string{"5001", "5000.0"}, values(s.join("").drain()))
	})
}

// crossProduct is an event on which searching one list for each item of the other takes n² steps.
func crossProduct(n int) string {
	return `{"a":[` + strings.Repeat("1,", n) + `1],"b":[` + strings.Repeat("2,", n) + `2]}`
}

const crossFilter = "value.a.exists(x, x in value.b)"

func TestSearchingAListCostsByItsLength(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"filter":"`+crossFilter+`"}`)
		s.ok("POST "+eventsS, crossProduct(2000))
		for _, events := range [][]event{s.stored("s", filterQuery(crossFilter)), s.join("").poll("")} {
			require.Len(t, events, 1)
			assert.True(t, events[0].Unfiltered)
		}
	})
}

// With no limit on cost, each of these filters would run for hours.
func TestClosingEndsFiltersAndPassesOverNothing(t *testing.T) {
	const endless = "value.a.exists(x, value.a.exists(y, y in value.b))"
	s := newSite(t, newEngine(t), gateway.AllowAll, gateway.WithLimits(gateway.Limits{FilterCost: math.MaxInt}))
	s.createGroup("", `{"filter":"`+endless+`"}`)
	s.ok("POST "+eventsS, crossProduct(10_000))
	follower := s.listen(eventsS + "?from=oldest&" + filterQuery(endless))
	subscriber := s.listen(rawEvents + "?" + filterQuery(endless))
	s.ok("POST "+rawEvents, crossProduct(10_000))
	assert.Empty(t, s.join("").poll(`{"wait":"50ms"}`))

	start := follower.lastID
	var closing sync.WaitGroup
	closing.Go(func() { assert.NoError(t, s.gateway.Close()) })
	follower.ends("closing")
	subscriber.ends("closing")
	closing.Wait()
	assert.Equal(t, start, follower.lastID)
	stats, err := s.engine.Stats(t.Context(), "s")
	require.NoError(t, err)
	assert.EqualValues(t, 1, stats.Groups[0].Lag)
}

// A logBook is read only while the bubble is idle.
type logBook struct{ bytes.Buffer }

func (l *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBook) count(text string) int {
	synctest.Wait()
	return strings.Count(l.String(), text)
}

type filterState struct {
	OnError string `json:"on_filter_error"`
	Errors  struct {
		Count, Offset int
		Cause         string
	} `json:"filter_errors"`
}

func (s *site) filterState() filterState {
	return decode[filterState](s.t, s.ok("GET "+groupG, "").body)
}

func TestAGroupsFilterErrorsAreCountedLoggedAndShown(t *testing.T) {
	var log logBook
	inBubble(t, func(t *testing.T, s *site) {
		const settings, logged = `{"filter":"value.totl > 100","session_timeout":"1h"}`, "filter failed"
		s.createGroup("", settings)
		s.ok("POST "+batchS, `{"value":{"totl":200}} {"value":{"totl":1}}`+strings.Repeat(`{"value":{"total":200}}`, 50))
		for range 2 { // nothing is committed, so the second member reads it all again
			m := s.join("")
			assert.Len(t, m.poll(""), 1)
			s.ok("DELETE "+m.path, "")
		}
		state := s.filterState()
		assert.Equal(t, "skip", state.OnError)
		assert.Equal(t, []int{50, 51}, []int{state.Errors.Count, state.Errors.Offset})
		assert.Contains(t, state.Errors.Cause, "totl")
		assert.Equal(t, 1, log.count(logged))

		time.Sleep(time.Minute)
		s.ok("POST "+eventsS, `{"totl":"many"}`)
		m := s.join("")
		m.drain()
		assert.Equal(t, "> does not apply to string and int", s.filterState().Errors.Cause)
		assert.Equal(t, []int{2, 1}, []int{log.count(logged), log.count("count=51")})
		assert.Zero(t, s.group().DeadLetters)

		s.ok("DELETE "+m.path, "")
		s.ok("DELETE "+groupG, "")
		s.ok("PUT "+groupG, settings)
		assert.Zero(t, s.filterState().Errors)
	}, gateway.WithLogger(log.logger()))
}

func TestAGroupCanMakeDeadLettersOfFilterErrors(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", `{"filter":"value.total > 100","on_filter_error":"dead-letter"}`)
		s.do("PUT "+groupG, `{"on_filter_error":"skip"}`).refused(409, "conflict", "on_filter_error")
		s.do("PUT "+groupG, `{"on_filter_error":"drop"}`).refused(400, "invalid", "dead-letter")
		s.ok("POST "+batchS, `{"value":{"total":200}} {"value":{"totl":200}} {"value":{"total":1}} {"value":{"total":300}}`)

		other := s.peer()
		assert.Equal(t, []string{`{"total":200}`, `{"total":300}`}, values(other.join("").drain()))
		letters := decode[struct {
			List []event `json:"dead_letters"`
		}](t, s.ok("GET "+groupG+"/dead-letters", "").body).List
		require.Equal(t, []string{`{"totl":200}`}, values(letters))
		assert.Equal(t, `the filter failed: no such key: "total"`, letters[0].Cause)
		assert.Equal(t, 1, other.filterState().Errors.Count)
		assert.Zero(t, s.group().Lag)
	})
}

func TestAFailureIsLoggedWithItsCauseWhileAttemptsRemain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBook
		s := newSite(t, newEngine(t, stream.WithLogger(log.logger())), gateway.AllowAll)
		s.createGroup("", "")
		s.ok("POST "+eventsS, "1")
		m := s.join("")
		m.poll("")
		s.ok("POST "+m.path+"/fail", `{"partition":0,"offset":0,"cause":"card\ndeclined"}`)
		assert.Equal(t, 1, log.count(`"card\ndeclined"`), log.String())
		assert.Equal(t, 1, log.count("will be tried again"))
	})
}

func TestTheFiltersInUseShareOneBudget(t *testing.T) {
	var large []string
	for i := range 8 {
		large = append(large, fmt.Sprintf(`key.matches("%da{999}b{999}")`, i))
	}
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", fmt.Sprintf(`{"filter":%q}`, strings.Join(large, "||")))
		first := s.join("")
		r := s.do("POST "+groupG+"/members", "")
		for joined := 0; r.status == 201 && joined < 100; joined++ {
			r = s.do("POST "+groupG+"/members", "")
		}
		r.refused(503, "overloaded", "filters in use")
		s.ok("DELETE "+first.path, "")
		synctest.Wait()
		s.join("")
	})
}
