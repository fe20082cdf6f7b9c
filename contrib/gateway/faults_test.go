package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

// forTopicAndStream runs a test on the events of each.
func forTopicAndStream(t *testing.T, test func(t *testing.T, s *site, events string), opts ...gateway.Option) {
	for name, events := range map[string]string{"topic": rawEvents, "stream": eventsS} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.ok("PUT "+streamS, "")
				test(t, s, events)
			}, opts...)
		})
	}
}

func padded(n, size int) string { return fmt.Sprintf(`"%d%s"`, n, strings.Repeat(" ", size)) }

func TestCloseEndsEventStreamsAndPollsSoThatShutdownFinishes(t *testing.T) {
	forTopicAndStream(t, func(t *testing.T, s *site, events string) {
		s.ok("PUT "+groupG, `{"filter":"false"}`)
		m := s.join("")
		reading := s.listen(events)
		s.listen(events) // it reads no further
		s.ok("POST "+events, padded(0, 50_000))
		reading.take(1)
		var clients sync.WaitGroup
		clients.Go(func() { s.do("POST "+m.path+"/poll", "").refused(503, "closing", "shutting down") })
		clients.Go(func() { reading.ends("closing") })
		synctest.Wait()

		start := time.Now()
		require.NoError(t, s.gateway.Close())
		clients.Wait()
		s.do("GET /v1/health", "").refused(503, "closing", "shutting down")
		require.NoError(t, s.server.Shutdown(t.Context()))
		assert.Less(t, time.Since(start), 3*time.Second)
		assert.Empty(t, s.peer().group().Members)
	})
}

func TestCloseLetsARunningPublishFinish(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.onOrder(func(ctx context.Context, _ Order) error {
			assert.NoError(t, s.gateway.Close())
			time.Sleep(5 * time.Second)
			return ctx.Err()
		})
		assert.Contains(t, s.ok("POST "+ordersEvents, "{}").body, `"succeeded":1`)
	})
}

func TestAClientThatNeverReadsIsDisconnectedAndAnotherMissesNothing(t *testing.T) {
	const size, backlog = 10_000, 50_000
	forTopicAndStream(t, func(t *testing.T, s *site, events string) {
		stuck, reading := s.listen(events), s.listen(events)
		for n := range 60 {
			s.ok("POST "+events, padded(n, size))
			require.Equal(t, []string{padded(n, size)}, values(reading.take(1)))
			require.LessOrEqual(t, s.gateway.Bus().Stats().Depth, backlog/size+1)
			time.Sleep(200 * time.Millisecond)
		}
		assert.Equal(t, 1, s.gateway.Bus().Stats().Subscriptions)
		_, err := io.Copy(io.Discard, stuck.lines)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}, gateway.WithLimits(gateway.Limits{Backlog: backlog}))
}

func TestASlowSubscriberIsToldThatItLostEvents(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		src := s.listen(rawEvents)
		for n := range 20 {
			s.ok("POST "+rawEvents, padded(n, 10_000))
		}
		for n := 0; ; n++ {
			e, err := src.read()
			require.NoError(t, err)
			if e.name == "end" {
				assert.Contains(t, e.data, "too-slow")
				return
			}
			require.Equal(t, padded(n, 10_000), string(decode[event](t, e.data).Value))
		}
	}, gateway.WithLimits(gateway.Limits{Backlog: 50_000}))
}

func TestLargeAndAwkwardEventsArriveWhole(t *testing.T) {
	const awkward = "a\r\n\r\ndata: b\rid: 9\n\nevent: end\u2028"
	quoted, err := json.Marshal(awkward)
	require.NoError(t, err)
	forTopicAndStream(t, func(t *testing.T, s *site, events string) {
		src := s.listen(events)
		for _, value := range []string{padded(0, 200_000), string(quoted)} {
			s.ok("POST "+events, value)
			assert.Equal(t, []string{value}, values(src.take(1)))
		}
		if events == eventsS {
			s.ok("POST "+batchS, fmt.Sprintf(`{"key":%[1]s,"id":%[1]s,"headers":{%[1]s:%[1]s},"value":1}`, quoted))
			e := src.take(1)[0]
			assert.Equal(t, []string{awkward, awkward, awkward}, []string{e.Key, e.ID, e.Headers[awkward]})
		}
	})
}

