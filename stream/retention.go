package stream

import (
	"context"
	"fmt"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A refusal is an append that a partition has had no room for.
type refusal struct {
	partition int
	entries   int // how many are still to be stored
	// roomAt is the partition's first offset when it last seemed to have room after all, or driver.NoEnd.
	roomAt uint64
}

// makeRoom returns nil when the refused append is worth trying again.
func (s *store) makeRoom(ctx context.Context, r *refusal) error {
	p := r.partition
	var committed blocker
	for {
		settings, bl, err := s.trimForRoom(ctx, r)
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("%w: partition %d: %w", ErrFull, p, err)
		case err != nil || bl == nil:
			return err
		case settings.OnFull != driver.Block:
			if *bl == committed || !s.commitEarly(ctx, bl) {
				return bl.err(p)
			}
			committed = *bl
			continue
		}

		// Neither expiry nor new settings change the key that is watched.
		patience := time.Second
		if settings.MaxAge > 0 {
			patience = min(patience, max(settings.MaxAge/8, time.Millisecond))
		}
		err = awaitKey(ctx, s.table, bl.key, bl.revision, patience)
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), bl.err(p))
		}
		if err != nil {
			return err
		}
	}
}

// commitEarly commits what a member in this engine has handled of the blocker's
// partition, and reports whether there was anything. Commits are batched, and
// an append should not be refused for the sake of events that are done with.
func (s *store) commitEarly(ctx context.Context, bl *blocker) bool {
	pc := s.engine.claim(bl.key)
	return pc != nil && pc.cursor().Next > bl.handled && pc.saveOrAbort(ctx) == nil
}

// trimForRoom frees up to a sixteenth of a full partition: enough to spread
// the cost over many appends, and little enough to leave history for replay.
// Appenders take turns, so that one trim serves all who found it full.
func (s *store) trimForRoom(ctx context.Context, r *refusal) (settings driver.Settings, bl *blocker, err error) {
	log := s.partitions[r.partition]
	if err := log.trimming.enter(ctx); err != nil {
		return settings, nil, err
	}
	defer log.trimming.exit()
	if settings, err = s.stored.Settings(ctx); err != nil {
		return settings, nil, err
	}
	b, err := log.Bounds(ctx)
	if err != nil || settings.OnFull == driver.DropOldest {
		return settings, nil, err
	}
	// With fewer than MaxEvents, another appender has probably made room. But if the partition refuses again
	// with nothing trimmed in between, it has met a limit of the store's own, such as one on bytes.
	held := b.Next - b.First
	if held < uint64(settings.MaxEvents) && r.roomAt != b.First {
		r.roomAt = b.First
		return settings, nil, nil
	}
	bl, err = s.trim(ctx, r.partition, b.First+1, min(b.Next, b.First+max(uint64(r.entries), held/16)))
	return settings, bl, err
}
