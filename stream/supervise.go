package stream

import (
	"context"
	"sync"
)

// supervise keeps the claims in step with the roster, until the session has
// stopped and they have all ended, or it is aborted.
func (s *session) supervise() {
	var overdue sync.WaitGroup
	defer overdue.Wait()
	overdue.Go(func() {
		<-s.open.Done()
		s.changed.raise()
		_ = sleep(s.life, s.membership.Timeout)
		s.kill(context.Cause(s.open))
	})

	for {
		leaving := s.open.Err() != nil
		err := s.store.retry(s.life, func() error { return s.reconcile(leaving) })
		if err != nil || leaving && len(s.claims) == 0 {
			s.abort(err)
			return
		}
		select {
		case <-s.changed:
		case <-s.life.Done():
			return
		}
	}
}

// reconcile hands back the partitions whose claims have ended, and then starts
// and stops claims as the roster says.
func (s *session) reconcile(leaving bool) error {
	h := holdings{lease: s.membership.Lease, leaving: leaving, claimed: map[int]bool{}, ended: map[int]uint64{}}
	for p, c := range s.claims {
		if h.claimed[p] = true; c.ended() {
			h.ended[p] = c.epoch
		}
	}
	// A claim that ended with the session's life may not have committed, and finish must find it.
	if err := s.life.Err(); err != nil {
		return err
	}
	view := s.roster.latest()
	i, listed := view.index[h.lease]
	if !listed {
		return errEvicted
	}
	if view.Members[i].Leaving != leaving || len(h.releasable(&view.roster)) > 0 {
		var err error
		if view, err = s.roster.edit(s.life, h.release); err != nil {
			return err
		}
	}
	for p := range h.ended {
		delete(s.claims, p)
	}
	s.steerClaims(&view.roster)
	return nil
}

// holdings are the state of a session's claims at one moment.
type holdings struct {
	lease   string
	leaving bool
	claimed map[int]bool   // by partition
	ended   map[int]uint64 // the epochs of the claims that have ended
}

// releasable returns the partitions that r gives the session, and that it has
// finished with or need not start.
func (h *holdings) releasable(r *roster) (partitions []int) {
	for p, a := range r.Assignments {
		if a.Holder != h.lease {
			continue
		}
		epoch, ended := h.ended[p]
		if ended && epoch == a.Epoch || !h.claimed[p] && (h.leaving || a.Target != h.lease) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// release gives up the releasable partitions, and records whether the session is leaving.
func (h *holdings) release(r *roster) error {
	i := r.find(h.lease)
	if i < 0 {
		return errEvicted
	}
	r.Members[i].Leaving = h.leaving
	for _, p := range h.releasable(r) {
		r.Assignments[p].Holder = ""
	}
	return nil
}

// steerClaims starts a claim for each new assignment, and revokes those that are to move or start afresh.
func (s *session) steerClaims(r *roster) {
	if s.membership.isHold() {
		return
	}
	me := s.membership.Lease
	for p, a := range r.Assignments {
		if s.claims[p] == nil && a.Holder == me {
			s.claims[p] = s.startClaim(p, a.Epoch)
		}
		if c := s.claims[p]; c != nil && (a.Target != me || a.Epoch != c.epoch) {
			c.revoke()
		}
	}
}

// revokeMoving revokes the claims that this engine's other members must give up
// to this one. They would soon do so themselves, but a Poll that came first
// would take records that keep the newcomer waiting.
func (s *session) revokeMoving(r *roster) {
	for p, a := range r.Assignments {
		if a.Target == s.membership.Lease && a.Holder != a.Target {
			if c := s.store.engine.claim(s.id.cursorKey(p)); c != nil && c.epoch == a.Epoch {
				c.revoke()
			}
		}
	}
}
