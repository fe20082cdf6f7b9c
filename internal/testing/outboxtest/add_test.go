package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

func TestSchemaCanBeRunAgain(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		o := newOrders(t, d)
		assert.Zero(t, o.stats())
		before := time.Now().Truncate(time.Millisecond)
		o.commit(numbered(1, 2)...)
		d.exec(t, d.dialect.Schema())
		assert.Equal(t, 2, o.stats().Pending)
		assert.WithinRange(t, o.stats().Oldest, before, time.Now())
	})
}

func TestAMissingTableIsAnErrorThatSaysSo(t *testing.T) {
	for _, each := range dialects {
		t.Run(each.name, func(t *testing.T) {
			ctx, d := t.Context(), emptyDatabase(t, each.dialect)
			o := newOrders(t, d)
			_, stats := o.Stats(ctx)
			_, unpark := o.Unpark(ctx)
			add := d.transact(ctx, func(tx *sql.Tx) error { return o.Add(ctx, tx, numbered(1)...) })
			once := outbox.Once(d.DB, d.dialect, "billing", time.Hour, noEffect)(ctx, stream.Record[order]{})
			for _, err := range []error{stats, unpark, add, once, o.ToStream(ctx, quietEngine(t)), o.ToTopic(ctx, quietTopic[order](t))} {
				assert.ErrorContains(t, err, "Dialect.Schema")
				assert.ErrorContains(t, err, "eventbus_")
			}
		})
	}
}

func TestAddFixesTheKeyTheIDAndTheTime(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		writer := openOutbox(t, d, "orders", stream.Config[order]{
			Key: func(o order) string { return fmt.Sprint("key ", o.N) },
			ID:  func(o order) string { return map[int]string{1: "derived"}[o.N] },
		})
		given := stream.Message[order]{Key: "k", ID: "given", Time: time.Date(1, 2, 3, 4, 5, 6, 7, time.UTC), Headers: map[string]string{"a": "b"}}
		before := time.Now()
		writer.commit(append(numbered(1, 2, 2), given)...)
		after := time.Now()

		relay, e := newOrders(t, d), quietEngine(t)
		relay.toStream(e)
		relay.awaitSent()
		got := storedIn(t, e, "orders", stream.Config[order]{})
		require.Len(t, got, 4)
		assert.Equal(t, "key 1", got[0].Key)
		assert.Equal(t, "derived", got[0].ID)
		assert.Empty(t, got[0].Headers)
		assert.WithinRange(t, got[0].Time, before, after)
		assert.NotEqual(t, got[1].ID, got[2].ID)
		assert.Equal(t, given, got[3].Message)
	})
}

func TestAddStoresNoneOfABatchWithARefusedMessage(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *database) {
		o := openOutbox(t, d, "notes", stream.Config[*string]{Validate: func(s *string) error {
			if *s == "panic" {
				panic(*s)
			}
			return map[string]error{"bad": errors.New("bad")}[*s]
		}})
		fine, long := new("fine"), strings.Repeat("x", 1<<20)
		for want, refused := range map[error][]stream.Message[*string]{
			stream.ErrInvalid:  {{}, {Value: new("bad")}, {Value: new("panic")}, {Value: fine, Time: time.Now().AddDate(9000, 0, 0)}},
			stream.ErrTooLarge: {{Value: &long}, {Value: fine, Key: long}, {Value: fine, ID: long}, {Value: fine, Headers: map[string]string{"a": long}}},
		} {
			for _, m := range refused {
				d.inTx(t, func(tx *sql.Tx) error {
					err := o.Add(t.Context(), tx, stream.Message[*string]{Value: fine}, m)
					assert.ErrorIs(t, err, want)
					assert.ErrorContains(t, err, "message 1")
					return nil
				})
			}
		}
		o.commit()
		assert.Zero(t, o.stats())
	})
}

// verbatim stores a string's bytes. It reuses its buffer, as a codec may.
type verbatim struct{ buffer []byte }

func (c *verbatim) Marshal(s string) ([]byte, error) {
	c.buffer = append(c.buffer[:0], s...)
	return c.buffer, nil
}

func (*verbatim) Unmarshal(data []byte) (string, error) { return string(data), nil }

// A spyingTx is an adapter, such as a user of pgx writes, that also keeps the queries.
type spyingTx struct {
	tx      *sql.Tx
	queries []string
}

func (s *spyingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	s.queries = append(s.queries, query)
	_, err := s.tx.ExecContext(ctx, query, args...)
	return nil, err
}

