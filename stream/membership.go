package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// newMembership returns the membership of a new member, which lacks only a lease and a timeout.
func (g *group) newMembership(opts []MemberOption) (m membership, err error) {
	var o memberOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	m = membership{Member: newToken()}
	if o.static {
		m.Static, err = g.store.selectPartitions(o.partitions)
	}
	return m, err
}

// excludes reports whether the two memberships cannot be in one group.
func (m membership) excludes(other membership) bool {
	return (m.Static == nil) != (other.Static == nil) && !m.isHold() && !other.isHold()
}

var (
	errMixedMembers = fmt.Errorf("%w: a group's members are all static or all dynamic", ErrConfigMismatch)
	errMoving       = errors.New("the group is being moved")
	errNewTimeout   = errors.New("the session timeout has changed")
)

// enroll adds the session's membership to the roster. It first removes those
// that are known to be dead, which need not be waited out.
func (s *session) enroll(ctx context.Context) (*rosterView, error) {
	me := s.membership
	first := s.roster.latest().revision == 0
	dead := func(other membership) bool {
		if other.Member == me.Member {
			return other.Lease != me.Lease // an earlier session of this member
		}
		if !first || !other.hasProcess() {
			return false // the sessions that are here already evict the rest, and a pause never dies
		}
		_, dead := s.store.engine.fate(other.Lease)
		return dead
	}
	for {
		var view *rosterView
		var replaced []membership // to be read only if the edit succeeds
		err := s.whenVacant(ctx, me.excludes, errMixedMembers, func() (_ []membership, err error) {
			view, err = s.roster.edit(ctx, func(r *roster) error {
				if r.Policy.SessionTimeout != me.Timeout && r.find(me.Lease) < 0 {
					s.timeout.Store(int64(r.Policy.SessionTimeout))
					return errNewTimeout
				}
				if slices.ContainsFunc(r.Members, me.excludes) {
					return errOccupied
				}
				if r.Move != nil {
					return errMoving
				}
				r.Members = slices.DeleteFunc(r.Members, func(other membership) bool {
					if !dead(other) {
						return false
					}
					replaced = append(replaced, other)
					return true
				})
				r.addMember(me)
				return nil
			})
			return view.Members, err
		})
		if errors.Is(err, errMoving) {
			if err = s.finishMove(ctx, view.roster); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		return view, s.store.engine.each(len(replaced), func(i int) error {
			return erase(ctx, s.store.table, s.id.leaseKey(replaced[i].Lease))
		})
	}
}

// withdraw removes the session's membership and its lease.
func (s *session) withdraw(ctx context.Context) error {
	_, err := s.roster.edit(ctx, func(r *roster) error {
		r.removeMember(s.membership.Lease)
		return nil
	})
	if err != nil && !errors.Is(err, errDeleting) {
		return err
	}
	return erase(ctx, s.store.table, s.id.leaseKey(s.membership.Lease))
}
