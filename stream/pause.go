package stream

import (
	"context"
	"fmt"
	"math"

	"github.com/eventbus/eventbus/internal/driver"
)

var errResumed = fmt.Errorf("%w: it was resumed before they had stopped", ErrGroupActive)

// Pause stops the group's deliveries, in every process, until [Group.Resume]. It
// is stored, so it outlasts restarts. Members stay, and others may join, but none
// holds a partition. Appends go on, and take up room.
//
// Pause returns once running handlers have ended and polled records are committed
// or failed. A member that takes longer than its session timeout is evicted: its
// commits fail, its records are delivered again, and it rejoins. That is also the
// fate of a handler that waits for Pause of its own group.
//
// After an error the group may be paused all the same: repeat the call, or resume.
// A Resume that comes before the members have stopped makes it [ErrGroupActive].
func (g *Group[T]) Pause(ctx context.Context) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "pause")
	if err := checkContext(ctx); err != nil {
		return err
	}
	if err := g.checkExists(ctx); err != nil {
		return err
	}
	// Older members evict a membership that has no lease. This one stays until the group is deleted.
	_, err = rewrite(ctx, g.store.table, g.id.leaseKey(pauseLease), func(driver.Item) (driver.Item, error) {
		return driver.Item{Data: []byte("{}")}, nil
	})
	if err != nil {
		return err
	}
	pause := membership{Lease: pauseLease, Member: pauseLease, Timeout: math.MaxInt64, Static: g.store.allPartitions()}
	r, _, err := g.change(ctx, func(r *roster) error {
		r.addMember(pause)
		return nil
	})
	if err == nil {
		err = g.finishMove(ctx, r) // a fence would keep an interrupted seek from its cursor
	}
	if err == nil {
		r, err = g.takeOver(ctx, pause, errResumed)
	}
	if err != nil {
		return err
	}
	return g.store.engine.each(len(r.Assignments), func(p int) error {
		_, _, err := update(ctx, g.store.table, g.id.cursorKey(p), func(c *cursor, exists bool) error {
			if !exists || c.Epoch >= r.Assignments[p].Epoch {
				return errUnchanged
			}
			c.fence(r.Assignments[p].Epoch)
			return nil
		})
		return err
	})
}

// Resume ends a pause, and does nothing if there is none. It does not wait for members to start.
func (g *Group[T]) Resume(ctx context.Context) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "resume")
	if err := checkContext(ctx); err != nil {
		return err
	}
	_, _, err = g.change(ctx, func(r *roster) error {
		r.removeMember(pauseLease)
		return nil
	})
	return err
}

func (r *roster) paused() bool { return r.find(pauseLease) >= 0 }
