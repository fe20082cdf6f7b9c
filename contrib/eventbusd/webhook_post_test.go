package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// A receiverFunc stands in for the network, so that days pass at once.
type receiverFunc func(*http.Request) (*http.Response, error)

func (f receiverFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func posterTo(t *testing.T, url string, timeout time.Duration) *poster {
	p, err := newPoster(&webhook{group: "hook", stream: "orders", url: url, secrets: strings.Repeat("a", 32), timeout: timeout}, time.Now())
	require.NoError(t, err)
	t.Cleanup(p.client.CloseIdleConnections)
	return p
}

// attemptsAt sends one event with a webhook's defaults. It returns when each attempt was made, and the dead letters' causes.
func attemptsAt(t *testing.T, answer func(attempt int) (status int, retryAfter string)) (times []time.Duration, causes []string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, began, engine := t.Context(), time.Now(), stream.Memory(stream.WithLogger(slog.New(slog.DiscardHandler)))
		var consuming sync.WaitGroup
		defer consuming.Wait()
		defer engine.Close()
		p := posterTo(t, "http://127.0.0.1/in", defaultWebhookTimeout)
		p.client.Transport = receiverFunc(func(r *http.Request) (*http.Response, error) {
			assert.Equal(t, "/in", r.URL.Path)
			times = append(times, time.Since(began))
			status, retryAfter := answer(len(times))
			header := http.Header{"Retry-After": {retryAfter}, "Location": {"/elsewhere"}}
			return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader("why\x1b" + strings.Repeat(".", 999)))}, nil
		})
		s, err := stream.Open(ctx, engine, "orders", stream.Config[[]byte]{Codec: rawCodec{}, Partitions: 1})
		require.NoError(t, err)
		group, err := p.openGroup(ctx, s, stream.Oldest())
		require.NoError(t, err)
		_, err = s.Append(ctx, []byte("1"))
		require.NoError(t, err)
		consuming.Go(func() { assert.ErrorIs(t, group.Consume(ctx, p.post), stream.ErrClosed) })
		require.NoError(t, group.Flush(ctx))
		for letter, err := range group.DeadLetters(ctx) {
			require.NoError(t, err)
			causes = append(causes, letter.Cause)
		}
	})
	return times, causes
}

func failOnce(status int, retryAfter string) func(int) (int, string) {
	return func(attempt int) (int, string) {
		if attempt == 1 {
			return status, retryAfter
		}
		return http.StatusNoContent, ""
	}
}

func TestOnlyARefusalOfTheEventMakesADeadLetter(t *testing.T) {
	for _, status := range []int{301, 302, 307, 308, 401, 403, 404, 405, 408, 429, 500, 502, 503} {
		times, causes := attemptsAt(t, failOnce(status, ""))
		assert.Len(t, times, 2, status)
		assert.Empty(t, causes, status)
	}
	for _, status := range []int{400, 409, 413, 415, 422} {
		times, causes := attemptsAt(t, failOnce(status, "5"))
		assert.Len(t, times, 1, status)
		assert.Equal(t, []string{fmt.Sprintf(`the receiver answered %d %s: "why\x1b%s"`, status, http.StatusText(status), strings.Repeat(".", 196))}, causes)
	}
}

func TestRetriesOutlastAnOutageOfHours(t *testing.T) {
	times, causes := attemptsAt(t, func(attempt int) (int, string) {
		if attempt < 100 {
			return http.StatusBadGateway, ""
		}
		return http.StatusOK, ""
	})
	assert.Empty(t, causes)
	require.Len(t, times, 100)
	assert.Greater(t, times[99], 6*time.Hour)
	assert.LessOrEqual(t, times[99]-times[98], 5*time.Minute)
}

func TestRetryAfterIsObeyedWithinReason(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"600": 10 * time.Minute, "99999999999999999999": time.Hour,
		"Sat, 01 Jan 2000 00:02:00 GMT": 2 * time.Minute, // synctest's clock starts at midnight
		"Fri, 31 Dec 1999 00:00:00 GMT": time.Second, "0": time.Second, "-5": time.Second, "soon": time.Second,
	} {
		times, _ := attemptsAt(t, failOnce(http.StatusTooManyRequests, header))
		require.Len(t, times, 2)
		assert.InDelta(t, want, times[1]-times[0], float64(time.Second/2), header)
	}
}

func TestAReceiverCannotHoldOrFloodTheServer(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		switch r.URL.Path {
		case "/endless":
			for err == nil {
				_, err = w.Write(make([]byte, 1<<10))
			}
		case "/headers":
			w.Header().Set("Padding", strings.Repeat("x", 2*maxReply))
			return
		case "/stalled":
			assert.NoError(t, http.NewResponseController(w).Flush())
		}
		<-r.Context().Done()
	}))
	defer receiver.Close()
	post := func(path string, timeout time.Duration) error {
		return posterTo(t, receiver.URL+path+"?key=hunter2", timeout).post(t.Context(), stream.Record[[]byte]{})
	}
	require.NoError(t, post("/endless", time.Hour))
	require.NoError(t, post("/stalled", time.Hour))
	errHeaders, errSilent := post("/headers", time.Hour), post("/silent", 50*time.Millisecond)
	require.ErrorContains(t, errHeaders, "headers exceeded")
	require.ErrorContains(t, errSilent, "no answer in 50ms")
	assert.NotContains(t, errors.Join(errHeaders, errSilent).Error(), "hunter2")
}
