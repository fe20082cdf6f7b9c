package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A hold keeps partitions from a group's members: all of them for a pause, or
// some for the length of a repair. It is stored as a static membership at the
// head of the roster, so members of every version hand partitions over to it.

const (
	// pauseLease is the lease and the member of a pause.
	pauseLease = "pause"
	// repairPrefix begins the member of a repair, whose lease is kept like any other.
	repairPrefix = "repair-"
)

func (m membership) isRepair() bool { return strings.HasPrefix(m.Member, repairPrefix) }
func (m membership) isHold() bool   { return m.isRepair() || m.Lease == pauseLease }

// hasProcess reports whether m ends when some process dies.
func (m membership) hasProcess() bool { return m.Lease != pauseLease }

var errHoldLost = fmt.Errorf("%w: the call was out of touch with the store for too long: repeat it", ErrNotOwner)

// A hold is a repair's session, once it has its partitions.
type hold struct {
	*session
	assignments []assignment
}

// holding calls repair while no member has the partitions, and then gives them back.
func (g *group) holding(ctx context.Context, partitions []int, repair func(context.Context, hold) error) (err error) {
	s, err := g.join(ctx, ctx, membership{Member: repairPrefix + newToken(), Static: partitions}, nil, nil)
	if err != nil {
		return err
	}
	defer func() {
		if cause := context.Cause(s.open); err != nil && errors.Is(cause, errEvicted) {
			err = errHoldLost
		} else if err != nil && ctx.Err() == nil {
			err = firstError(cause, err)
		}
		s.stop(errLeft)
		_ = s.wait(ctx) // the repair stands, and the session leaves or expires by itself
	}()
	r, err := g.takeOver(s.open, s.membership, errHoldLost)
	if err != nil {
		return err
	}
	return repair(s.open, hold{s, r.Assignments})
}

// updateCursor changes the cursor of a held partition, and fences off its former holders.
func (h hold) updateCursor(ctx context.Context, p int, change func(c *cursor, exists bool) error) (cursor, error) {
	c, _, err := update(ctx, h.store.table, h.id.cursorKey(p), func(c *cursor, exists bool) error {
		if c.Epoch > h.assignments[p].Epoch {
			return errHoldLost
		}
		c.fence(h.assignments[p].Epoch)
		return change(c, exists)
	})
	return c, err
}

// fence makes the commits of earlier holders fail. One that did not let go was
// perhaps evicted for the hold's sake, so it is not taken to have died.
func (c *cursor) fence(epoch uint64) {
	c.Epoch, c.Held, c.Trying, c.Blocked = epoch, false, false, false
}

// takeOver waits until the hold has its partitions, and returns the roster that says so. It evicts the
// members that keep one for their session timeout, and returns gone if the hold is no longer listed.
func (g *group) takeOver(ctx context.Context, h membership, gone error) (roster, error) {
	began := time.Now()
	for {
		r, revision, err := g.readRoster(ctx)
		if err != nil {
			return r, err
		}
		if r.find(h.Lease) < 0 {
			return r, gone
		}
		holders := r.inTheWayOf(h)
		if len(holders) == 0 {
			return r, nil
		}

		patience := h.Timeout
		for _, m := range holders {
			if m.isHold() {
				continue // a repair ends by itself, or expires
			}
			left := m.Timeout - time.Since(began)
			if _, dead := g.store.engine.fate(m.Lease); dead || left <= 0 {
				if err := g.evict(ctx, m); err != nil {
					return r, err
				}
			}
			patience = min(patience, left)
		}
		if err := awaitKey(ctx, g.store.table, g.key, revision, patience); err != nil {
			return r, err
		}
	}
}

// inTheWayOf returns those who still have partitions that the hold names. A pause need not wait for a repair.
func (r *roster) inTheWayOf(h membership) []membership {
	holders := map[string]bool{}
	for _, p := range h.Static {
		holders[r.Assignments[p].Holder] = true
	}
	return slices.DeleteFunc(slices.Clone(r.Members), func(m membership) bool {
		return !holders[m.Lease] || m.Lease == h.Lease || m.isHold() && !h.isRepair()
	})
}

// evict ends a membership, however lively its member is.
func (g *group) evict(ctx context.Context, m membership) error {
	g.log().Warn("a member was evicted, as it did not give up its partitions for a pause or a repair", "member", m.Member)
	if err := erase(ctx, g.store.table, g.id.leaseKey(m.Lease)); err != nil {
		return err
	}
	_, _, err := g.change(ctx, func(r *roster) error {
		r.removeMember(m.Lease)
		return nil
	})
	return err
}
