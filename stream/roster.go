package stream

import (
	"slices"
	"time"
)

// A roster is a group's one record of its members and who holds what. There is
// no leader: whoever changes it also rebalances it, in the same swap.
type roster struct {
	ID          groupID      `json:"id"`
	Name        text         `json:"name"`
	Policy      policy       `json:"policy"`
	Epoch       uint64       `json:"epoch"` // the latest given to an assignment or a move
	Move        *move        `json:"move,omitempty"`
	Deleting    bool         `json:"deleting,omitempty"`
	Members     []membership `json:"seats,omitempty"`
	Assignments []assignment `json:"grants"` // by partition
}

// A move is a creation or a seek that has yet to reach every cursor. Nobody
// joins until it has.
type move struct {
	Epoch uint64   `json:"epoch"`
	To    []origin `json:"to"`
}

// A membership is one session of a member.
type membership struct {
	Lease   string        `json:"lease"`
	Member  string        `json:"member"`
	Timeout time.Duration `json:"timeout"`
	Static  []int         `json:"static,omitempty"`
	Leaving bool          `json:"leaving,omitempty"`
}

// An assignment says, by their leases, who holds a partition and who should. The
// partition changes hands only when its holder lets go or loses its membership.
type assignment struct {
	Holder string `json:"holder,omitempty"`
	Target string `json:"target,omitempty"`
	Epoch  uint64 `json:"epoch,omitempty"`
}

func newRoster(name string, metadata map[string]string, origins []origin) roster {
	r := roster{ID: groupID(newToken()), Name: text(name), Policy: defaultPolicy, Assignments: make([]assignment, len(origins))}
	r.Policy.Metadata = cloneMap(metadata)
	r.move(origins)
	return r
}

func (r *roster) move(to []origin) {
	r.Epoch++
	r.Move = &move{r.Epoch, to}
}

// find returns the index of the lease's membership, or -1.
func (r *roster) find(lease string) int {
	return slices.IndexFunc(r.Members, func(m membership) bool { return m.Lease == lease })
}

// addMember lists m, unless it is listed. Holds come before members, and a pause last among them.
func (r *roster) addMember(m membership) {
	if r.find(m.Lease) >= 0 {
		return
	}
	i := 0
	for i < len(r.Members) && (!m.isHold() || r.Members[i].isRepair()) {
		i++
	}
	r.Members = slices.Insert(r.Members, i, m)
}

func (r *roster) removeMember(lease string) {
	r.Members = slices.DeleteFunc(r.Members, func(m membership) bool { return m.Lease == lease })
}

// rebalance picks a target for each partition, and assigns those that nobody holds.
func (r *roster) rebalance() {
	staying := slices.DeleteFunc(slices.Clone(r.Members), func(m membership) bool { return m.Leaving || m.isHold() })
	shares := make(map[string]int, len(staying))
	for _, m := range staying {
		shares[m.Lease] = 0
	}
	for p := range r.Assignments {
		a := &r.Assignments[p]
		if _, ok := shares[a.Target]; ok {
			shares[a.Target]++
		} else {
			a.Target = ""
		}
	}
	if len(staying) > 0 && staying[0].Static == nil {
		r.spread(staying, shares)
	}
	for _, m := range staying {
		for _, p := range m.Static {
			if r.Assignments[p].Target == "" {
				r.Assignments[p].Target = m.Lease
			}
		}
	}
	r.targetHolds()

	for p := range r.Assignments {
		if a := &r.Assignments[p]; a.Holder == "" || r.find(a.Holder) < 0 {
			if a.Holder, a.Epoch = a.Target, 0; a.Holder != "" {
				r.Epoch++
				a.Epoch = r.Epoch
			}
		}
	}
}

// targetHolds makes the first hold that names a partition its target. A pause has nothing to finish, so it lets go at once.
func (r *roster) targetHolds() {
	for _, m := range slices.Backward(r.Members) {
		if !m.isHold() || m.Leaving {
			continue
		}
		for _, p := range m.Static {
			r.Assignments[p].Target = m.Lease
		}
	}
	for p := range r.Assignments {
		if a := &r.Assignments[p]; a.Holder == pauseLease && a.Target != pauseLease {
			a.Holder = ""
		}
	}
}

// reassign gives a partition to its holder afresh, which then ends its claim and starts another.
func (r *roster) reassign(p int) {
	a := &r.Assignments[p]
	if i := r.find(a.Holder); i >= 0 && !r.Members[i].isHold() {
		r.Epoch++
		a.Epoch = r.Epoch
	}
}

// spread evens out the targets among dynamic members. The larger quotas go to
// those who have most already, which is what moves the fewest partitions.
func (r *roster) spread(members []membership, shares map[string]int) {
	slices.SortStableFunc(members, func(a, b membership) int { return shares[b.Lease] - shares[a.Lease] })
	room := make(map[string]int, len(members))
	for i, m := range members {
		room[m.Lease] = (len(r.Assignments)+len(members)-1-i)/len(members) - shares[m.Lease]
	}

	// A member first gives up partitions that have not reached it yet.
	for _, held := range []bool{false, true} {
		for p := range r.Assignments {
			if a := &r.Assignments[p]; room[a.Target] < 0 && (a.Holder == a.Target) == held {
				room[a.Target]++
				a.Target = ""
			}
		}
	}
	for p := range r.Assignments {
		if a := &r.Assignments[p]; a.Target == "" {
			for room[members[0].Lease] == 0 {
				members = members[1:]
			}
			a.Target = members[0].Lease
			room[a.Target]--
		}
	}
}
