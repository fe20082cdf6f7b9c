package stream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/retry"
)

// A sharedRoster reads, watches and writes a group's roster for all of its
// sessions in one engine. One goroutine does so, which puts the versions that
// it sees in order. Edits that wait together are stored in one swap, and a new
// version wakes only the sessions that it concerns.
type sharedRoster struct {
	group  *group // of the first session; any handle would do
	queued wakeup
	stop   context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	sessions map[string]*session // by lease
	edits    []*rosterEdit
	view     *rosterView // empty until the roster is first read
}

type rosterEdit struct {
	ctx    context.Context
	change func(*roster) error
	done   chan struct{} // closed once the fields below are final
	view   *rosterView
	err    error
}

// latest returns the newest view, which includes every edit that has succeeded.
func (sr *sharedRoster) latest() *rosterView {
	sr.mu.Lock()
	defer sr.mu.Unlock()
	return sr.view
}

// edit is [group.change] in a swap that other edits may share. If change returns
// an error, it must leave the roster as it was. It runs on another goroutine,
// perhaps after ctx has ended and edit has returned. The view is never nil.
func (sr *sharedRoster) edit(ctx context.Context, change func(*roster) error) (*rosterView, error) {
	e := &rosterEdit{ctx: ctx, change: change, done: make(chan struct{})}
	sr.mu.Lock()
	sr.edits = append(sr.edits, e)
	sr.mu.Unlock()
	sr.queued.raise()
	select {
	case <-e.done:
		return e.view, e.err
	case <-ctx.Done():
		return sr.latest(), ctx.Err()
	case <-sr.done: // only for a caller that is not attached
		return sr.latest(), ErrClosed
	}
}

// run stores edits and follows the roster until ctx ends.
func (sr *sharedRoster) run(ctx context.Context) {
	defer close(sr.done)
	sr.awaitEdit(ctx, nil)
	for failures := 0; ctx.Err() == nil; {
		edits := sr.gather(ctx)
		err := sr.apply(ctx, edits)
		if err != nil && len(edits) > 0 {
			continue // their sessions have the error, which may not affect reading
		}
		if err == nil {
			err = sr.awaitChange(ctx)
		}
		switch {
		case err == nil || ctx.Err() != nil:
			failures = 0
		case terminal(err):
			sr.abortSessions(err)
			sr.awaitEdit(ctx, nil)
		default:
			failures++
			sr.group.log().Warn("could not watch the group's members; trying again", "error", err)
			sr.awaitEdit(ctx, time.After(retry.Pause(failures, 5*time.Millisecond, 2*time.Second)))
		}
	}
}

const (
	// largeGroup is the number of sessions from which edits wait for one another.
	largeGroup = 16
	gatherStep = time.Millisecond
)

// gather takes the waiting edits. Each swap writes the whole roster, so in a
// large group it first waits while more are on their way: at most one step for
// each session, and never longer than a heartbeat.
func (sr *sharedRoster) gather(ctx context.Context) []*rosterEdit {
	sr.mu.Lock()
	defer sr.mu.Unlock()
	began := time.Now()
	for before := 0; len(sr.edits) > 0 && len(sr.sessions) >= largeGroup; {
		growing := len(sr.edits) > before || len(sr.edits) < sr.unlistedLocked()
		limit := min(time.Duration(len(sr.sessions))*gatherStep, sr.group.beat())
		if !growing || time.Since(began) >= limit || ctx.Err() != nil {
			break
		}
		before = len(sr.edits)
		sr.mu.Unlock()
		_ = sleep(ctx, gatherStep)
		sr.mu.Lock()
	}
	sr.queued.clear()
	edits := sr.edits
	sr.edits = nil
	return edits
}

// unlistedLocked counts the sessions that are still joining.
func (sr *sharedRoster) unlistedLocked() (n int) {
	for lease, s := range sr.sessions {
		if _, listed := sr.view.index[lease]; !listed && s.open.Err() == nil {
			n++
		}
	}
	return n
}

// apply reads the roster, stores the edits, of which there may be none, and answers them.
func (sr *sharedRoster) apply(ctx context.Context, edits []*rosterEdit) error {
	r, revision, err := sr.group.change(ctx, func(r *roster) error {
		outcome := errUnchanged
		for _, e := range edits {
			if e.err = e.ctx.Err(); e.err == nil {
				e.err = e.change(r)
			}
			if e.err == nil {
				outcome = nil
			} else if errors.Is(e.err, errUnchanged) {
				e.err = nil
			}
		}
		return outcome
	})
	if errors.Is(err, ErrTooLarge) && len(edits) > 1 {
		// A join that does not fit must not fail the edits beside it.
		for one := range slices.Chunk(edits, 1) {
			err = sr.apply(ctx, one)
		}
		return err
	}
	if err == nil {
		sr.publish(r, revision)
	}
	view := sr.latest()
	for _, e := range edits {
		e.view, e.err = view, firstError(err, e.err)
		close(e.done)
	}
	return err
}

// publish makes r the latest view, and wakes the sessions that it no longer
// lists or whose assignments it changes.
func (sr *sharedRoster) publish(r roster, revision uint64) {
	old := sr.latest()
	if revision == old.revision {
		return
	}
	view := &rosterView{r, revision, make(map[string]int, len(r.Members)), old.retries, old.endRetries}
	if old.revision == 0 || !old.Policy.sameRetries(&r.Policy) {
		view.retries, view.endRetries = context.WithCancel(context.Background())
		if old.revision != 0 {
			defer old.endRetries()
		}
	}
	for i, m := range r.Members {
		view.index[m.Lease] = i
	}

	sr.mu.Lock()
	defer sr.mu.Unlock()
	sr.view = view
	wake := func(lease string) {
		if s := sr.sessions[lease]; s != nil {
			s.changed.raise()
		}
	}
	for _, m := range old.Members {
		if _, listed := view.index[m.Lease]; !listed {
			wake(m.Lease)
		}
	}
	for p, was := range old.Assignments {
		if is := r.Assignments[p]; is != was {
			wake(was.Holder)
			wake(is.Holder)
		}
	}
}

// awaitChange returns when the roster has left the latest view, or an edit waits.
func (sr *sharedRoster) awaitChange(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := make(chan error, 1)
	go func() { changed <- sr.group.store.table.Wait(ctx, sr.group.key, sr.latest().revision) }()
	select {
	case err := <-changed:
		return err
	case <-sr.queued:
		cancel()
		<-changed //nolint:errcheck // it was cancelled, and the next read meets any other error
		return nil
	}
}

func (sr *sharedRoster) awaitEdit(ctx context.Context, timeout <-chan time.Time) {
	select {
	case <-sr.queued:
	case <-timeout:
	case <-ctx.Done():
	}
}

func (sr *sharedRoster) abortSessions(cause error) {
	sr.mu.Lock()
	defer sr.mu.Unlock()
	for _, s := range sr.sessions {
		s.abort(cause)
	}
}
