package inspect_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

func TestRequestsAreAnsweredOrRefusedWithTheCause(t *testing.T) {
	v := newViewer(t, inspect.Config{Bus: eventbus.New()})
	for _, c := range []struct {
		method, target string
		status         int
		body           string
	}{
		{"GET", "/any/path", 200, "<!doctype html>"},
		{"HEAD", "/", 200, ""},
		{"GET", "/?data=bus", 200, `"rows":[]`},
		{"GET", "/?data=streams", 204, ""},
		{"GET", "/?data=payloads", 400, "want bus or streams"},
		{"GET", "/?data=bus&q=" + strings.Repeat("x", 1025), 400, "longer than 1024 bytes"},
		{"POST", "/", 405, "read-only"},
	} {
		w := v.request(c.method, c.target)
		require.Equal(t, c.status, w.Code, c.target)
		require.Contains(t, w.Body.String(), c.body)
		require.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
		require.Empty(t, w.Header().Get("Access-Control-Allow-Origin"))
	}
	require.Contains(t, v.request("GET", "/").Header().Get("Content-Security-Policy"), "default-src 'none'")
}

func TestCloseReleasesThoseWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newViewer(t, inspect.Config{Bus: eventbus.New()})
		v.view("bus", "")
		status := make(chan int)
		go func() { status <- v.get("bus", "waits out the rest").Code }()
		synctest.Wait()
		require.NoError(t, v.Close())
		require.Equal(t, http.StatusServiceUnavailable, <-status)
		require.Contains(t, v.get("bus", "").Body.String(), "closed")
	})
}

func TestViewersShareSurveys(t *testing.T) {
	surveys := func(t *testing.T, search func(viewer int) string) int {
		times := map[int64]bool{}
		synctest.Test(t, func(t *testing.T) {
			v := newViewer(t, inspect.Config{Bus: eventbus.New()})
			var mu sync.Mutex
			var viewers sync.WaitGroup
			for i := range 100 {
				viewers.Go(func() {
					time.Sleep(time.Duration(i) * 10 * time.Millisecond)
					for range 5 {
						got := v.view("bus", search(i))
						assert.WithinDuration(t, time.Now(), time.UnixMilli(got.Time), time.Second)
						mu.Lock()
						times[got.Time] = true
						mu.Unlock()
						time.Sleep(time.Second)
					}
				})
			}
			viewers.Wait()
		})
		return len(times)
	}
	require.LessOrEqual(t, surveys(t, func(int) string { return "" }), 6)
	require.LessOrEqual(t, surveys(t, func(i int) string { return fmt.Sprint(i) }), 60)
}

func TestEachOfManySearchesGetsItsOwnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		v := newViewer(t, inspect.Config{Bus: bus})
		var viewers sync.WaitGroup
		for i := range 100 {
			name := fmt.Sprintf("topic-%03d", i)
			must(eventbus.NewTopic[int](bus, name))
			viewers.Go(func() { assert.Equal(t, []row{{Name: name}}, v.view("bus", name).Topics.Rows) })
		}
		viewers.Wait()
	})
}

func TestNothingOfAnEventIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus, engine := eventbus.New(), stream.Memory()
		defer engine.Close()
		topic := must(eventbus.NewTopic[string](bus, "orders"))
		must(topic.Subscribe(refuse, eventbus.Named("bill")))
		must(topic.Subscribe(accept, eventbus.Buffered(1)))
		must(topic.Publish(t.Context(), "secret payload"))

		metadata := map[string]string{"secret": "secret"}
		rides := must(stream.Open(t.Context(), engine, "rides", stream.Config[string]{Metadata: metadata}))
		must(rides.AppendMessages(t.Context(), stream.Message[string]{Key: "secret", ID: "secret", Headers: metadata, Value: "secret"}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, must(rides.Group(ctx, "billing", stream.GroupConfig[string]{Attempts: 1, Metadata: metadata})).Consume(ctx, refuse))

		v := newViewer(t, inspect.Config{Bus: bus, Engine: engine})
		shown := v.get("bus", "").Body.String() + v.get("streams", "").Body.String()
		require.Contains(t, shown, `"failed":1`)
		require.Contains(t, shown, `"deadLetters":1`)
		require.NotContains(t, shown, "secret")
	})
}
