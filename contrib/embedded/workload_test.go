package embedded_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

// The fault tests share one workload, and one audit of what became of it.

// A step is the Nth event of a key. It has no ID, so only the engine's own care
// keeps a retry from storing it twice.
type step struct {
	Key string
	N   int
}

const workPartitions = 6

func openWork(ctx context.Context, e *stream.Engine) (*stream.Stream[step], error) {
	return stream.Open(ctx, e, "work", stream.Config[step]{
		Partitions: workPartitions, MaxEvents: 100_000_000, Key: func(s step) string { return s.Key },
	})
}

// A sighting is a step that was acknowledged or handled.
type sighting struct {
	step
	stream.Position
	at int64
}

func sight(s step, p stream.Position) sighting { return sighting{s, p, time.Now().UnixNano()} }

func (s sighting) print(what string) { fmt.Println(what, s.Key, s.N, s.Partition, s.Offset, s.at) }

func sightings(t testing.TB, what string, children ...*proctest.Process) (all []sighting) {
	for _, child := range children {
		for _, line := range child.Lines(what + " ") {
			var s sighting
			must(fmt.Sscan(line, &s.Key, &s.N, &s.Partition, &s.Offset, &s.at))(t)
			all = append(all, s)
		}
	}
	return all
}

// writeSteps appends the steps of one key, size at a time, for as long as acked returns true.
func writeSteps(ctx context.Context, s *stream.Stream[step], key string, size int, acked func([]sighting) bool) error {
	for n := 0; ; n += size {
		messages := make([]stream.Message[step], size)
		for i := range messages {
			messages[i].Value = step{key, n + i}
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		receipts, err := s.AppendMessages(ctx, messages...)
		cancel()
		var acks []sighting
		for i, r := range receipts {
			acks = append(acks, sight(messages[i].Value, r.Position))
		}
		if more := acked(acks); err != nil || !more {
			return err
		}
	}
}

func printHandled(group string) func(context.Context, stream.Record[step]) error {
	return func(_ context.Context, r stream.Record[step]) error {
		sight(r.Value, r.Position).print(group)
		return nil
	}
}

// auditLog checks that the stream has no holes, holds each key's steps once and
// in order, and holds every acknowledged step where its receipt said.
func auditLog(t testing.TB, s *stream.Stream[step], acked []sighting) map[stream.Position]step {
	t.Helper()
	stored, nextOffset, nextStep := map[stream.Position]step{}, map[int]uint64{}, map[string]int{}
	for r, err := range s.Read(t.Context(), stream.Oldest(), stream.UntilEnd()) {
		require.NoError(t, err)
		if r.Offset != nextOffset[r.Partition] || r.Value.N != nextStep[r.Value.Key] {
			t.Fatalf("found %v at %v, but expected step %d at offset %d", r.Value, r.Position, nextStep[r.Value.Key], nextOffset[r.Partition])
		}
		stored[r.Position] = r.Value
		nextOffset[r.Partition]++
		nextStep[r.Value.Key]++
	}
	require.NotEmpty(t, acked)
	for _, a := range acked {
		if stored[a.Position] != a.step {
			t.Fatalf("%v was acknowledged at %v, which holds %v", a.step, a.Position, stored[a.Position])
		}
	}
	return stored
}

// auditGroup checks that a group handled everything stored, and nothing for the
// first time before all that precedes it in its partition.
func auditGroup(t testing.TB, stored map[stream.Position]step, handled []sighting) {
	t.Helper()
	slices.SortStableFunc(handled, func(a, b sighting) int { return cmp.Compare(a.at, b.at) })
	unseen, next := maps.Clone(stored), map[int]uint64{}
	for _, h := range handled {
		if stored[h.Position] != h.step || h.Offset > next[h.Partition] {
			t.Fatalf("handled %v at %v, which holds %v, when offset %d was due", h.step, h.Position, stored[h.Position], next[h.Partition])
		}
		next[h.Partition] = max(next[h.Partition], h.Offset+1)
		delete(unseen, h.Position)
	}
	require.Zero(t, len(unseen), "events that were never handled")
	t.Logf("%d events, %d repeats", len(stored), len(handled)-len(stored))
}

func groupStats(t testing.TB, s *stream.Stream[step], name string) stream.GroupStats {
	groups := must(s.Stats(patient(t)))(t).Groups
	return groups[slices.IndexFunc(groups, func(g stream.GroupStats) bool { return g.Name == name })]
}
