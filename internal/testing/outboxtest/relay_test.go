package outbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

func TestCommittedEventsArriveInOrderAndLeaveTheTable(t *testing.T) {
	onEachRelay(t, func(t *testing.T, d *database, relay func(orders[order]) func() []int) {
		o, other, all := newOrders(t, d), openOutbox(t, d, "other", stream.Config[order]{}), upTo(70)
		o.commit(numbered(all[:40]...)...)
		other.commit(numbered(-1)...)
		abort := errors.New("abort")
		require.ErrorIs(t, d.transact(t.Context(), func(tx *sql.Tx) error {
			require.NoError(t, o.Add(t.Context(), tx, numbered(-2)...))
			return abort
		}), abort)
		o.commit(numbered(all[40:60]...)...)
		arrived := relay(o)
		for _, n := range all[60:] {
			o.commit(numbered(n)...)
		}
		assert.Equal(t, all, arrived())
		assert.Equal(t, 1, d.count(t, `SELECT count(*) FROM eventbus_outbox`), "only the other outbox's event")
	})
}

// On SQLite transactions that write cannot overlap.
func TestALateCommitIsNotSkippedAndALongTransactionHoldsUpNobody(t *testing.T) {
	d := newPostgres(t)
	o := newOrders(t, d)
	begin := func(n int) *sql.Tx {
		tx, err := d.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		require.NoError(t, o.Add(t.Context(), tx, numbered(n)...))
		return tx
	}
	long := begin(0)
	o.commit(numbered(1)...)
	between := begin(2)
	o.commit(numbered(3)...)

	var got collector
	o.toTopic(got.handle, func(_ context.Context, o order) error {
		if o.N == 1 { // 1 and 3 have been read, and are not yet deleted
			assert.NoError(t, between.Commit())
		}
		return nil
	})
	o.awaitSent()
	assert.ElementsMatch(t, []int{1, 2, 3}, got.numbers())
	require.NoError(t, long.Commit())
	o.awaitSent()
	assert.Equal(t, []int{0}, got.numbers()[3:])
}

func TestARelayWaitsOutALongSQLiteTransaction(t *testing.T) {
	d := newSQLite(t)
	file, _, _ := strings.Cut(d.source, "?")
	impatient := newOrders(t, connect(t, file)) // no busy timeout
	o := newOrders(t, d)
	o.commit(numbered(0)...)

	var got collector
	begun := make(chan *sql.Tx, 1)
	impatient.toTopic(got.handle, func(_ context.Context, v order) error {
		if v.N == 0 { // the relay is about to delete
			tx, err := d.BeginTx(t.Context(), nil)
			assert.NoError(t, err)
			begun <- tx
		}
		return nil
	})
	long := <-begun
	require.NoError(t, o.Add(t.Context(), long, numbered(1)...))
	eventually(t, "the relay reports the lock", func() bool { return impatient.log.count("deleting sent events") > 0 })
	require.NoError(t, long.Commit())
	o.awaitSent()
	assert.Equal(t, []int{0, 1}, got.numbers())
	assert.Equal(t, 1, impatient.log.count("no busy timeout"))
}

func TestOneConnectionServesTheWriterTheRelayAndTheSubscriber(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *database{
		"SQLite":           func(t *testing.T) *database { return connect(t, filepath.Join(t.TempDir(), "plain.db")) },
		"SQLite in memory": func(t *testing.T) *database { return connect(t, ":memory:") },
		"Postgres":         func(t *testing.T) *database { return newPostgres(t) },
	} {
		t.Run(name, func(t *testing.T) {
			d := open(t)
			d.SetMaxOpenConns(1)
			d.exec(t, d.dialect.Schema())
			d.exec(t, `CREATE TABLE shipped (n INTEGER)`)
			o := newOrders(t, d)
			o.toTopic(func(ctx context.Context, o order) error {
				_, err := d.ExecContext(ctx, `INSERT INTO shipped VALUES ($1)`, o.N)
				return err
			})
			for n := range 10 {
				o.commit(numbered(n)...)
			}
			o.awaitSent()
			assert.Equal(t, 10, d.count(t, `SELECT count(*) FROM shipped`))
			assert.Zero(t, o.log.count("level="))
		})
	}
}

