package gateway

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/eventbus/eventbus/internal/idle"
)

// A memberRegistry holds the members that joined through this gateway, until
// they leave or fall silent.
type memberRegistry struct {
	limits  *Limits
	held    heldTotal
	pages   pageBudget
	leaving errgroup.Group

	mu      sync.Mutex
	members map[memberKey]*member // nil once the registry is closed

	// These count a member from the start of its join.
	count       int
	groups      map[groupKey]groupUse
	assignments int // the partitions of those groups
}

type groupKey struct{ stream, group string }

type groupUse struct{ members, partitions int }

type memberKey struct {
	groupKey
	id string
}

func newMemberRegistry(l *Limits) *memberRegistry {
	return &memberRegistry{
		limits: l, held: heldTotal{limit: int64(l.Unsettled)}, pages: newPageBudget(max(1, int64(l.Unsettled)/2)),
		members: map[memberKey]*member{}, groups: map[groupKey]groupUse{},
	}
}

// reserve makes room for a member. Each partition of a group costs goroutines
// and a reader, whichever of its members holds it.
func (r *memberRegistry) reserve(group groupKey, partitions int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	use := r.groups[group]
	more := max(partitions-use.partitions, 0)
	switch {
	case r.count >= r.limits.Members:
		return overloaded.because("the gateway is at its limit of %d members", r.limits.Members)
	case more > r.limits.Assignments-r.assignments:
		return overloaded.because("the gateway is at its limit of %d assignments, the partitions of the groups that have members", r.limits.Assignments)
	}
	r.count++
	r.assignments += more
	r.groups[group] = groupUse{use.members + 1, use.partitions + more}
	return nil
}

func (r *memberRegistry) releaseLocked(group groupKey) {
	r.count--
	use := r.groups[group]
	if use.members--; use.members > 0 {
		r.groups[group] = use
		return
	}
	r.assignments -= use.partitions
	delete(r.groups, group)
}

// add calls join if there is room for another member, which lives no longer than open.
func (r *memberRegistry) add(open context.Context, group groupKey, partitions int, join func(*member) error) (*member, error) {
	if err := r.reserve(group, partitions); err != nil {
		return nil, err
	}
	m := &member{key: memberKey{groupKey: group}, polling: semaphore.NewWeighted(1)}
	m.held = heldEvents{total: &r.held, partitions: map[int][]heldEvent{}}
	m.life, m.end = context.WithCancelCause(open)
	if err := join(m); err != nil {
		m.end(nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.releaseLocked(group)
		return nil, err
	}
	m.key.id = m.ID()
	m.idle = idle.NewTimer(m.timeout, func() { r.expire(m) })
	m.idle.Hold()
	defer m.idle.Release()

	r.mu.Lock()
	closed := r.members == nil
	if !closed {
		r.members[m.key] = m
	}
	r.mu.Unlock()
	if closed {
		return nil, errors.Join(errClosing, m.dismiss())
	}
	context.AfterFunc(m.life, func() {
		if cause := context.Cause(m.life); errors.Is(cause, errCrowdedOut) || errors.Is(cause, errFilterUnusable) {
			r.expire(m)
		}
		m.held.close()
	})
	return m, nil
}

// hold finds a member, which does not expire until the caller releases its idle timer.
func (r *memberRegistry) hold(key memberKey) (*member, error) {
	if m := r.find(key); m != nil {
		m.idle.Hold()
		if r.has(m) { // it may have expired just before the hold
			return m, nil
		}
		m.idle.Release()
	}
	return nil, unknownMember.because("member %q has left, was silent for too long, or joined through another gateway; join again", key.id)
}

func (r *memberRegistry) find(key memberKey) *member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[key]
}

func (r *memberRegistry) has(m *member) bool { return r.find(m.key) == m }

func (r *memberRegistry) remove(m *member) {
	m.end(nil)
	m.idle.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(m)
}

// removeLocked reports whether the member was there.
func (r *memberRegistry) removeLocked(m *member) bool {
	if r.members[m.key] != m {
		return false
	}
	delete(r.members, m.key)
	r.releaseLocked(m.key.groupKey)
	return true
}

func (r *memberRegistry) expire(m *member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.removeLocked(m) {
		r.leaving.Go(func() error {
			_ = m.dismiss() // failing that, the group evicts it
			return nil
		})
	}
}

// dismiss makes a member leave without its client's asking.
func (m *member) dismiss() error {
	m.end(nil)
	m.idle.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	return m.Leave(ctx)
}

// close makes every member leave, and returns the first error.
func (r *memberRegistry) close() error {
	r.mu.Lock()
	for _, m := range r.members {
		r.leaving.Go(m.dismiss)
	}
	r.members = nil
	r.mu.Unlock()
	return r.leaving.Wait()
}
