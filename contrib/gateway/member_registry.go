package gateway

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A memberRegistry holds the members that joined through this gateway, until they leave
// or fall silent.
type memberRegistry struct {
	limit   int
	leaving sync.WaitGroup

	mu      sync.Mutex
	members map[memberKey]*member
	joining int
	closed  bool
}

type memberKey struct{ stream, group, id string }

// add calls join if there is room for another member.
func (r *memberRegistry) add(join func() (*member, error)) (*member, error) {
	r.mu.Lock()
	if len(r.members)+r.joining >= r.limit {
		r.mu.Unlock()
		return nil, overloaded.because("the gateway is at its limit of %d members", r.limit)
	}
	r.joining++
	r.mu.Unlock()

	m, err := join()

	r.mu.Lock()
	r.joining--
	closed := r.closed
	if err == nil && !closed {
		r.members[m.key] = m
		m.silence = time.AfterFunc(m.timeout, func() { r.expire(m) })
	}
	r.mu.Unlock()
	if err == nil && closed {
		return nil, errors.Join(errClosing, dismiss(m))
	}
	return m, err
}

// enter finds a member, which does not expire until exit.
func (r *memberRegistry) enter(key memberKey) (*member, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.members[key]
	if m == nil {
		return nil, unknownMember.because("member %q has left, was silent for too long, or joined through another gateway; join again", key.id)
	}
	m.calls++
	return m, nil
}

func (r *memberRegistry) exit(m *member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.calls--
	m.lastCall = time.Now()
	if r.members[m.key] == m {
		m.silence.Reset(m.timeout)
	}
}

func (r *memberRegistry) has(m *member) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[m.key] == m
}

func (r *memberRegistry) remove(m *member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(m)
}

func (r *memberRegistry) removeLocked(m *member) {
	delete(r.members, m.key)
	m.silence.Stop()
}

func (r *memberRegistry) expire(m *member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members[m.key] == m && m.calls == 0 && time.Since(m.lastCall) >= m.timeout {
		r.removeLocked(m)
		r.leaving.Go(func() { _ = dismiss(m) }) // failing that, the group evicts it
	}
}

func dismiss(m *member) error {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	return m.Leave(ctx)
}

// close makes every member leave, and returns the first error.
func (r *memberRegistry) close() error {
	failed := make(chan error, 1)
	r.mu.Lock()
	r.closed = true
	for _, m := range r.members {
		r.removeLocked(m)
		r.leaving.Go(func() {
			if err := dismiss(m); err != nil {
				select {
				case failed <- err:
				default:
				}
			}
		})
	}
	r.mu.Unlock()
	r.leaving.Wait()
	close(failed)
	return <-failed
}
