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
	return slices.IndexFunc(r.Members, func(s membership) bool { return s.Lease == lease })
}

func (r *roster) removeMember(lease string) {
	r.Members = slices.DeleteFunc(r.Members, func(s membership) bool { return s.Lease == lease })
}

// rebalance picks a target for each partition, and assigns those that nobody holds.
func (r *roster) rebalance() {
	staying := slices.DeleteFunc(slices.Clone(r.Members), func(s membership) bool { return s.Leaving })
	shares := make(map[string]int, len(staying))
	for _, s := range staying {
		shares[s.Lease] = 0
	}
	for p := range r.Assignments {
		g := &r.Assignments[p]
		if _, ok := shares[g.Target]; ok {
			shares[g.Target]++
		} else {
			g.Target = ""
		}
	}
	if len(staying) > 0 && staying[0].Static == nil {
		r.spread(staying, shares)
	}
	for _, s := range staying {
		for _, p := range s.Static {
			if r.Assignments[p].Target == "" {
				r.Assignments[p].Target = s.Lease
			}
		}
	}

	for p := range r.Assignments {
		if g := &r.Assignments[p]; g.Holder == "" || r.find(g.Holder) < 0 {
			if g.Holder, g.Epoch = g.Target, 0; g.Holder != "" {
				r.Epoch++
				g.Epoch = r.Epoch
			}
		}
	}
}

// spread evens out the targets among dynamic members. The larger quotas go to
// those who have most already, which is what moves the fewest partitions.
func (r *roster) spread(members []membership, shares map[string]int) {
	slices.SortStableFunc(members, func(a, b membership) int { return shares[b.Lease] - shares[a.Lease] })
	room := make(map[string]int, len(members))
	for i, s := range members {
		room[s.Lease] = (len(r.Assignments)+len(members)-1-i)/len(members) - shares[s.Lease]
	}

	// A member first gives up partitions that have not reached it yet.
	for _, held := range []bool{false, true} {
		for p := range r.Assignments {
			if g := &r.Assignments[p]; room[g.Target] < 0 && (g.Holder == g.Target) == held {
				room[g.Target]++
				g.Target = ""
			}
		}
	}
	for p := range r.Assignments {
		if g := &r.Assignments[p]; g.Target == "" {
			for room[members[0].Lease] == 0 {
				members = members[1:]
			}
			g.Target = members[0].Lease
			room[g.Target]--
		}
	}
}