func TestOneRelaySendsAndAnotherTakesOverWhenItStops(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		t.Parallel()
		o := newOrders(t, d)
		var first, second collector
		leases := func() int { return d.count(t, `SELECT coalesce(max(expires_at), 0) FROM eventbus_outbox_lease`) }
		patient, err := outbox.New(d.DB, d.dialect, "orders", stream.Config[order]{})
		require.NoError(t, err)
		proceed := make(chan struct{})
		stopFirst := orders[order]{Outbox: patient, t: t}.toTopic(first.handle, func(context.Context, order) error { <-proceed; return nil })
		o.commit(numbered(0)...)
		eventually(t, "the first relay is in its subscriber", func() bool { return len(first.numbers()) > 0 })

		stopSecond := o.toTopic(second.handle)
		expiry := leases()
		eventually(t, "the lease is renewed meanwhile", func() bool { return leases() != expiry })
		close(proceed)
		stopFirst()
		o.commit(numbered(1)...)
		o.awaitSent()
		stopSecond()
		assert.Equal(t, []int{0}, first.numbers())
		assert.Equal(t, []int{1}, second.numbers())
		assert.Zero(t, leases(), "the lease is released")
	})
}

func TestARelayRefusesToShareAnOutboxWithAnotherDestination(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		o, err := outbox.New(d.DB, d.dialect, "orders", stream.Config[order]{})
		require.NoError(t, err)
		var got collector
		stop := orders[order]{Outbox: o, t: t}.toTopic(got.handle)
		writer := newOrders(t, d)
		writer.commit(numbered(0)...)
		writer.awaitSent()

		engine := quietEngine(t)
		err = o.ToStream(t.Context(), engine)
		require.ErrorIs(t, err, stream.ErrInvalid)
		require.ErrorContains(t, err, `sends this outbox to the topic "orders", so a stream would get only some`)
		err = o.ToTopic(t.Context(), eventbus.MustTopic[order](eventbus.New(), "orders placed"))
		require.ErrorContains(t, err, `so the topic "orders placed" would get only some`)

		writer.commit(numbered(1)...)
		writer.awaitSent()
		stop()
		writer.toStream(engine)
		writer.commit(numbered(2)...)
		writer.awaitSent()
		assert.Equal(t, []int{0, 1}, got.numbers(), "the first relay carried on")
		assert.Equal(t, []int{2}, storedNumbers(t, engine), "once it has stopped, the destination may change")
	})
}

func TestAPoisonRowIsParkedAndTheRestFlow(t *testing.T) {
	onEachRelay(t, func(t *testing.T, d *database, relay func(orders[order]) func() []int) {
		var mended atomic.Bool
		o := openOutbox(t, d, "orders", stream.Config[order]{Validate: func(o order) error {
			if o.N < 0 && !mended.Load() {
				return errors.New("negative order")
			}
			return nil
		}})
		newOrders(t, d).commit(numbered(0, -1, 1)...)
		openOutbox(t, d, "orders", stream.Config[string]{}).commit(stream.Message[string]{Value: "not an order"})
		o.commit(stream.Message[order]{ID: "damaged"}, stream.Message[order]{Value: order{2}})
		d.exec(t, `UPDATE eventbus_outbox SET headers = '%' WHERE event_id = $1`, []byte("damaged"))

		arrived := relay(o)
		assert.Equal(t, []int{0, 1, 2}, arrived())
		assert.Equal(t, outbox.Stats{Parked: 3}, o.stats())
		for _, cause := range []string{"negative order", "decoding the value", "decoding the headers"} {
			assert.Equal(t, 1, d.count(t, `SELECT count(*) FROM eventbus_outbox WHERE cause LIKE $1`, "%"+cause+"%"), cause)
			eventually(t, "the cause is logged", func() bool { return o.log.count(cause) == 1 })
		}

		mended.Store(true)
		n, err := o.Unpark(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 3, n)
		assert.Equal(t, []int{0, 1, 2, -1}, arrived())
		assert.Equal(t, outbox.Stats{Parked: 2}, o.stats())
	})
}

