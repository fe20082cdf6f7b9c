package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// smallBudget has room for three bodies of bodySize, and then for small ones.
var smallBudget = gateway.WithLimits(gateway.Limits{Body: 300_000, Bodies: 1 << 20})

const bodySize = 290_000

// An upload is a request whose client sends the body when it pleases.
type upload struct {
	net.Conn
	answer chan response
}

// beginUpload announces a JSON string of bodySize bytes, and sends so many of them.
func (s *site) beginUpload(path string, sent int) *upload {
	conn, err := s.network.dial(s.t.Context(), "", "")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	u := &upload{conn, make(chan response, 1)}
	go func() {
		defer close(u.answer)
		if r, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
			defer r.Body.Close()
			body, _ := io.ReadAll(r.Body)
			u.answer <- response{s.t, r.StatusCode, r.Header, string(body)}
		}
	}()
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n\"%s", path, bodySize, strings.Repeat("x", sent-1))
	require.NoError(s.t, err)
	synctest.Wait()
	return u
}

func (u *upload) finish(t *testing.T, sent int) response {
	_, err := io.WriteString(u, strings.Repeat("x", bodySize-sent-1)+`"`)
	require.NoError(t, err, "even a refused body is taken to its end")
	return <-u.answer
}

func TestBodiesShareOneBudgetUnderWhichSmallAppendsGoOn(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.ok("PUT "+streamS, "")
		link.Stall()
		var held sync.WaitGroup
		for range 3 {
			held.Go(func() { s.ok("POST "+eventsS, padded(0, bodySize)) })
			synctest.Wait()
		}
		s.beginUpload(rawEvents, 1).finish(t, 1).refused(503, "overloaded", "1048576 bytes of request bodies")
		start := time.Now()
		for range 100 {
			s.beginUpload(rawEvents, 10)
		}
		for range 200 {
			s.ok("POST "+rawEvents, padded(0, 10_000))
		}
		assert.Zero(t, time.Since(start))
		link.Resume()
		held.Wait()
		s.ok("POST "+eventsS, padded(0, bodySize))
	}, smallBudget)
}

func TestAnUploadPaysOnlyForWhatItHasSent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var uploads []*upload
		for range 100 {
			uploads = append(uploads, s.beginUpload(rawEvents, 10))
		}
		time.Sleep(10 * time.Second)
		for _, u := range uploads {
			assert.Equal(t, 200, u.finish(t, 10).status)
		}
	}, smallBudget)
}

func TestAStalledUploadGivesWay(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var stalled []*upload
		for range 3 {
			stalled = append(stalled, s.beginUpload(rawEvents, bodySize-100))
		}
		for range 4 {
			time.Sleep(300 * time.Millisecond)
			for _, u := range stalled {
				_, err := io.WriteString(u, "x")
				require.NoError(t, err)
			}
		}
		s.ok("POST "+rawEvents, padded(0, bodySize))
		synctest.Wait()
		var refusals int
		for _, u := range stalled {
			if len(u.answer) > 0 {
				(<-u.answer).refused(503, "overloaded", "too slowly")
				refusals++
			} else {
				assert.Equal(t, 200, u.finish(t, bodySize-96).status)
			}
		}
		assert.Equal(t, 1, refusals, "no more give way than must")
	}, smallBudget)
}

func TestOfUploadsThatFillTheBudgetTogetherSomeFinish(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const step = 10_000
		var stored, refused atomic.Int64
		var clients sync.WaitGroup
		for range 20 {
			u := s.beginUpload(rawEvents, step)
			clients.Go(func() {
				for sent := step; sent < bodySize-step; sent += step {
					time.Sleep(time.Millisecond)
					_, err := io.WriteString(u, strings.Repeat("x", step))
					assert.NoError(t, err)
				}
				switch u.finish(t, bodySize-step).status {
				case 200:
					stored.Add(1)
				case 503:
					refused.Add(1)
				}
			})
		}
		clients.Wait()
		assert.GreaterOrEqual(t, stored.Load(), int64(3))
		assert.Positive(t, refused.Load())
		assert.EqualValues(t, 20, stored.Load()+refused.Load())
	}, smallBudget)
}

func TestCloseGivesABodyAFewSecondsToArrive(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		prompt, stalled := s.beginUpload(rawEvents, 10), s.beginUpload(rawEvents, 10)
		start := time.Now()
		require.NoError(t, s.gateway.Close())
		assert.Equal(t, 200, prompt.finish(t, 10).status)
		(<-stalled.answer).refused(503, "closing", "shutting down")
		require.NoError(t, s.server.Shutdown(context.Background()))
		assert.Less(t, time.Since(start), 3*time.Second+time.Second/2)
	})
}

func TestTheBudgetForBodiesFollowsTheLimitOnOne(t *testing.T) {
	_, err := gateway.New(gateway.AllowAll, gateway.WithLimits(gateway.Limits{Bodies: 1 << 20}))
	assert.ErrorIs(t, err, eventbus.ErrInvalid)
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("POST "+rawEvents, padded(0, 100_000))
	}, gateway.WithLimits(gateway.Limits{Body: math.MaxInt, Backlog: math.MaxInt32}))
}