func TestAnEventStreamRefusedForLoadOrShutdownIsToldToRetry(t *testing.T) {
	forTopicAndStream(t, func(t *testing.T, s *site, events string) {
		refused := func(reason string) {
			src := s.open(events)
			src.ends(reason)
			delay, err := strconv.Atoi(src.retry)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, delay, 1000)
			assert.Empty(t, src.lastID, "the client keeps its cursor")
		}
		only := s.listen(events)
		refused("overloaded")
		only.body.Close()
		synctest.Wait()
		s.listen(events).body.Close()
		require.NoError(t, s.gateway.Close())
		refused("closing")
	}, gateway.WithLimits(gateway.Limits{Connections: 1}))
}

func TestAClientResumesAfterARestart(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		src := s.listen(eventsS)
		s.ok("POST "+eventsS, "0")
		src.take(1)
		go s.gateway.Close()
		src.ends("closing")
		assert.NotEmpty(t, src.retry)

		restarted := s.peer()
		restarted.ok("POST "+eventsS, "1")
		assert.Equal(t, []string{"1"}, values(restarted.listen(eventsS, "Last-Event-ID: "+src.lastID).take(1)))
	})
}

func TestAClosedEngineFailsTheHealthCheck(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		src := s.listen(eventsS)
		require.NoError(t, s.engine.Close())
		src.ends("closing")
		s.open(eventsS).ends("closing")
		s.do("GET /v1/health", "").refused(503, "closing", "closed")
	})
}

func TestLimitsRefuseAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		start := time.Now()
		s.createGroup("", "")
		s.join("")
		s.do("PUT /v1/streams/other", "").refused(409, "quota", "limit is 1")
		s.do("PUT "+streamS+"/groups/other", "").refused(409, "quota", "limit is 1")
		s.createGroup("", "")
		s.do("POST "+groupG+"/members", "").refused(503, "overloaded", "1 members")
		s.do("POST "+batchS, lines(0, 3)).refused(413, "too-large", "limit is 2")
		s.do("POST "+eventsS, padded(0, 200)).refused(413, "too-large", "200 bytes")
		s.do("POST "+eventsS+"?key="+strings.Repeat("k", 2000), "1").refused(413, "too-large", "key")

		chunked := httptest.NewRequest(http.MethodPost, "http://localhost"+eventsS, io.MultiReader(strings.NewReader(padded(0, 200))))
		w := httptest.NewRecorder()
		s.gateway.ServeHTTP(w, chunked)
		assert.Equal(t, 413, w.Code)

		s.onOrder(func(context.Context, Order) error {
			s.do("GET /v1/streams", "").refused(503, "overloaded", "1 requests")
			s.ok("GET /v1/health", "")
			return nil
		})
		s.ok("POST "+ordersEvents, "{}")
		assert.Zero(t, time.Since(start))
	}, gateway.WithLimits(gateway.Limits{Body: 200, Batch: 2, Streams: 1, Groups: 1, Members: 1, Requests: 1}))
}

func TestABodyThatNeverArrivesTimesOut(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		conn, err := s.network.dial(t.Context(), "", "")
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "POST "+rawEvents+" HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n[")
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusRequestTimeout, resp.StatusCode)
	})
}

// An HTTP/2 deadline resets a stream when it passes, even if nothing is being written.
func TestAnIdleEventStreamOutlastsTimeouts(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		inBubble(t, func(t *testing.T, s *site) {
			s.ok("PUT "+streamS, "")
			var protocols http.Protocols
			protocols.SetHTTP1(!h2)
			protocols.SetUnencryptedHTTP2(h2)
			s.serve(&http.Server{Protocols: &protocols, ReadTimeout: time.Second, WriteTimeout: time.Second})

			src := s.listen(eventsS)
			defer s.appendAfter(time.Minute, "1")()
			assert.Equal(t, []string{"1"}, values(src.take(1)))
			src.body.Close()
		})
	}
}

