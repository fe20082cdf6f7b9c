package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

func noEffect(context.Context, *sql.Tx, stream.Record[order]) error { return nil }

func invoice(ctx context.Context, tx *sql.Tx, r stream.Record[order]) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES ($1)`, r.Value.N)
	return err
}

// newInvoices makes the table of invoice, and returns a function that counts its rows.
func newInvoices(t *testing.T, d *database) (count func() int) {
	d.exec(t, `CREATE TABLE invoices (n INTEGER)`)
	return func() int { return d.count(t, `SELECT count(*) FROM invoices`) }
}

func recordAt(id string, partition int, offset uint64, second int64) stream.Record[order] {
	return stream.Record[order]{
		Message:  stream.Message[order]{ID: id, Time: time.Unix(second, 0)},
		Position: stream.Position{Partition: partition, Offset: offset},
	}
}

func TestOnceKnowsAnEventByItsIDOrElseItsPlaceAndTime(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		invoices := newInvoices(t, d)
		for i, step := range []struct {
			name   string
			record stream.Record[order]
			want   int
		}{
			{"billing", recordAt("a", 0, 0, 1), 1},
			{"billing", recordAt("a", 1, 7, 2), 1},
			{"billing", recordAt("b", 0, 0, 1), 2},
			{"rebuilt", recordAt("a", 0, 0, 1), 3},
			{"billing", recordAt("", 0, 0, 1), 4},
			{"billing", recordAt("", 0, 0, 1), 4},
			{"billing", recordAt("", 1, 0, 1), 5},
			{"billing", recordAt("", 0, 1, 1), 6},
			{"billing", recordAt("", 0, 0, 2), 7}, // as in a stream that was deleted and made again
		} {
			require.NoError(t, outbox.Once(d.DB, d.dialect, step.name, time.Hour, invoice)(t.Context(), step.record))
			assert.Equal(t, step.want, invoices(), "step %d", i)
		}
	})
}

func TestOnceForgetsAFailedAttemptAndSurvivesConcurrentRepeats(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		ctx, invoices, r := t.Context(), newInvoices(t, d), recordAt("a", 0, 0, 0)
		handle := func(after func() error) error {
			return outbox.Once(d.DB, d.dialect, "billing", time.Hour, func(ctx context.Context, tx *sql.Tx, r stream.Record[order]) error {
				return errors.Join(invoice(ctx, tx, r), after())
			})(ctx, r)
		}
		declined := errors.New("declined")
		assert.ErrorIs(t, handle(func() error { return declined }), declined)
		assert.Panics(t, func() { _ = handle(func() error { panic("bug") }) })
		assert.Zero(t, invoices())

		var repeats sync.WaitGroup
		for range 4 {
			repeats.Go(func() { assert.NoError(t, handle(func() error { return nil })) })
		}
		repeats.Wait()
		assert.Equal(t, 1, invoices())
	})
}

func TestOnceMakesNoDeadLetterOfTheDatabasesFault(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		ctx, invoices := t.Context(), newInvoices(t, d)
		d.exec(t, `DROP TABLE eventbus_inbox`)
		s, err := stream.Open(ctx, quietEngine(t), "orders", stream.Config[order]{})
		require.NoError(t, err)
		_, err = s.Append(ctx, order{})
		require.NoError(t, err)
		g, err := s.Group(ctx, "billing", stream.GroupConfig[order]{Attempts: 1, Backoff: time.Millisecond})
		require.NoError(t, err)

		var calls atomic.Int32
		bill := outbox.Once(d.DB, d.dialect, "billing", time.Hour, invoice)
		start(t, func(ctx context.Context) error {
			return g.Consume(ctx, func(ctx context.Context, r stream.Record[order]) error { calls.Add(1); return bill(ctx, r) })
		})
		eventually(t, "the event has outlasted its attempts", func() bool { return calls.Load() > 2 })
		d.exec(t, d.dialect.Schema())
		require.NoError(t, g.Flush(ctx))
		assert.Equal(t, 1, invoices())
	})
}

func TestTheInboxStaysBounded(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		const old, fresh = 600, 130
		rows := func(name string) int { return d.count(t, `SELECT count(*) FROM eventbus_inbox WHERE name = $1`, name) }
		require.NoError(t, outbox.Once(d.DB, d.dialect, "other", time.Hour, noEffect)(t.Context(), recordAt("a", 0, 0, 0)))
		d.exec(t, `UPDATE eventbus_inbox SET handled_at = handled_at - 61 * 60000`)
		d.exec(t, `WITH RECURSIVE i(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM i WHERE n < $1)
			INSERT INTO eventbus_inbox SELECT 'billing', CAST(CAST(n AS TEXT) AS bytea), handled_at FROM i, eventbus_inbox`, old)

		bill := outbox.Once(d.DB, d.dialect, "billing", time.Hour, noEffect)
		for i := range fresh {
			require.NoError(t, bill(t.Context(), recordAt(fmt.Sprint(i), 0, 0, 0)))
			if i == 0 {
				assert.Greater(t, rows("billing"), old/2, "one call prunes only a few")
			}
		}
		assert.Equal(t, fresh, rows("billing"))
		assert.Equal(t, 1, rows("other"), "each name has its own keep")
	})
}
