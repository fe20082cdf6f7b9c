package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/eventbus/eventbus/internal/driver"
)

// Move makes each position the next that the group handles in its partition,
// forwards or back, and clears that partition's failures. [Stream.Positions] gives
// the positions of a [Start]. Dead letters stay, and so does a pause.
//
// Members keep running. Move takes the named partitions from them as [Group.Pause]
// does, so it can last a session timeout, and then gives them back. With no
// positions it does nothing.
//
// An offset past the end of its partition is [ErrInvalid]. If one has been removed,
// the gap counts in Lost. Move is not atomic: repeat it after an error.
func (g *Group[T]) Move(ctx context.Context, to ...Position) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "move")
	if err := checkContext(ctx); err != nil {
		return err
	}
	if len(to) == 0 {
		return g.checkExists(ctx)
	}
	origins, err := g.resolve(ctx, From(to...))
	if err != nil {
		return err
	}
	var partitions []int
	for p, o := range origins {
		if o.Named {
			partitions = append(partitions, p)
		}
	}
	return g.holding(ctx, partitions, func(ctx context.Context, h hold) error {
		return g.store.engine.each(len(partitions), func(i int) error {
			p := partitions[i]
			c, err := h.updateCursor(ctx, p, func(c *cursor, _ bool) error {
				*c = cursor{Epoch: c.Epoch, Next: origins[p].Offset, Lost: c.Lost, Unreported: c.Unreported}
				return nil
			})
			if err == nil {
				_, err = g.store.anchor(ctx, p, anchor{g.id, text(g.name), c.Epoch})
			}
			return err
		})
	})
}

// Skip makes a dead letter of the event at p and moves the group past it, if that
// is the first event of its partition that the group has not handled. Otherwise it
// reports false, so it is safe to repeat, and never takes an event that was not named.
//
// It takes the partition from its member as [Group.Move] does. If the group has no
// room for a dead letter, it returns [ErrFull].
func (g *Group[T]) Skip(ctx context.Context, p Position) (skipped bool, err error) {
	if g.unmade() {
		return false, errNoGroup
	}
	defer g.annotate(&err, "skip")
	if err := firstError(checkContext(ctx), g.store.checkPartition(p.Partition)); err != nil {
		return false, err
	}
	if possible, err := g.mayStandAt(ctx, p); !possible {
		return false, err
	}
	err = g.holding(ctx, []int{p.Partition}, func(ctx context.Context, h hold) (err error) {
		skipped, err = h.skip(ctx, p)
		return err
	})
	return skipped, err
}

// mayStandAt spares the members a hand-over for an event that is committed, removed or yet to come.
func (g *group) mayStandAt(ctx context.Context, p Position) (bool, error) {
	if err := g.finishStoredMove(ctx); err != nil {
		return false, err
	}
	b, err := g.store.partitions[p.Partition].Bounds(ctx)
	if err != nil || p.Offset >= b.Next {
		return false, err
	}
	passed, _, err := g.hasPassed(ctx, p.Partition, p.Offset+1)
	return err == nil && !passed, err
}

func (h hold) skip(ctx context.Context, p Position) (bool, error) {
	at, err := h.updateCursor(ctx, p.Partition, func(_ *cursor, exists bool) error {
		if !exists {
			return h.errNoCursor(ctx, p.Partition)
		}
		return nil
	})
	if err != nil || at.Next > p.Offset {
		return false, err
	}
	reader := h.store.partitions[p.Partition].Reader(at.Next, p.Offset+1)
	defer reader.Close()
	entries, err := h.store.next(ctx, reader)
	if err != nil || len(entries) == 0 || entries[0].Offset != p.Offset {
		return false, err
	}
	h.logGap(p, at.reach(p.Offset))
	if err := h.addSkippedLetter(ctx, p, &entries[0], at); err != nil {
		return false, err
	}
	at.skip()
	_, err = h.updateCursor(ctx, p.Partition, func(c *cursor, _ bool) error {
		*c = at
		return nil
	})
	return err == nil, err
}

func (h hold) addSkippedLetter(ctx context.Context, p Position, e *driver.Entry, at cursor) error {
	cause := errors.New("skipped")
	if at.LastError != "" {
		cause = fmt.Errorf("%w, after: %s", cause, at.LastError)
	}
	at.Failures = max(at.Failures, 1) - 1 // a letter has the attempt that failed last
	if _, err := h.addLetter(ctx, p, e, at, cause); err != nil {
		return err
	}
	return h.flushLetters(ctx, p.Partition)
}
