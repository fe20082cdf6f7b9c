package stream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// A session is a member's time in the roster, from joining until it leaves or
// is evicted. It runs a claim for each partition that it is assigned.
type session struct {
	*group
	membership membership
	roster     *sharedRoster
	work       func(*partitionClaim) error // returns once the claim's context has ended; nil for a hold
	ended      func()                      // told when running has fallen

	// A session ends in two steps. When open ends, claims start nothing new.
	// When life ends, what they are still doing is cancelled.
	open, life context.Context
	stop, kill context.CancelCauseFunc

	leaseRevision uint64                  // used only by keepAlive
	claims        map[int]*partitionClaim // used only by supervise
	running       atomic.Int32            // claims that have not ended
	changed       wakeup                  // wakes supervise: a claim has ended, or the roster or the session has changed

	done     chan struct{}
	leaveErr error // set before done is closed
}

// join starts a session that lasts until parent ends, or it is stopped. Ctx
// bounds only the joining.
func (g *group) join(ctx, parent context.Context, membership membership, work func(*partitionClaim) error, ended func()) (*session, error) {
	for {
		membership.Lease, membership.Timeout = newToken(), g.sessionTimeout()
		if s, err := g.startSession(ctx, parent, membership, work, ended); !errors.Is(err, errNewTimeout) {
			return s, err
		}
	}
}

func (g *group) startSession(ctx, parent context.Context, membership membership, work func(*partitionClaim) error, ended func()) (*session, error) {
	s := &session{group: g, membership: membership, work: work, ended: ended, claims: map[int]*partitionClaim{}, changed: newWakeup(), done: make(chan struct{})}
	s.open, s.stop = context.WithCancelCause(parent)
	s.life, s.kill = context.WithCancelCause(context.WithoutCancel(parent))
	if err := g.store.engine.register(s); err != nil {
		s.abort(err)
		return nil, err
	}
	s.roster = g.store.engine.rosters.attach(s)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()
	var background sync.WaitGroup
	var view *rosterView
	err := s.renew(ctx)
	if err == nil {
		background.Go(s.keepAlive)
		view, err = s.enroll(ctx)
	}
	if err != nil {
		if s.open.Err() != nil {
			err = context.Cause(s.open)
		}
		s.abort(err)
		// The membership may have been taken all the same, but a caller whose
		// context has ended is not kept waiting long while it is given up.
		go s.finish(&background)
		select {
		case <-s.done:
		case <-time.After(lastWait):
		}
		return nil, err
	}

	s.steerClaims(&view.roster)
	s.revokeMoving(&view.roster)
	background.Go(s.evictExpired)
	go func() {
		s.supervise()
		s.finish(&background)
	}()
	return s, nil
}

// policy returns the group's settings as they are stored now.
func (s *session) policy() *policy { return &s.roster.latest().Policy }

// abort ends the session without waiting for handlers.
func (s *session) abort(cause error) {
	s.stop(cause)
	s.kill(cause)
}

// lastWait is how long cancelled work gets to wind up before it is left behind.
const lastWait = 100 * time.Millisecond

// finish gives up the membership of a session whose life has ended.
func (s *session) finish(background *sync.WaitGroup) {
	defer close(s.done)
	defer s.store.engine.unregister(s)
	defer s.store.engine.rosters.detach(s)
	background.Wait()

	grace, cancel := context.WithTimeout(context.Background(), lastWait)
	defer cancel()
	for _, c := range s.claims {
		select {
		case <-c.done:
		case <-grace.Done():
			if !c.ended() {
				s.log().Warn("a handler outlasted its member; its event will be delivered again", "partition", c.partition)
			}
		}
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), s.membership.Timeout)
	defer cancel()
	s.leaveErr = s.store.retry(ctx, func() error {
		for _, c := range s.claims {
			if err := c.save(ctx); err != nil && !errors.Is(err, ErrNotOwner) {
				return err
			}
		}
		return s.withdraw(ctx)
	})
	if s.leaveErr != nil && !terminal(s.leaveErr) {
		s.log().Warn("a member could not leave; the group will wait for its session to expire", "error", s.leaveErr)
	}
}
