package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A MemberOption configures a member of a group.
type MemberOption func(*memberOptions)

type memberOptions struct {
	static     bool
	partitions []int
}

// Assign makes a member static: it takes the given partitions and no others.
// Of several members that name a partition, one holds it and the rest stand by.
// A group's members are all static or all dynamic; one of the other kind gets
// [ErrConfigMismatch].
func Assign(partitions ...int) MemberOption {
	partitions = slices.Clone(partitions)
	return func(o *memberOptions) { o.static, o.partitions = true, append(o.partitions, partitions...) }
}

// newMembership returns the membership of a new member, which lacks only a lease.
func (g *group) newMembership(opts []MemberOption) (s membership, err error) {
	var o memberOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	s = membership{Member: newToken(), Timeout: g.policy.SessionTimeout}
	if o.static {
		s.Static, err = g.store.selectPartitions(o.partitions)
	}
	return s, err
}

// A session is a member's time in the roster, from joining until it leaves or
// is evicted. It runs a claim for each partition that it is assigned.
type session struct {
	*group
	membership membership
	work       func(*partitionClaim) error // returns once the claim's context has ended
	ended      func()                      // told when running has fallen

	// A session ends in two steps. When open ends, claims start nothing new.
	// When life ends, what they are still doing is cancelled.
	open, life context.Context
	stop, kill context.CancelCauseFunc

	leaseRevision uint64                       // keepAlive's own
	followers     atomic.Pointer[[]membership] // whom evictExpired watches
	claims        map[int]*partitionClaim      // supervise's own
	running       atomic.Int32                 // claims that have not ended
	claimEnded    wakeup

	done     chan struct{}
	leaveErr error // set before done is closed
}