func TestToStreamParksWhatTheStreamRefuses(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		e := quietEngine(t)
		o := openOutbox(t, d, "orders", stream.Config[order]{Router: func(key string, _ int) int { return len(key) }})
		ms := numbered(upTo(8)...)
		ms[2].ID, ms[5].Key = "large", "routed nowhere"
		o.commit(ms...)
		d.exec(t, `UPDATE eventbus_outbox SET event_key = $1 WHERE event_id = $2`, make([]byte, 2000), []byte("large"))
		o.toStream(e)
		o.awaitSent()
		assert.Equal(t, []int{0, 1, 3, 4, 6, 7}, storedNumbers(t, e))
		assert.Equal(t, 2, o.stats().Parked)
		assert.Equal(t, 1, d.count(t, `SELECT count(*) FROM eventbus_outbox WHERE cause LIKE '%too large%'`))
	})
}

func TestAnOldRelayDropsNoNewFieldAndARepeatIsStoredOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		newer := stream.Message[json.RawMessage]{ID: "a", Value: json.RawMessage(`{"N":1,"Added":9007199254740993}`)}
		openOutbox(t, d, "orders", stream.Config[json.RawMessage]{}).commit(newer, newer)
		old, e := newOrders(t, d), quietEngine(t)
		old.toStream(e)
		old.awaitSent()
		got := storedIn(t, e, "orders", stream.Config[json.RawMessage]{})
		require.Len(t, got, 1)
		assert.Equal(t, newer.Value, got[0].Value)
	})
}

func TestToStreamWaitsForRoomAndOutlastsItsStream(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		o, e := openOutbox(t, d, "orders", stream.Config[order]{MaxEvents: 3}), quietEngine(t)
		o.commit(numbered(upTo(5)...)...)
		o.toStream(e)
		eventually(t, "the relay is refused", func() bool { return o.log.count("full") > 0 })
		assert.Equal(t, []int{0, 1, 2}, storedNumbers(t, e))
		assert.Equal(t, 2, o.stats().Pending)

		require.NoError(t, e.Delete(t.Context(), "orders"))
		o.awaitSent()
		assert.Equal(t, []int{3, 4}, storedNumbers(t, e))
	})
}

func TestARelayEndsWhenNoAttemptCouldSucceed(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		ctx, o, e, bus := t.Context(), newOrders(t, d), quietEngine(t), eventbus.New()
		topic := eventbus.MustTopic[order](bus, "orders")
		o.commit(numbered(1)...)
		storedIn(t, e, "orders", stream.Config[order]{Partitions: 2})
		assert.ErrorIs(t, openOutbox(t, d, "orders", stream.Config[order]{Partitions: 3}).ToStream(ctx, e), stream.ErrConfigMismatch)
		require.NoError(t, e.Close())
		assert.ErrorIs(t, o.ToStream(ctx, e), stream.ErrClosed)
		bus.Close()
		assert.ErrorIs(t, o.ToTopic(ctx, topic), eventbus.ErrClosed)
		assert.Equal(t, 1, o.stats().Pending)
	})
}

func TestToTopicRetriesInOrderUnlessEveryFailureIsPermanent(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		o := newOrders(t, d)
		o.commit(numbered(0, 1, 2, 3)...)
		var got collector
		calls := map[int]int{}
		o.toTopic(got.handle, func(_ context.Context, o order) error {
			switch calls[o.N]++; {
			case o.N == 1 && calls[1] == 1:
				panic("once")
			case o.N == 1 && calls[1] == 2:
				return errors.Join(eventbus.ErrClosed, eventbus.ErrInvalid) // a subscriber's own troubles
			case o.N == 2 && calls[2] == 1:
				return errors.New("not yet")
			}
			return nil
		}, func(_ context.Context, o order) error {
			if o.N == 2 {
				return eventbus.Permanent(errors.New("never"))
			}
			return nil
		})
		o.awaitSent()
		assert.Equal(t, []int{0, 1, 1, 1, 2, 2, 3}, got.numbers())
		assert.Equal(t, 1, d.count(t, `SELECT count(*) FROM eventbus_outbox WHERE parked AND cause LIKE '%never'`))
	})
}

