package stream

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

// evictExpired watches the members that follow this one in the roster, as far as
// the first live one. That one does the same, so all are covered at the cost
// of one read a member.
func (s *session) evictExpired() {
	monitor := leaseMonitor{group: s.group, interval: s.beat()}
	for {
		_, err := monitor.check(s.life, s.roster.latest().after(s.membership.Lease))
		if err != nil && s.life.Err() == nil {
			s.log().Warn("could not check on the group's other members", "error", err)
		}
		if sleep(s.life, s.beat()) != nil {
			return
		}
	}
}

// A leaseMonitor remembers how long leases have stood still.
type leaseMonitor struct {
	*group
	interval time.Duration      // between checks
	silent   map[string]silence // by lease
}

type silence struct {
	revision uint64
	seen     time.Time
	length   time.Duration
}

// check goes through the members until it finds one alive, and evicts, in one
// swap, those that have been silent for their timeout.
func (lm *leaseMonitor) check(ctx context.Context, members iter.Seq[membership]) (alive bool, err error) {
	silent, expired := map[string]silence{}, map[string]bool{}
	for m := range members {
		if !m.hasProcess() {
			continue
		}
		var dead bool
		if alive, dead = lm.store.engine.fate(m.Lease); alive {
			break
		}
		item, err := lm.store.table.Get(ctx, lm.id.leaseKey(m.Lease))
		if err != nil {
			return false, err
		}

		now := silence{revision: item.Revision, seen: time.Now()}
		last, known := lm.silent[m.Lease]
		if known && last.revision == now.revision {
			// A long gap between checks may be an outage that kept the other
			// member from renewing too, so most of it is not held against it.
			now.length = last.length + min(now.seen.Sub(last.seen), 2*lm.interval)
		}
		if dead || item.Revision == 0 || now.length >= m.Timeout {
			if expired[m.Lease], err = lm.deleteLease(ctx, m, item.Revision); err != nil {
				return false, err
			}
			continue
		}
		silent[m.Lease] = now
		if alive = known && last.revision != now.revision; alive {
			break
		}
	}
	if len(expired) > 0 {
		_, _, err = lm.change(ctx, func(r *roster) error {
			r.Members = slices.DeleteFunc(r.Members, func(m membership) bool { return expired[m.Lease] })
			return nil
		})
		if err != nil {
			return false, err
		}
	}
	lm.silent = silent
	return alive, nil
}

// deleteLease reports false if the lease was renewed at the last moment.
func (g *group) deleteLease(ctx context.Context, m membership, revision uint64) (gone bool, err error) {
	if revision != 0 {
		if err := g.store.table.Delete(ctx, g.id.leaseKey(m.Lease), revision); err != nil {
			return false, ignoreConflict(err)
		}
		g.log().Warn("a silent member lost its partitions", "member", m.Member)
	}
	return true, nil
}

var errOccupied = errors.New("a membership is in the way")

// whenVacant calls try, which returns the roster's members, until its error is
// not errOccupied. Meanwhile it evicts the members in the way if they prove
// dead, and returns refusal if one proves alive.
func (g *group) whenVacant(ctx context.Context, inTheWay func(membership) bool, refusal error, try func() ([]membership, error)) error {
	monitor := leaseMonitor{group: g, interval: g.beat()}
	for {
		members, err := try()
		if !errors.Is(err, errOccupied) {
			return err
		}
		members = slices.DeleteFunc(slices.Clone(members), func(m membership) bool { return !inTheWay(m) })
		alive, err := monitor.check(ctx, slices.Values(members))
		if alive {
			return refusal
		}
		if err == nil && len(monitor.silent) > 0 {
			err = sleep(ctx, monitor.interval)
		}
		if err != nil {
			return err
		}
	}
}

// changeWithout applies f once no membership is in the way, as whenVacant decides.
func (g *group) changeWithout(ctx context.Context, inTheWay func(membership) bool, refusal error, f func(*roster) error) (r roster, err error) {
	err = g.whenVacant(ctx, inTheWay, refusal, func() (_ []membership, err error) {
		r, _, err = g.change(ctx, func(r *roster) error {
			if slices.ContainsFunc(r.Members, inTheWay) {
				return errOccupied
			}
			return f(r)
		})
		return r.Members, err
	})
	return r, err
}