// join starts a session that lasts until parent ends, or it is stopped. Ctx
// bounds only the joining.
func (g *group) join(ctx, parent context.Context, membership membership, work func(*partitionClaim) error, ended func()) (*session, error) {
	membership.Lease = newToken()
	s := &session{group: g, membership: membership, work: work, ended: ended, claims: map[int]*partitionClaim{}, claimEnded: newWakeup(), done: make(chan struct{})}
	s.open, s.stop = context.WithCancelCause(parent)
	s.life, s.kill = context.WithCancelCause(context.WithoutCancel(parent))
	if err := g.store.engine.register(s); err != nil {
		s.abort(err)
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()
	var helpers sync.WaitGroup
	var r roster
	err := s.renew(ctx)
	if err == nil {
		helpers.Go(s.keepAlive)
		r, err = s.enroll(ctx)
	}
	if err != nil {
		if s.open.Err() != nil {
			err = context.Cause(s.open)
		}
		s.abort(err)
		// The membership may have been taken all the same, but a caller whose
		// context has ended is not kept waiting long while it is given up.
		go s.finish(&helpers)
		select {
		case <-s.done:
		case <-time.After(lastWait):
		}
		return nil, err
	}

	s.steerClaims(&r)
	s.revokeMoving(&r)
	helpers.Go(s.evictExpired)
	go func() {
		s.supervise()
		s.finish(&helpers)
	}()
	return s, nil
}

var errMoving = errors.New("the group is being moved")

func (s *session) enroll(ctx context.Context) (roster, error) {
	// Members that are known to be dead need not be waited out.
	stale := func(other membership) bool {
		_, dead := s.store.engine.fate(other.Lease)
		return dead || other.Member == s.membership.Member && other.Lease != s.membership.Lease
	}
	otherKind := func(other membership) bool { return (other.Static == nil) != (s.membership.Static == nil) }
	mismatch := fmt.Errorf("%w: a group's members are all static or all dynamic", ErrConfigMismatch)
	for {
		var replaced []membership
		r, err := s.changeWithout(ctx, otherKind, mismatch, func(r *roster) error {
			if r.Move != nil {
				return errMoving
			}
			for _, other := range slices.Clone(r.Members) {
				if stale(other) {
					r.removeMember(other.Lease)
					replaced = append(replaced, other)
				}
			}
			if r.find(s.membership.Lease) < 0 {
				r.Members = append(r.Members, s.membership)
			}
			return nil
		})
		if errors.Is(err, errMoving) {
			if err = s.finishMove(ctx, r); err == nil {
				continue
			}
		}
		if err != nil {
			return r, err
		}
		return r, s.store.engine.each(len(replaced), func(i int) error {
			return erase(ctx, s.store.table, s.id.leaseKey(replaced[i].Lease))
		})
	}
}

// abort ends the session without waiting for handlers.
func (s *session) abort(cause error) {
	s.stop(cause)
	s.kill(cause)
}

// supervise keeps the claims in step with the roster, until the session has
// stopped and they have all ended, or it is aborted.
func (s *session) supervise() {
	var overdue sync.WaitGroup
	defer overdue.Wait()
	overdue.Go(func() {
		<-s.open.Done()
		s.claimEnded.raise()
		_ = sleep(s.life, s.membership.Timeout)
		s.kill(context.Cause(s.open))
	})

	s.abort(s.store.persist(s.life, func() error {
		for {
			leaving := s.open.Err() != nil
			revision, err := s.reconcile(leaving)
			if err != nil || leaving && len(s.claims) == 0 {
				return err
			}
			if err := s.awaitChange(revision); err != nil {
				return err
			}
		}
	}))
}

// reconcile hands back the partitions whose claims have ended, and then starts
// and stops claims as the roster says. It returns the roster's revision.
func (s *session) reconcile(leaving bool) (uint64, error) {
	me := s.membership.Lease
	ended := map[int]bool{}
	for p, l := range s.claims {
		if l.ended() {
			ended[p] = true
		}
	}
	r, revision, err := s.change(s.life, func(r *roster) error {
		i := r.find(me)
		if i < 0 {
			return errEvicted
		}
		changed := r.Members[i].Leaving != leaving
		r.Members[i].Leaving = leaving
		for p := range r.Assignments {
			g := &r.Assignments[p]
			if g.Holder != me {
				continue
			}
			l := s.claims[p]
			if l == nil && (leaving || g.Target != me) || ended[p] && l.epoch == g.Epoch {
				g.Holder, changed = "", true
			}
		}
		if !changed {
			return errUnchanged
		}
		return nil
	})
	if err != nil {
		return 0, err
	}

	followers := r.followers(r.find(me))
	s.followers.Store(&followers)
	for p := range ended {
		delete(s.claims, p)
	}
	s.steerClaims(&r)
	return revision, nil
}

// steerClaims starts a claim for each new assignment, and revokes those that are to move.
func (s *session) steerClaims(r *roster) {
	me := s.membership.Lease
	for p, g := range r.Assignments {
		if s.claims[p] == nil && g.Holder == me {
			s.claims[p] = s.startClaim(p, g.Epoch)
		}
		if l := s.claims[p]; l != nil && g.Target != me {
			l.revoke()
		}
	}
}

// revokeMoving revokes the claims that this engine's other members must give up
// to this one. They would soon do so themselves, but a Poll that came first
// would take records that keep the newcomer waiting.
func (s *session) revokeMoving(r *roster) {
	for p, g := range r.Assignments {
		if g.Target == s.membership.Lease && g.Holder != g.Target {
			if l := s.store.engine.claim(s.id.cursorKey(p)); l != nil && l.epoch == g.Epoch {
				l.revoke()
			}
		}
	}
}

// awaitChange returns when the roster has left the revision, a claim has ended
// or the session has been stopped.
func (s *session) awaitChange(revision uint64) error {
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	changed := make(chan error, 1)
	go func() { changed <- s.store.table.Wait(ctx, s.key, revision) }()
	select {
	case err := <-changed:
		return err
	case <-s.claimEnded:
		cancel()
		<-changed //nolint:errcheck // it was cancelled, and the next read meets any other error
		return nil
	}
}

// lastWait is how long cancelled work gets to wind up before it is left behind.
const lastWait = 100 * time.Millisecond

// finish gives up the membership of a session whose life has ended.
func (s *session) finish(helpers *sync.WaitGroup) {
	defer close(s.done)
	defer s.store.engine.unregister(s)
	helpers.Wait()

	patience, cancel := context.WithTimeout(context.Background(), lastWait)
	defer cancel()
	for _, l := range s.claims {
		select {
		case <-l.done:
		case <-patience.Done():
			if !l.ended() {
				s.log().Warn("a handler outlasted its member; its event will be delivered again", "partition", l.partition)
			}
		}
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), s.membership.Timeout)
	defer cancel()
	s.leaveErr = s.store.persist(ctx, func() error {
		for _, l := range s.claims {
			if err := l.save(ctx); err != nil && !errors.Is(err, ErrNotOwner) {
				return err
			}
		}
		if err := s.removeMember(ctx, s.membership.Lease); err != nil && !errors.Is(err, errDeleting) {
			return err
		}
		return erase(ctx, s.store.table, s.id.leaseKey(s.membership.Lease))
	})
	if s.leaveErr != nil && !definite(s.leaveErr) {
		s.log().Warn("a member could not leave; the group will wait for its session to expire", "error", s.leaveErr)
	}
}