func TestNamesAndPayloadsReachSQLOnlyAsParameters(t *testing.T) {
	const name = `marker'); DROP TABLE eventbus_outbox; -- "$1" ? %s \ é`
	const text = name + "\x00\xff&=+;\n"
	onEachDatabase(t, func(t *testing.T, d *database) {
		config := stream.Config[string]{Codec: new(verbatim)}
		o, e, when := openOutbox(t, d, name, config), quietEngine(t), time.Unix(1, 0).UTC()
		ms := []stream.Message[string]{
			{Key: text, ID: text, Time: when, Headers: map[string]string{text: text, "": ""}, Value: text},
			{ID: "short", Time: when, Value: "x"},
			{ID: "empty", Time: when},
		}
		var spy spyingTx
		d.inTx(t, func(tx *sql.Tx) error { spy.tx = tx; return o.Add(t.Context(), &spy, ms...) })
		require.Len(t, spy.queries, 1)
		assert.NotContains(t, spy.queries[0], "marker")

		stop := o.toTopic(func(context.Context, string) error { return stream.Permanent(errors.New(strings.Repeat(text, 99))) })
		o.awaitSent()
		stop()
		n, err := o.Unpark(t.Context())
		require.NoError(t, err)
		require.Equal(t, 3, n)

		o.toStream(e)
		o.awaitSent()
		got := storedIn(t, e, name, config)
		require.Len(t, got, 3)
		once := outbox.Once(d.DB, d.dialect, name, time.Hour, func(context.Context, *sql.Tx, stream.Record[string]) error { return nil })
		for i, r := range got {
			assert.Equal(t, ms[i], r.Message)
			assert.NoError(t, once(t.Context(), r))
		}
		assert.Equal(t, 3, d.count(t, `SELECT count(*) FROM eventbus_inbox WHERE name = $1`, name))
	})
}

func TestMisuseIsInvalid(t *testing.T) {
	ctx, d := t.Context(), newSQLite(t)
	o, e, none := newOrders(t, d), quietEngine(t), stream.Config[order]{}
	var unmade *outbox.Outbox[order]
	var noContext context.Context
	failure := func(_ any, err error) error { return err }
	once := func(db *sql.DB, name string, keep time.Duration, h func(context.Context, *sql.Tx, stream.Record[order]) error) error {
		return outbox.Once(db, d.dialect, name, keep, h)(ctx, stream.Record[order]{})
	}
	for what, err := range map[string]error{
		"no database":       failure(outbox.New(nil, d.dialect, "a", none)),
		"no dialect":        failure(outbox.New(d.DB, 0, "a", none)),
		"a blank name":      failure(outbox.New(d.DB, d.dialect, " ", none)),
		"a long name":       failure(outbox.New(d.DB, d.dialect, strings.Repeat("a", 256), none)),
		"a NUL in a name":   failure(outbox.New(d.DB, d.dialect, "a\x00", none)),
		"a binary name":     failure(outbox.New(d.DB, d.dialect, "\xff", none)),
		"no poll":           failure(outbox.New(d.DB, d.dialect, "a", none, nil, outbox.WithPoll(0))),
		"a bad config":      failure(outbox.New(d.DB, d.dialect, "a", stream.Config[order]{Partitions: -1})),
		"not JSON":          failure(outbox.New(d.DB, d.dialect, "a", stream.Config[chan int]{})),
		"a pool":            o.Add(ctx, d.DB, numbered(1)...),
		"a wrapped pool":    o.Add(ctx, d, numbered(1)...),
		"no transaction":    o.Add(ctx, nil, numbered(1)...),
		"a nil transaction": o.Add(ctx, (*sql.Tx)(nil), numbered(1)...),
		"no context":        o.ToStream(noContext, e),
		"no engine":         o.ToStream(ctx, nil),
		"no topic":          o.ToTopic(ctx, nil),
		"a nil outbox":      failure(unmade.Stats(ctx)),
		"a zero outbox":     failure(new(outbox.Outbox[order]).Unpark(ctx)),
		"Once, no database": once(nil, "a", time.Hour, noEffect),
		"Once, no name":     once(d.DB, "", time.Hour, noEffect),
		"Once, no keep":     once(d.DB, "a", 0, noEffect),
		"Once, no handler":  once(d.DB, "a", time.Hour, nil),
	} {
		assert.ErrorIs(t, err, stream.ErrInvalid, what)
	}
	assert.Zero(t, o.stats())
}