func TestAnErrorIsShortWhateverItQuotes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		long := strings.Repeat("é", 50_000)
		s.ok("PUT "+streamS, `{"schema":{"properties":{"a":{"additionalProperties":{"enum":[1]}}}}}`)
		for _, request := range [][2]string{
			{"PUT /v1/streams/other", `{"` + long + `":1}`},
			{"PUT /v1/streams/other", `{"on_full":"` + long + `"}`},
			{"PUT /v1/streams/other", `{"max_age":"` + long + `"}`},
			{"PUT /v1/streams/other", `{"partitions":` + strings.Repeat("9", 100_000) + `}`},
			{"POST " + batchS, `{"value":1,"time":"` + long + `"}`},
			{"POST " + eventsS, `{"a":{"` + long + `":2}}`},
			{"POST " + ordersEvents, `{"` + long + `":1}`},
			{"GET " + eventsS + "?follow=" + long, ""},
		} {
			r := s.do(request[0], request[1])
			assert.Equal(t, 4, r.status/100, "%.50s", request)
			assert.Less(t, len(r.body), 2000, "%.50s", request)
			assert.NotContains(t, r.body, `\ufffd`)
		}
		assert.Equal(t, "/a", decode[problem](t, s.do("POST "+eventsS, `{"a":{"`+long+`":2}}`).body).Field)
	})
}

// appendText appends events of a size to the stream s, as a Go program would.
func (s *site) appendText(events, size int) {
	st, err := stream.Open(s.t.Context(), s.engine, "s", stream.Config[string]{})
	require.NoError(s.t, err)
	for range events {
		_, err := st.Append(s.t.Context(), strings.Repeat("x", size))
		require.NoError(s.t, err)
	}
}

func TestAReplayOpensEachPartitionOnce(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.ok("PUT "+streamS, `{"partitions":2}`)
		s.appendText(40, 60_000)
		src := s.listen(eventsS + "?follow=false")
		synctest.Wait()
		var opened atomic.Int64
		link.Set(faulty.Faults{Before: func(method, _ string) error {
			if method == "Bounds" {
				opened.Add(1)
			}
			return nil
		}})
		src.take(40)
		src.ends("complete")
		assert.EqualValues(t, 1, opened.Load(), "the first was open already")
	})
}

func TestMoreReplaysThanStayOpenAllArriveWhole(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.appendText(3, 140_000)
		var sources []*source
		for range 36 {
			sources = append(sources, s.listen(eventsS+"?follow=false"))
		}
		for _, src := range sources {
			for offset := range 3 {
				e, err := src.read()
				require.NoError(t, err)
				assert.Contains(t, e.data[:40], fmt.Sprintf(`"offset":%d,`, offset))
			}
			src.ends("complete")
		}
	})
}

func TestAStalledReplayGivesWayOnlyWhenOthersWait(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.appendText(1, 200_000)
		slow := s.listen(eventsS + "?follow=false")
		time.Sleep(5 * time.Second)
		slow.take(1)

		stalled := s.listen(eventsS + "?follow=false")
		synctest.Wait()
		start := time.Now()
		assert.Len(t, s.stored("s"), 1)
		assert.InDelta(t, 1.2, time.Since(start).Seconds(), 0.2, "it waits for the budget, but not for WriteTimeout")
		_, err := stalled.read()
		assert.Error(t, err)
	}, gateway.WithLimits(gateway.Limits{Replays: 256 << 10}))
}

func TestFollowersBeyondTheBudgetForBacklogsLetGoOfTheirQueuesAndMissNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		queued := func() int { synctest.Wait(); return s.ownTopic("gateway.streams").Subscriptions }
		for range 2 { // the budget is given back
			one, other := s.listen(eventsS), s.listen(eventsS)
			s.appendText(15, 10_000)
			assert.Equal(t, 2, queued(), "they share the events")
			s.appendText(15, 10_000)
			assert.Zero(t, queued())
			for _, src := range []*source{one, other} {
				events := src.take(30)
				assert.Equal(t, events[0].Offset+29, events[29].Offset)
				src.body.Close()
			}
		}
	}, gateway.WithLimits(gateway.Limits{Backlogs: 200_000}))
}

func TestAnEventThatCannotBeEncodedIsAGapAndLaterOnesArrive(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		readings, err := stream.Open(t.Context(), s.engine, "s", stream.Config[float64]{})
		require.NoError(t, err)
		live := s.listen(eventsS)
		for _, v := range []float64{1, math.NaN(), 3, math.Inf(1)} {
			_, err := readings.Append(t.Context(), v)
			require.NoError(t, err)
		}
		for _, src := range []*source{live, s.listen(eventsS + "?from=oldest")} {
			assert.Equal(t, []string{"1"}, values(src.take(1)))
			assert.JSONEq(t, `{"partition":0,"offset":1,"lost":1}`, src.expect("gap"))
			assert.Equal(t, []string{"3"}, values(src.take(1)))
			assert.JSONEq(t, `{"partition":0,"offset":3,"lost":1}`, src.expect("gap"))
		}
		assert.Empty(t, s.stored("s", "from="+live.lastID))
	})
}

func TestSubscribersThatAreCutOffKeepTheirQueuesWithinTheBudgetForBacklogs(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		// received returns how many events a client gets before it is told that it is too slow.
		received := func(src *source, first int) (n int) {
			for ; ; n++ {
				e, err := src.read()
				require.NoError(t, err)
				if e.name == "end" {
					assert.Contains(t, e.data, "too-slow")
					return n
				}
				require.Equal(t, `{"value":`+padded(first+n, 10_000)+`}`, e.data)
			}
		}
		for range 2 { // the budget is given back
			var crowds [4][3]*source
			for i := range crowds {
				for j := range crowds[i] {
					crowds[i][j] = s.listen(rawEvents)
				}
				for n := range 20 {
					s.ok("POST "+rawEvents, padded(20*i+n, 10_000))
					synctest.Wait()
				}
			}
			for i, crowd := range crowds {
				for _, src := range crowd {
					assert.Equal(t, i < 2, received(src, 20*i) >= 10, "a crowd shares its events, and two crowds fit: crowd %d", i)
				}
			}
			synctest.Wait()
		}
	}, gateway.WithLimits(gateway.Limits{Backlog: 100_000, Backlogs: 300_000}))
}
