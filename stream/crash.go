package stream

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// An event can kill the member that handles it, which then records nothing. So
// a holder marks the cursor as Held until it lets go, and a successor that finds
// the mark knows of a death, though not at which event. For the next
// suspectEvents it commits Trying before each call, and the death after that
// has a place. The unplaced deaths are charged to the same event.

const (
	// suspectEvents is about one batch. An event further on is found later, once
	// those before it are committed.
	suspectEvents = 256
	// minCrashes is the fewest deaths that make a dead letter, whatever Attempts
	// is. It exceeds maxUnplaced, so at least one was at that very event.
	minCrashes  = 3
	maxUnplaced = 2
)

// inheritCrash accounts for a holder that did not let go. End is the log's next offset.
func (c *cursor) inheritCrash(end uint64) {
	if c.Suspect <= c.Next {
		c.Suspect = min(end, c.Next+suspectEvents)
	}
	switch {
	case c.Suspect <= c.Next: // it had nothing to handle
		c.Suspect = 0
	case c.Trying:
		c.Crashes, c.Unplaced, c.Placed = c.Crashes+uint32(c.Unplaced)+1, 0, true
	case !c.Placed:
		c.Unplaced = min(c.Unplaced+1, maxUnplaced)
	}
	c.Trying = false
}

// suspected reports whether the call for the event at c is to be counted. That
// goes on after an event that kills is found, since there may be a second.
func (c *cursor) suspected(tolerance uint8) bool { return c.Placed || c.Unplaced >= tolerance }

func (c *cursor) dropSuspicion() { c.Suspect, c.Unplaced, c.Placed, c.Trying = 0, 0, false, false }

// beginCountedCall is begin for a suspect event.
func (pc *partitionClaim) beginCountedCall(a *attempt) (failure, err error) {
	s := pc.session
	limit := uint32(min(max(s.policy().Attempts, minCrashes), Forever))
	if a.at.Crashes >= limit {
		return Permanent(fmt.Errorf("%d members died while handling the event", a.at.Crashes)), nil
	}
	a.place(a.at)
	last := a.at.Crashes+uint32(a.at.Unplaced)+1 >= limit
	if err := s.store.engine.suspects.enter(pc.ctx, pc, last, s.membership.Timeout); err != nil {
		return nil, err
	}
	a.at.Trying = true
	a.place(a.at)
	return nil, firstError(pc.commit(), pc.ctx.Err())
}

// endCountedCall follows a counted call whose outcome has been placed. After a
// last chance it commits first, so that another event's kill is not charged to this one.
func (pc *partitionClaim) endCountedCall() error {
	suspects := &pc.session.store.engine.suspects
	defer suspects.exit(pc)
	if suspects.isAlone(pc) {
		return pc.commit()
	}
	return nil
}

// suspectCalls are an engine's counted calls. A process that dies takes all its
// running handlers with it, so a call whose death would make a dead letter runs
// alone among them. The zero value is ready for use.
type suspectCalls struct {
	mu      sync.Mutex
	running map[*partitionClaim]struct{}
	alone   *partitionClaim // the only one running, if it must be
	changed broadcast       // one has ended
}

// enter waits for the claim's turn. Calls that have kept it waiting for as long
// as patience are disregarded, since they may be waiting for this one.
func (c *suspectCalls) enter(ctx context.Context, pc *partitionClaim, alone bool, patience time.Duration) error {
	for {
		changed := c.tryEnter(pc, alone)
		if changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(patience):
			c.disregard(changed)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryEnter returns nil if the claim has entered, and otherwise a channel that says when to try again.
func (c *suspectCalls) tryEnter(pc *partitionClaim, alone bool) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.alone != nil || alone && len(c.running) > 0 {
		return c.changed.next()
	}
	if c.running == nil {
		c.running = map[*partitionClaim]struct{}{}
	}
	if c.running[pc] = struct{}{}; alone {
		c.alone = pc
	}
	return nil
}

func (c *suspectCalls) isAlone(pc *partitionClaim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.alone == pc
}

// exit ends the claim's call, if it has one.
func (c *suspectCalls) exit(pc *partitionClaim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.running[pc]; ok {
		delete(c.running, pc)
		c.wakeLocked()
	}
}

// disregard forgets the running calls, unless one has ended since the wait began.
func (c *suspectCalls) disregard(since <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed.waiting == since {
		clear(c.running)
		c.wakeLocked()
	}
}

func (c *suspectCalls) wakeLocked() {
	c.alone = nil
	c.changed.raise()
}
