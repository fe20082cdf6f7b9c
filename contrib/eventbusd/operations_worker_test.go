package main_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An orderWorker is one member of a group of the stream "orders" for a whole test: it never joins
// again, so a repair that cost it its membership fails the test.
type orderWorker struct {
	t             *testing.T
	server        instance
	group, member string      // paths
	faulty        atomic.Bool // it fails the two bad orders

	mu      sync.Mutex
	handled []string
}

func startWorker(t *testing.T, server instance, group string, faulty bool) *orderWorker {
	w := &orderWorker{t: t, server: server, group: "/v1/streams/orders/groups/" + group}
	w.faulty.Store(faulty)
	server.expect(201, "PUT "+w.group, `{"backoff": "30m", "max_backoff": "1h", "session_timeout": "5m"}`, asOperator)
	joined := server.expect(201, "POST "+w.group+"/members", "", asOperator)
	w.member = w.group + "/members/" + decode[struct{ Member string }](t, joined.body).Member
	var running sync.WaitGroup
	running.Go(func() {
		var err error
		for err == nil {
			err = w.handleOne(t.Context())
		}
		assert.Error(t, t.Context().Err(), "%s stopped: %v", group, err)
	})
	t.Cleanup(running.Wait)
	return w
}

func (w *orderWorker) post(ctx context.Context, route, body string) (string, error) {
	a, err := w.server.try(ctx, "POST "+w.member+route, body, asOperator)
	if err == nil && a.status >= 300 {
		err = fmt.Errorf("%s: %s", route, a.body)
	}
	return a.body, err
}

func (w *orderWorker) handleOne(ctx context.Context) error {
	body, err := w.post(ctx, "/poll", `{"limit": 1}`)
	if err != nil {
		return err
	}
	var polled struct {
		Events []struct {
			Partition, Offset int
			Value             json.RawMessage
		}
	}
	if err := json.Unmarshal([]byte(body), &polled); err != nil || len(polled.Events) == 0 {
		return err
	}
	e := polled.Events[0]
	at, order := fmt.Sprintf(`"partition": %d, "offset": %d`, e.Partition, e.Offset), string(e.Value)
	switch {
	case w.faulty.Load() && strings.Contains(order, "forty"):
		_, err = w.post(ctx, "/fail", `{`+at+`, "cause": "the total is not a number", "permanent": true}`)
	case w.faulty.Load() && strings.Contains(order, "XXX"):
		_, err = w.post(ctx, "/fail", `{`+at+`, "cause": "no rate for XXX"}`)
	default:
		w.mu.Lock()
		w.handled = append(w.handled, order)
		w.mu.Unlock()
		_, err = w.post(ctx, "/commit", `{"positions": [{`+at+`}]}`)
	}
	return err
}

type groupState struct{ Lag, DeadLetters, Failures int }

// awaits waits until the worker has handled exactly these orders, and its group is in that state.
func (w *orderWorker) awaits(orders []string, want groupState) {
	w.t.Helper()
	require.EventuallyWithT(w.t, func(c *assert.CollectT) {
		a, err := w.server.try(w.t.Context(), "GET "+w.group, "", asOperator)
		require.NoError(c, err)
		var g struct {
			Lag         int
			DeadLetters int `json:"dead_letters"`
			Positions   []struct{ Failures int }
		}
		require.NoError(c, json.Unmarshal([]byte(a.body), &g))
		require.NotEmpty(c, g.Positions, a.body)
		assert.Equal(c, want, groupState{g.Lag, g.DeadLetters, g.Positions[0].Failures})
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.Equal(c, orders, slices.Clone(w.handled))
	}, patience, 20*time.Millisecond)
}
