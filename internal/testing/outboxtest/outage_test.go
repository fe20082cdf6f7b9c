package outbox_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

// The database goes away at the worst moment: an event is in the stream, and its row is not yet deleted.
func TestRelaysAndConsumersOutlastTheDatabase(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		away, back := postgres.stop, func() { require.NoError(t, postgres.start()) }
		if d.dialect == outbox.SQLite {
			d, away, back = lockable(t, d)
		}
		var complaints logCounter
		b := newBank(t, d, outbox.WithLogger(slog.New(&complaints)))
		b.payMany(t, 15)

		sent, gone := make(chan struct{}), make(chan struct{})
		first := sync.OnceFunc(func() {
			close(sent)
			select {
			case <-gone:
			case <-t.Context().Done():
			}
		})
		engine := stream.Memory(stream.WithLogger(slog.New(slog.DiscardHandler)), stream.WithHooks(stream.Hooks{
			Append: func(context.Context, stream.Envelope) func(stream.Receipt, error) {
				return func(stream.Receipt, error) { first() }
			},
		}))
		t.Cleanup(func() { _ = engine.Close() })
		b.startRelays(t, engine)

		<-sent
		func() {
			away()
			defer back()
			before := complaints.Load()
			close(gone)
			failures := b.startConsumer(t, engine)
			eventually(t, "a relay complains and an effect fails", func() bool { return complaints.Load() > before && failures.Load() > 0 })
		}()

		b.awaitRelayed(t)
		b.payMany(t, 15)
		b.audit(t, engine)
	})
}

// lockable returns d with little patience for SQLite's lock, and functions by
// which another program takes that lock and gives it back.
func lockable(t *testing.T, d *database) (impatient *database, lock, unlock func()) {
	other, err := d.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = other.Close() })
	run := func(statement string) func() {
		return func() {
			_, err := other.ExecContext(t.Context(), statement)
			require.NoError(t, err)
		}
	}
	impatient = connect(t, strings.Replace(d.source, "busy_timeout(60000)", "busy_timeout(50)", 1))
	impatient.SetMaxOpenConns(1) // so that it never waits for itself
	return impatient, run("BEGIN EXCLUSIVE"), run("ROLLBACK")
}

func TestRelaysAndConsumersOutlastTheEngine(t *testing.T) {
	t.Parallel()
	onBothDatabasesAtOnce(t, func(t *testing.T, d *database) {
		b, server := newBank(t, d), startEngineServer(t)
		engine := server.engine(t)
		b.startRelays(t, engine)
		b.startConsumer(t, engine)
		b.payMany(t, 15)
		eventually(t, "a payment is booked", func() bool { return d.count(t, "SELECT count(*) FROM bookings") > 0 })

		server.Kill()
		b.payMany(t, 15)
		stats, err := b.outbox.Stats(t.Context())
		require.NoError(t, err)
		require.GreaterOrEqual(t, stats.Pending, 15, "the service goes on, and its events wait")

		server.start(t)
		b.payMany(t, 15)
		b.audit(t, engine)
	})
}

// The backlog is many times what the stream holds, so most appends are refused in part.
func TestAFullStreamDelaysEventsButKeepsTheirOrder(t *testing.T) {
	t.Parallel()
	onBothDatabasesAtOnce(t, func(t *testing.T, d *database) {
		b, engine := newBank(t, d), startEngineServer(t).engine(t)
		small := paymentsConfig
		small.MaxEvents = 5
		_, err := stream.Open(t.Context(), engine, "payments", small)
		require.NoError(t, err)
		b.payMany(t, 60)

		b.startConsumer(t, engine)
		b.startRelays(t, engine)
		b.awaitBooked(t, engine)
		require.Equal(t, b.byAccount(t, "payments"), b.byAccount(t, "bookings"))
	})
}

func (b *bank) payMany(t testing.TB, n int) {
	t.Helper()
	for i := range n {
		require.NoError(t, b.pay(t.Context(), i, func() error { return nil }))
	}
}

func (b *bank) startRelays(t testing.TB, e *stream.Engine) {
	for range 2 {
		background(t, func(ctx context.Context) error { return b.outbox.ToStream(ctx, e) })
	}
}

// startConsumer returns a count of the handler's failures.
func (b *bank) startConsumer(t testing.TB, e *stream.Engine) *atomic.Int64 {
	t.Helper()
	group, err := bookkeepers(t.Context(), e)
	require.NoError(t, err)
	var failures atomic.Int64
	book := b.bookOnce(func() {})
	background(t, func(ctx context.Context) error {
		return group.Consume(ctx, func(ctx context.Context, r stream.Record[payment]) error {
			err := book(ctx, r)
			if err != nil {
				failures.Add(1)
			}
			return err
		})
	})
	return &failures
}

// background runs f until stop is called or the test ends. It must not return before.
func background(t testing.TB, f func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := f(ctx)
		assert.Error(t, ctx.Err(), "gave up with %v", err)
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// A logCounter is a log handler that counts warnings and errors.
type logCounter struct{ atomic.Int64 }

func (c *logCounter) Enabled(_ context.Context, l slog.Level) bool { return l >= slog.LevelWarn }
func (c *logCounter) Handle(context.Context, slog.Record) error    { c.Add(1); return nil }
func (c *logCounter) WithAttrs([]slog.Attr) slog.Handler           { return c }
func (c *logCounter) WithGroup(string) slog.Handler                { return c }
