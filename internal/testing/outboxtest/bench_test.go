package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

const benchBatch = 1_000

// BenchmarkRelay takes turns at relaying a backlog and at appending as many
// events directly, in batches of 1,000. Both have keys and IDs.
func BenchmarkRelay(b *testing.B) {
	engines := []struct {
		name string
		open func(*testing.B) *stream.Engine
	}{
		{"embedded", func(b *testing.B) *stream.Engine {
			e, err := embedded.Open(b.TempDir())
			require.NoError(b, err)
			b.Cleanup(func() { _ = e.Close() })
			return e
		}},
		{"nats", func(b *testing.B) *stream.Engine { return startEngineServer(b).engine(b) }},
	}
	for _, db := range dialects {
		for _, engine := range engines {
			b.Run(db.name+"/"+engine.name, func(b *testing.B) {
				const events = 30_000
				q := newBacklog(b, db.dialect, engine.open(b))
				var direct, relayed time.Duration
				for b.Loop() {
					direct += q.appendDirectly(events)
					q.fill(events)
					took, _ := q.relay(events, events)
					relayed += took
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(b.N*events)/direct.Seconds(), "direct/s")
				b.ReportMetric(float64(b.N*events)/relayed.Seconds(), "relayed/s")
				b.ReportMetric(direct.Seconds()/relayed.Seconds(), "relayed/direct")
			})
		}
	}
}

// BenchmarkBacklog compares the time for each event in a backlog of 1,000,000, at its
// start and over the whole, with that in backlogs of 20,000. The engine is in
// memory, so that it hides nothing of the database's cost.
func BenchmarkBacklog(b *testing.B) {
	const small, rounds, large = 20_000, 5, 1_000_000
	for _, db := range dialects {
		b.Run(db.name, func(b *testing.B) {
			engine := stream.Memory()
			b.Cleanup(func() { _ = engine.Close() })
			q := newBacklog(b, db.dialect, engine)
			var few, start, whole time.Duration
			for b.Loop() {
				for range rounds {
					q.fill(small)
					took, _ := q.relay(small, small)
					few += took
				}
				q.fill(large)
				took, first := q.relay(large, rounds*small)
				whole, start = whole+took, start+first
			}
			each := func(d time.Duration, events int) float64 { return float64(d) / float64(b.N*events) }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(each(few, rounds*small), "small-ns/event")
			b.ReportMetric(each(start, rounds*small)/each(few, rounds*small), "start/small")
			b.ReportMetric(each(whole, large)/each(few, rounds*small), "whole/small")
		})
	}
}

// A backlog is an outbox with the stream that it is relayed to.
type backlog struct {
	b      *testing.B
	d      *database
	engine *stream.Engine
	outbox *outbox.Outbox[payment]
	stream *stream.Stream[payment]
}

func newBacklog(b *testing.B, dialect outbox.Dialect, e *stream.Engine) *backlog {
	config := stream.Config[payment]{Partitions: 4, Key: paymentsConfig.Key, OnFull: stream.DropOldest}
	q := &backlog{b: b, d: newDatabase(b, dialect), engine: e}
	var err error
	q.outbox, err = outbox.New(q.d.DB, dialect, "payments", config)
	require.NoError(b, err)
	q.stream, err = stream.Open(b.Context(), e, "payments", config)
	require.NoError(b, err)
	return q
}

func benchMessages(n int) []stream.Message[payment] {
	ms := make([]stream.Message[payment], n)
	for i := range ms {
		ms[i] = stream.Message[payment]{ID: rand.Text(), Value: payment{fmt.Sprint("account-", i%100), i, rand.Text()}}
	}
	return ms
}

func (q *backlog) appendDirectly(n int) time.Duration {
	ms := benchMessages(n)
	start := time.Now()
	for batch := range slices.Chunk(ms, benchBatch) {
		_, err := q.stream.AppendMessages(q.b.Context(), batch...)
		require.NoError(q.b, err)
	}
	return time.Since(start)
}

func (q *backlog) fill(n int) {
	q.d.inTx(q.b, func(tx *sql.Tx) (err error) {
		for added := 0; added < n && err == nil; added += benchBatch {
			err = q.outbox.Add(q.b.Context(), tx, benchMessages(benchBatch)...)
		}
		return err
	})
}

// relay times a relay until the outbox's n rows are gone, and until the first
// of them are stored. It asks the database nothing until all are stored.
func (q *backlog) relay(n, first int) (whole, start time.Duration) {
	before, began := q.stored(), time.Now()
	awaitStored := func(target int) {
		for {
			left := target - (q.stored() - before)
			if left <= 0 {
				return
			}
			require.Less(q.b, time.Since(began), 5*patience)
			// Asking slows the engine, so first wait as long as 200,000 events a second would take.
			time.Sleep(max(time.Duration(left)*5*time.Microsecond, 5*time.Millisecond))
		}
	}
	stop := background(q.b, func(ctx context.Context) error { return q.outbox.ToStream(ctx, q.engine) })
	defer stop()
	awaitStored(first)
	start = time.Since(began)
	awaitStored(n)
	eventually(q.b, "the rows are deleted", func() bool {
		stats, err := q.outbox.Stats(q.b.Context())
		require.NoError(q.b, err)
		return stats.Pending == 0
	})
	whole = time.Since(began)
	require.Equal(q.b, n, q.stored()-before)
	return whole, start
}

func (q *backlog) stored() (n int) {
	stats, err := q.engine.Stats(q.b.Context(), "payments")
	require.NoError(q.b, err)
	for _, bounds := range stats.Bounds {
		n += int(bounds.Next)
	}
	return n
}
