package stream

import (
	"context"
	"fmt"
	"time"
)

// Flush waits until the group has committed every event that was appended
// before the call, or retention has removed it. An event that was filtered out
// or became a dead letter is committed too.
//
// Flush does none of the work. It waits for members, in any process, for as long
// as ctx allows, so a handler of this group that calls it waits for itself.
func (g *Group[T]) Flush(ctx context.Context) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "flush")
	if err := checkContext(ctx); err != nil {
		return err
	}
	ends, err := g.store.resolve(ctx, Newest(), g.store.allPartitions())
	if err != nil {
		return err
	}
	if err := g.finishStoredMove(ctx); err != nil {
		return err
	}
	// One pass over all partitions at once leaves few to wait for in turn.
	done := make([]bool, len(ends))
	err = g.store.engine.each(len(ends), func(p int) (err error) {
		done[p], _, err = g.hasPassed(ctx, p, ends[p].Offset)
		return err
	})
	for p := 0; p < len(ends) && err == nil; p++ {
		if !done[p] {
			err = g.store.retry(ctx, func() error { return g.awaitPassing(ctx, p, ends[p].Offset) })
			if err != nil && ctx.Err() != nil {
				// The driver's error would blame the store for the wait.
				return fmt.Errorf("partition %d still has events to commit: %w", p, ctx.Err())
			}
		}
	}
	return err
}

// hasPassed reports whether the events below end are committed or removed, and
// returns the revision of the partition's cursor.
func (g *group) hasPassed(ctx context.Context, p int, end uint64) (bool, uint64, error) {
	c, revision, err := load[cursor](ctx, g.store.table, g.id.cursorKey(p))
	switch {
	case err != nil:
		return false, 0, err
	case revision == 0:
		return false, 0, g.errNoCursor(ctx, p)
	case c.Next >= end:
		return true, revision, nil
	}
	b, err := g.store.partitions[p].Bounds(ctx)
	return err == nil && b.First >= end, revision, err
}

func (g *group) awaitPassing(ctx context.Context, p int, end uint64) error {
	// The removal of events changes no key, so it has to be looked for.
	for patience := 10 * time.Millisecond; ctx.Err() == nil; patience = min(2*patience, time.Second) {
		done, revision, err := g.hasPassed(ctx, p, end)
		if done || err != nil {
			return err
		}
		if err := awaitKey(ctx, g.store.table, g.id.cursorKey(p), revision, patience); err != nil {
			return err
		}
	}
	return ctx.Err()
}
