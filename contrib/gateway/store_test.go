package gateway_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// overLink is inBubble for a store that can be made slow or faulty.
func overLink(t *testing.T, test func(*testing.T, *site, *faulty.Link), opts ...gateway.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		link := faulty.NewLink(store, 0)
		engine := stream.NewEngine(link)
		t.Cleanup(func() {
			assert.NoError(t, engine.Close())
			assert.NoError(t, store.Close())
		})
		test(t, newSite(t, engine, gateway.AllowAll, opts...), link)
	})
}

// turns is how many followers use the store at once.
const turns = 64

func TestFollowersTakeTurnsAtASlowStoreAndEachTurnHasItsFullTime(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.ok("PUT "+streamS, "")
		link.Set(faulty.Faults{Before: func(method, _ string) error {
			if method == "Bounds" {
				time.Sleep(2 * time.Second)
			}
			return nil
		}})
		type outcome struct {
			event string
			after time.Duration
		}
		var (
			mu       sync.Mutex
			outcomes = map[outcome]int{}
			clients  sync.WaitGroup
		)
		start := time.Now()
		for range 2*turns + 1 {
			clients.Go(func() {
				e, err := s.open(eventsS).read()
				assert.NoError(t, err)
				assert.Equal(t, e.name == "end", strings.Contains(e.data, "overloaded"), e.data)
				mu.Lock()
				defer mu.Unlock()
				outcomes[outcome{e.name, time.Since(start)}]++
			})
		}
		clients.Wait()
		assert.Equal(t, map[outcome]int{{"ready", 2 * time.Second}: turns, {"ready", 4 * time.Second}: turns, {"end", 3 * time.Second}: 1}, outcomes)
	}, gateway.WithLimits(gateway.Limits{RequestTimeout: 3 * time.Second}))
}

func TestAFollowerThatIsAtTheStoreWhenTheGatewayClosesIsToldSo(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.ok("PUT "+streamS, "")
		link.Set(faulty.Faults{Before: func(string, string) error {
			time.Sleep(200 * time.Millisecond)
			return context.Canceled
		}})
		var closing sync.WaitGroup
		defer closing.Wait()
		closing.Go(func() {
			time.Sleep(100 * time.Millisecond)
			assert.NoError(t, s.gateway.Close())
		})
		s.open(eventsS).ends("closing")
	})
}

func TestFollowersThatDoNotReadHoldNoTurn(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.ok("POST "+eventsS, padded(0, 20_000))
		for range turns {
			s.listen(eventsS + "?from=oldest")
		}
		synctest.Wait()
		start := time.Now()
		assert.Len(t, s.stored("s"), 1)
		assert.Zero(t, time.Since(start))
	})
}

func TestACursorBeyondWhatTheStoreKeptStartsAfresh(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		src := s.listen(eventsS)
		s.ok("POST "+batchS, lines(0, 5))
		src.take(5)

		// The clock stands still, so this is the same stream as a backup has it.
		restored := newSite(t, newEngine(t), gateway.AllowAll)
		restored.ok("PUT "+streamS, "")
		restored.ok("POST "+batchS, lines(0, 1))
		restored.ok("POST "+eventsS, `"new"`)
		require.Equal(t, strings.Replace(src.lastID, "0:5", "0:2", 1), restored.listen(eventsS).lastID)

		restored.do("PUT "+groupG, `{"from":"`+src.lastID+`"}`).refused(409, "conflict", "lost")
		src = restored.open(eventsS, "Last-Event-ID: "+src.lastID)
		src.expect("reset")
		src.expect("ready")
		assert.Equal(t, []string{"0", `"new"`}, values(src.take(2)))
	})
}

// evict makes the engine drop a member that the gateway keeps, by being slow to
// read the answer to a poll.
func (m member) evict(meanwhile func()) {
	resp, err := m.client.Do(m.request("POST "+m.path+"/poll", ""))
	require.NoError(m.t, err)
	defer resp.Body.Close()
	require.Equal(m.t, http.StatusOK, resp.StatusCode)
	time.Sleep(2 * time.Second)
	require.NotContains(m.t, m.group().Members, m.id)
	meanwhile()
	_, err = io.Copy(io.Discard, resp.Body)
	require.NoError(m.t, err)
}

func TestAMemberEvictedWithUncommittedEventsGetsWhatIsStillUnhandled(t *testing.T) {
	for name, commitsFirst := range map[string]bool{"polling on": false, "committing first": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.createGroup("", `{"session_timeout":"1s"}`)
				for n := range 3 {
					s.ok("POST "+eventsS, padded(n, 50_000))
				}
				m := s.join("")
				m.evict(func() {
					heir := s.join("")
					require.Len(t, heir.poll(`{"limit":1}`), 1)
					require.Equal(t, 204, heir.commit(position{0, 0}).status)
					s.ok("DELETE "+heir.path, "")
				})
				if commitsFirst {
					m.commit(position{0, 2}).refused(409, "not-owner", "")
					m.commit().refused(409, "not-owner", "")
				}
				assert.Equal(t, 2, s.group().Lag)
				events := m.drain()
				require.Len(t, events, 2)
				assert.Equal(t, []position{{0, 1}, {0, 2}}, []position{events[0].position, events[1].position})
				assert.Zero(t, s.group().Lag)
			})
		})
	}
}

func TestAMemberGetsPastAnEventWhoseCommitWasNotSaved(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.createGroup("", "")
		s.ok("POST "+batchS, lines(0, 2))
		m := s.join("")
		require.Len(t, m.poll(""), 2)
		link.Set(faulty.Faults{Fail: 1})
		m.commit(position{0, 0}).refused(503, "unavailable", "store")
		link.Set(faulty.Faults{})

		assert.Equal(t, []string{"0", "1"}, values(m.poll("")))
		s.do("POST "+m.path+"/fail", `{"partition":0,"offset":0}`).refused(400, "invalid", "polled")
		assert.Equal(t, []string{"1"}, values(m.drain()))
		assert.Zero(t, s.group().Lag)
	})
}