func TestMiddlewareThatHidesFlushIsReported(t *testing.T) {
	var log strings.Builder
	topic, err := eventbus.NewTopic[int](eventbus.New(), "raw")
	require.NoError(t, err)
	g := newGateway(t, gateway.AllowAll, gateway.WithTopic(topic), gateway.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	w := record(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
	}), "GET http://localhost"+rawEvents)
	assert.Contains(t, log.String(), "Unwrap")
	assert.Contains(t, w.Body.String(), "cannot flush")
}

// A fragileWriter is middleware that panics at an event.
type fragileWriter struct{ http.ResponseWriter }

func (w fragileWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w fragileWriter) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("poison")) {
		panic("the middleware has a bug")
	}
	return w.ResponseWriter.Write(p)
}

func TestAnEventStreamEndsAtAWriteThatPanicsAndSkipsNothing(t *testing.T) {
	for _, path := range []string{rawEvents, eventsS} {
		inBubble(t, func(t *testing.T, s *site) {
			s.ok("PUT "+streamS, "")
			w, ended := httptest.NewRecorder(), make(chan struct{})
			go func() {
				defer close(ended)
				s.gateway.ServeHTTP(fragileWriter{w}, s.request("GET "+path, ""))
			}()
			synctest.Wait()
			for _, value := range []string{`"before"`, `"poison"`, `"after"`} {
				s.ok("POST "+path, value)
			}
			<-ended
			assert.Contains(t, w.Body.String(), "before", path)
			assert.True(t, strings.HasSuffix(w.Body.String(), "\ndata: "), "half an event must stay incomplete, or its id would count: %q", w.Body)
			assert.NotContains(t, w.Body.String(), "after", path)
		})
	}
}

// A hesitantWriter is a fragileWriter that stalls before it panics.
type hesitantWriter struct{ fragileWriter }

func (w hesitantWriter) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("poison")) {
		time.Sleep(time.Second)
	}
	return w.fragileWriter.Write(p)
}

func TestAFollowerThatFellBehindDuringAWriteThatPanicsSkipsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		w := httptest.NewRecorder()
		var serving sync.WaitGroup
		serving.Go(func() { s.gateway.ServeHTTP(hesitantWriter{fragileWriter{w}}, s.request("GET "+eventsS, "")) })
		synctest.Wait()
		s.ok("POST "+eventsS, `"poison"`)
		synctest.Wait()
		for range 10 {
			s.ok("POST "+eventsS, `"after"`)
		}
		time.Sleep(2 * time.Second)
		require.NoError(t, s.gateway.Close())
		serving.Wait()
		assert.NotContains(t, w.Body.String(), "after")
	}, gateway.WithLimits(gateway.Limits{Backlog: 1000}))
}

// BenchmarkDelivery measures one event's way to one of 100 live clients on loopback.
func BenchmarkDelivery(b *testing.B) {
	const clients = 100
	engine := stream.Memory()
	defer engine.Close()
	orders, err := stream.Open(b.Context(), engine, "s", stream.Config[Order]{OnFull: stream.DropOldest})
	require.NoError(b, err)
	g, err := gateway.New(gateway.AllowAll, gateway.WithStreams(engine))
	require.NoError(b, err)
	server := httptest.NewServer(g)
	defer server.Close()
	var reading, delivered sync.WaitGroup
	defer reading.Wait()
	defer g.Close()
	for range clients {
		resp, err := server.Client().Get(server.URL + eventsS)
		require.NoError(b, err)
		reading.Go(func() {
			defer resp.Body.Close()
			for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
				if bytes.HasPrefix(lines.Bytes(), []byte(`data: {"partition"`)) {
					delivered.Done()
				}
			}
		})
	}
	b.ReportAllocs()
	b.ResetTimer()
	for n := 0; n < b.N; n += clients {
		delivered.Add(clients)
		_, err := orders.Append(b.Context(), Order{ID: int64(n)})
		require.NoError(b, err)
		delivered.Wait()
	}
}
