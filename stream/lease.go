package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A session shows that it is alive by rewriting its lease. Others judge it by
// how long the revision stands still on their own clocks, so no two clocks are
// ever compared.

var errEvicted = fmt.Errorf("%w: the member's session expired", ErrNotOwner)

// beat is the time between renewals of a lease, and between looks at others'.
func (g *group) beat() time.Duration { return g.policy.SessionTimeout / 5 }

// renew rewrites the session's lease, creating it the first time.
func (s *session) renew(ctx context.Context) error {
	t, key := s.store.table, s.id.leaseKey(s.membership.Lease)
	for {
		revision, err := t.Swap(ctx, key, driver.Item{Revision: s.leaseRevision, Data: []byte("{}")})
		if !errors.Is(err, driver.ErrConflict) {
			if err == nil {
				s.leaseRevision = revision
			}
			return err
		}
		item, err := t.Get(ctx, key)
		if err != nil {
			return err
		}
		if item.Revision == 0 {
			return errEvicted
		}
		s.leaseRevision = item.Revision
	}
}

// keepAlive renews a new lease until the session ends, and ends it if the lease expires.
func (s *session) keepAlive() {
	renewed := time.Now()
	for sleep(s.life, time.Until(renewed.Add(s.beat()))) == nil {
		ctx, cancel := s.untilExpiry(renewed)
		err := s.store.persist(ctx, func() error {
			renewed = time.Now()
			return firstError(ctx.Err(), s.renew(ctx))
		})
		cancel()
		if err != nil {
			if !definite(err) {
				err = errEvicted
			}
			s.abort(err)
		}
	}
}

// untilExpiry returns a context that ends once others may have taken over from
// a session last heard of at the given time. On an exclusive store none can.
func (s *session) untilExpiry(renewed time.Time) (context.Context, context.CancelFunc) {
	if s.store.engine.traits.Exclusive {
		return context.WithCancel(s.life)
	}
	return context.WithDeadline(s.life, renewed.Add(s.membership.Timeout))
}

// evictExpired watches the members that follow this one in the roster, as far as
// the first live one. That one does the same, so all are covered at the cost
// of one read a member.
func (s *session) evictExpired() {
	w := watch{group: s.group}
	for {
		if members := s.followers.Load(); members != nil {
			if _, err := w.look(s.life, *members); err != nil && s.life.Err() == nil {
				s.log().Warn("could not check on the group's other members", "error", err)
			}
		}
		if sleep(s.life, s.beat()) != nil {
			return
		}
	}
}

// followers returns the other members, starting after membership i and wrapping around.
func (r *roster) followers(i int) []membership { return slices.Concat(r.Members[i+1:], r.Members[:i]) }

// A watch remembers how long leases have stood still.
type watch struct {
	*group
	quiet map[string]silence
}

type silence struct {
	revision uint64
	seen     time.Time
	length   time.Duration
}

// look goes through the members until it finds one alive, and evicts those that
// have been silent for their timeout.
func (w *watch) look(ctx context.Context, members []membership) (alive bool, err error) {
	before := w.quiet
	w.quiet = map[string]silence{}
	for _, s := range members {
		alive, dead := w.store.engine.fate(s.Lease)
		if alive {
			return true, nil
		}
		item, err := w.store.table.Get(ctx, w.id.leaseKey(s.Lease))
		if err != nil {
			w.quiet = before
			return false, err
		}

		now := silence{revision: item.Revision, seen: time.Now()}
		last, known := before[s.Lease]
		if known && last.revision == now.revision {
			// A long gap between looks may be an outage that kept the other
			// member from renewing too, so most of it is not held against it.
			now.length = last.length + min(now.seen.Sub(last.seen), 2*w.beat())
		}
		if dead || item.Revision == 0 || now.length >= s.Timeout {
			if err := w.evict(ctx, s, item.Revision); err != nil {
				w.quiet = before
				return false, err
			}
			continue
		}
		w.quiet[s.Lease] = now
		if known && last.revision != now.revision {
			return true, nil
		}
	}
	return false, nil
}

// evict removes a membership, unless its lease is renewed at the last moment.
func (g *group) evict(ctx context.Context, s membership, leaseRevision uint64) error {
	if leaseRevision != 0 {
		if err := g.store.table.Delete(ctx, g.id.leaseKey(s.Lease), leaseRevision); err != nil {
			return ignoreConflict(err)
		}
		g.log().Warn("a silent member lost its partitions", "member", s.Member)
	}
	return g.removeMember(ctx, s.Lease)
}

func (g *group) removeMember(ctx context.Context, lease string) error {
	_, _, err := g.change(ctx, func(r *roster) error {
		r.removeMember(lease)
		return nil
	})
	return err
}
