package outbox_test

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

type order struct{ N int }

func numbered(ns ...int) (ms []stream.Message[order]) {
	for _, n := range ns {
		ms = append(ms, stream.Message[order]{Value: order{n}})
	}
	return ms
}

func upTo(n int) (ns []int) {
	for i := range n {
		ns = append(ns, i)
	}
	return ns
}

// An orders is a handle to an outbox that polls often and keeps its log.
type orders[T any] struct {
	*outbox.Outbox[T]
	t   *testing.T
	d   *database
	log *logLines
}

func newOrders(t *testing.T, d *database) orders[order] {
	return openOutbox(t, d, "orders", stream.Config[order]{})
}

func openOutbox[T any](t *testing.T, d *database, name string, c stream.Config[T]) orders[T] {
	t.Helper()
	log := new(logLines)
	o, err := outbox.New(d.DB, d.dialect, name, c, outbox.WithPoll(5*time.Millisecond), outbox.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	require.NoError(t, err)
	return orders[T]{o, t, d, log}
}

func (o orders[T]) commit(ms ...stream.Message[T]) {
	o.t.Helper()
	o.d.inTx(o.t, func(tx *sql.Tx) error { return o.Add(o.t.Context(), tx, ms...) })
}

func (o orders[T]) stats() outbox.Stats {
	o.t.Helper()
	s, err := o.Stats(o.t.Context())
	require.NoError(o.t, err)
	return s
}

func (o orders[T]) awaitSent() {
	o.t.Helper()
	eventually(o.t, "nothing is pending", func() bool { return o.stats().Pending == 0 })
}

func (o orders[T]) toStream(e *stream.Engine) (stop func()) {
	return start(o.t, func(ctx context.Context) error { return o.ToStream(ctx, e) })
}

// toTopic relays to a new topic with these subscribers.
func (o orders[T]) toTopic(hs ...eventbus.Handler[T]) (stop func()) {
	topic := quietTopic[T](o.t)
	for _, h := range hs {
		_, err := topic.Subscribe(h)
		require.NoError(o.t, err)
	}
	return start(o.t, func(ctx context.Context) error { return o.ToTopic(ctx, topic) })
}

// start runs f until stop is called or the test ends. It must then return nil.
func start(t *testing.T, f func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, f(ctx)) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func quietTopic[T any](t *testing.T, opts ...eventbus.Option) *eventbus.Topic[T] {
	bus := eventbus.New(append(opts, eventbus.WithLogger(slog.New(slog.DiscardHandler)))...)
	t.Cleanup(func() { bus.Close() })
	return eventbus.MustTopic[T](bus, "orders")
}

func quietEngine(t *testing.T, opts ...stream.Option) *stream.Engine {
	e := stream.Memory(append(opts, stream.WithLogger(slog.New(slog.DiscardHandler)))...)
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func storedIn[T any](t *testing.T, e *stream.Engine, name string, c stream.Config[T]) (records []stream.Record[T]) {
	t.Helper()
	s, err := stream.Open(t.Context(), e, name, c)
	require.NoError(t, err)
	for r, err := range s.Read(t.Context(), stream.Oldest(), stream.UntilEnd()) {
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

func storedNumbers(t *testing.T, e *stream.Engine) (ns []int) {
	t.Helper()
	for _, r := range storedIn(t, e, "orders", stream.Config[order]{}) {
		ns = append(ns, r.Value.N)
	}
	return ns
}

// onEachRelay runs test with ToStream and with ToTopic. Relay starts one, and returns a function that
// waits until nothing is pending and lists all that has arrived.
func onEachRelay(t *testing.T, test func(t *testing.T, d *database, relay func(orders[order]) (arrived func() []int))) {
	t.Run("ToStream", func(t *testing.T) {
		onEachDatabase(t, func(t *testing.T, d *database) {
			test(t, d, func(o orders[order]) func() []int {
				e := quietEngine(t)
				o.toStream(e)
				return func() []int { o.awaitSent(); return storedNumbers(t, e) }
			})
		})
	})
	t.Run("ToTopic", func(t *testing.T) {
		onEachDatabase(t, func(t *testing.T, d *database) {
			test(t, d, func(o orders[order]) func() []int {
				var got collector
				o.toTopic(got.handle)
				return func() []int { o.awaitSent(); return got.numbers() }
			})
		})
	})
}

type collector struct {
	mu sync.Mutex
	ns []int
}

func (c *collector) handle(_ context.Context, o order) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ns = append(c.ns, o.N)
	return nil
}

func (c *collector) numbers() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.ns)
}

type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logLines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logLines) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), words)
}
