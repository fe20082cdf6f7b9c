package stream

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
)

// Requeue marks the dead letters at the given positions for one more attempt by
// the group's members, and returns how many there are. With no positions it marks
// nothing. It does not wait for the attempts, and no other group sees them.
//
// A partition's holder first settles what it has in hand, as for a hand-over. Then
// it takes the marked letters in offset order, ahead of the events that wait. Each
// is delivered by itself, with its old position: nothing else of the partition is
// out until exactly that position is committed or failed.
//
// A letter stays listed until it succeeds, or the group's filter rejects it. A
// failure updates its Cause and Attempt, and takes the mark off, as do three deaths
// of its members. [RetryAfter] uses no attempt, and holds up the partition.
//
// Requeue may be repeated after an error: a marked letter stays marked once.
func (g *Group[T]) Requeue(ctx context.Context, ps ...Position) (_ int, err error) {
	if g.unmade() {
		return 0, errNoGroup
	}
	defer g.annotate(&err, "requeue")
	listed, err := g.listLetters(ctx)
	if err != nil {
		return 0, err
	}
	chosen := among(listed, ps)
	var marked atomic.Int64
	err = g.store.engine.each(len(chosen), func(i int) error {
		l, err := g.updateLetter(ctx, chosen[i], func(l *storedLetter) { l.Requeued = true })
		if l.revision != 0 {
			marked.Add(1)
		}
		return err
	})
	if err == nil && len(chosen) > 0 {
		err = g.announceRequeued(ctx, offsetsByPartition(chosen), offsetsByPartition(listed))
	}
	if err != nil {
		return 0, err
	}
	return int(marked.Load()), nil
}

// A requeueIndex tells a partition's next claim which letters to look at. Their own marks are what counts.
type requeueIndex struct {
	// Token is new with each Requeue, so a claim that deletes the index by its revision misses none.
	Token   string   `json:"token"`
	Offsets []uint64 `json:"offsets"` // sorted
}

// announceRequeued adds marked letters to their partitions' indexes, and has the holders start new claims.
func (g *group) announceRequeued(ctx context.Context, marked, listed map[int][]uint64) error {
	partitions, token := slices.Sorted(maps.Keys(marked)), newToken()
	if err := firstError(g.store.checkPartition(partitions[0]), g.store.checkPartition(partitions[len(partitions)-1])); err != nil {
		return err
	}
	err := g.store.engine.each(len(partitions), func(i int) error {
		p := partitions[i]
		_, _, err := update(ctx, g.store.table, g.id.requeuedKey(p), func(index *requeueIndex, _ bool) error {
			offsets := slices.Concat(index.Offsets, marked[p])
			slices.Sort(offsets)
			if offsets = slices.Compact(offsets); len(offsets) > maxDeadLetters {
				// Letters have been requeued and removed with no member to tidy up.
				offsets = slices.DeleteFunc(offsets, func(offset uint64) bool {
					_, found := slices.BinarySearch(listed[p], offset)
					return !found
				})
			}
			*index = requeueIndex{token, offsets}
			return nil
		})
		return err
	})
	if err != nil {
		return err
	}
	_, _, err = g.change(ctx, func(r *roster) error {
		for _, p := range partitions {
			r.reassign(p)
		}
		return nil
	})
	return err
}

// offsetsByPartition returns each partition's offsets, sorted.
func offsetsByPartition(positions []Position) map[int][]uint64 {
	offsets := map[int][]uint64{}
	for _, p := range positions {
		offsets[p.Partition] = append(offsets[p.Partition], p.Offset)
	}
	for _, own := range offsets {
		slices.Sort(own)
	}
	return offsets
}