func TestToTopicRetriesADroppedDelivery(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		o, topic := newOrders(t, d), quietTopic[order](t)
		events, _, err := eventbus.Chan(t.Context(), topic, 1)
		require.NoError(t, err)
		o.commit(numbered(upTo(4)...)...)
		start(t, func(ctx context.Context) error { return o.ToTopic(ctx, topic) })
		eventually(t, "the queue refuses an event", func() bool { return o.log.count("queue full") > 0 })
		for n := range 4 {
			select {
			case got := <-events:
				assert.Equal(t, n, got.N)
			case <-time.After(patience):
				require.Fail(t, "an event was lost")
			}
		}
		assert.Equal(t, 1, o.log.count("would not survive a crash"))
	})
}

func TestABatchOfLargeEventsIsBoundedInBytes(t *testing.T) {
	d := newPostgres(t)
	config := stream.Config[string]{Codec: new(verbatim)}
	o := openOutbox(t, d, "orders", config)
	const events = 12
	for range events {
		o.commit(stream.Message[string]{Value: strings.Repeat("x", 900<<10)})
	}
	pending := make(chan int, events) // at each append
	o.toStream(quietEngine(t, stream.WithHooks(stream.Hooks{Append: func(context.Context, stream.Envelope) func(stream.Receipt, error) {
		pending <- o.stats().Pending
		return nil
	}})))
	o.awaitSent()
	require.Len(t, pending, events)
	for range events - 1 {
		<-pending
	}
	assert.Less(t, <-pending, events, "the first events were deleted before the last was sent")
}

func TestEventsWaitWhileATopicHasNoSubscriber(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		t.Parallel()
		o, topic := newOrders(t, d), quietTopic[order](t)
		awaitRefusal := func() {
			before := o.log.count("no subscriber")
			eventually(t, "the relay is refused", func() bool { return o.log.count("no subscriber") > before })
		}
		o.commit(numbered(0, 1, 2, 3)...)
		start(t, func(ctx context.Context) error { return o.ToTopic(ctx, topic) })
		awaitRefusal()
		assert.Equal(t, 4, o.stats().Pending)

		var got collector
		_, err := topic.Subscribe(got.handle, eventbus.Once())
		require.NoError(t, err)
		eventually(t, "the subscriber has come and gone", func() bool { return o.stats().Pending < 4 })
		awaitRefusal()
		assert.Equal(t, 3, o.stats().Pending)

		_, err = topic.Where(func(o order) bool { return o.N != 2 }).Subscribe(got.handle)
		require.NoError(t, err)
		o.awaitSent()
		assert.Equal(t, []int{0, 1, 3}, got.numbers(), "an event that is declined holds up nothing")
	})
}

func TestABacklogOfSeveralAppendsKeepsItsOrderAroundAPoisonRow(t *testing.T) {
	d, e, all := newPostgres(t), quietEngine(t), upTo(2100)
	o := newOrders(t, d)
	o.commit(numbered(all[:2050]...)...)
	openOutbox(t, d, "orders", stream.Config[string]{}).commit(stream.Message[string]{Value: "not an order"})
	o.commit(numbered(all[2050:]...)...)
	o.toStream(e)
	o.awaitSent()
	assert.Equal(t, all, storedNumbers(t, e))
	assert.Equal(t, outbox.Stats{Parked: 1}, o.stats())
}

// PostgreSQL may change to a generic plan once a statement has run five times. If that plan searched
// the list for each row, a batch would cost the square of its size.
func TestPostgresHashesTheListOfSentRowsEvenInAGenericPlan(t *testing.T) {
	d := newPostgres(t)
	d.SetMaxOpenConns(1) // a prepared statement belongs to its connection
	d.exec(t, `SET plan_cache_mode = force_generic_plan`)
	o := newOrders(t, d)
	o.toTopic(func(context.Context, order) error { return nil })
	o.commit(numbered(1, 2)...)
	o.awaitSent()

	var statement, plan string
	require.NoError(t, d.QueryRow(`SELECT quote_ident(name) FROM pg_prepared_statements
		WHERE statement LIKE 'DELETE FROM eventbus_outbox%'`).Scan(&statement))
	require.NoError(t, d.QueryRow(`EXPLAIN (FORMAT JSON) EXECUTE `+statement+`('orders', 1, 2, '{1,2}')`).Scan(&plan))
	assert.Contains(t, plan, "hashed SubPlan")
}
