package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A session shows that it is alive by rewriting its lease. Others judge it by
// how long the revision stands still on their own clocks, so no two clocks are
// ever compared.

var errEvicted = fmt.Errorf("%w: the member's session expired", ErrNotOwner)

const beatsPerTimeout = 5

// beat is the time between renewals of a lease, and between looks at others'.
func (s *session) beat() time.Duration { return s.membership.Timeout / beatsPerTimeout }

// beat is that of a session that joins now.
func (g *group) beat() time.Duration { return g.sessionTimeout() / beatsPerTimeout }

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
		err := s.store.retry(ctx, func() error {
			renewed = time.Now()
			return firstError(ctx.Err(), s.renew(ctx))
		})
		cancel()
		if err != nil {
			if !terminal(err) {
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
