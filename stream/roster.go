package stream

import (
	"slices"
	"time"
)

// A roster is a group's one record of its members and who holds what. There is
// no leader: whoever changes it also rebalances it, in the same swap.
type roster struct {
	ID       groupID `json:"id"`
	Name     text    `json:"name"`
	Policy   policy  `json:"policy"`
	Epoch    uint64  `json:"epoch"` // the latest given to a grant or a move
	Move     *move   `json:"move,omitempty"`
	Deleting bool    `json:"deleting,omitempty"`
	Seats    []seat  `json:"seats,omitempty"`
	Grants   []grant `json:"grants"` // by partition
}

// A move is a creation or a seek that has yet to reach every cursor. Nobody
// joins until it has.
type move struct {
	Epoch uint64   `json:"epoch"`
	To    []origin `json:"to"`
}

// A seat is one session of a member.
type seat struct {
	Lease   string        `json:"lease"`
	Member  string        `json:"member"`
	Timeout time.Duration `json:"timeout"`
	Static  []int         `json:"static,omitempty"`
	Leaving bool          `json:"leaving,omitempty"`
}

// A grant says, by their leases, who holds a partition and who should. The
// partition changes hands only when its holder lets go or loses its seat.
type grant struct {
	Holder string `json:"holder,omitempty"`
	Target string `json:"target,omitempty"`
	Epoch  uint64 `json:"epoch,omitempty"`
}

func newRoster(name string, metadata map[string]string, origins []origin) roster {
	r := roster{ID: groupID(newToken()), Name: text(name), Policy: defaultPolicy, Grants: make([]grant, len(origins))}
	r.Policy.Metadata = cloneMap(metadata)
	r.move(origins)
	return r
}

func (r *roster) move(to []origin) {
	r.Epoch++
	r.Move = &move{r.Epoch, to}
}

// find returns the index of the lease's seat, or -1.
func (r *roster) find(lease string) int {
	return slices.IndexFunc(r.Seats, func(s seat) bool { return s.Lease == lease })
}

func (r *roster) unseat(lease string) {
	r.Seats = slices.DeleteFunc(r.Seats, func(s seat) bool { return s.Lease == lease })
}

// rebalance picks a target for each partition, and grants those that nobody holds.
func (r *roster) rebalance() {
	staying := slices.DeleteFunc(slices.Clone(r.Seats), func(s seat) bool { return s.Leaving })
	shares := make(map[string]int, len(staying))
	for _, s := range staying {
		shares[s.Lease] = 0
	}
	for p := range r.Grants {
		g := &r.Grants[p]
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
			if r.Grants[p].Target == "" {
				r.Grants[p].Target = s.Lease
			}
		}
	}

	for p := range r.Grants {
		if g := &r.Grants[p]; g.Holder == "" || r.find(g.Holder) < 0 {
			if g.Holder, g.Epoch = g.Target, 0; g.Holder != "" {
				r.Epoch++
				g.Epoch = r.Epoch
			}
		}
	}
}

// spread evens out the targets among dynamic members. The larger quotas go to
// those who have most already, which is what moves the fewest partitions.
func (r *roster) spread(seats []seat, shares map[string]int) {
	slices.SortStableFunc(seats, func(a, b seat) int { return shares[b.Lease] - shares[a.Lease] })
	room := make(map[string]int, len(seats))
	for i, s := range seats {
		room[s.Lease] = (len(r.Grants)+len(seats)-1-i)/len(seats) - shares[s.Lease]
	}

	// A member first gives up partitions that have not reached it yet.
	for _, held := range []bool{false, true} {
		for p := range r.Grants {
			if g := &r.Grants[p]; room[g.Target] < 0 && (g.Holder == g.Target) == held {
				room[g.Target]++
				g.Target = ""
			}
		}
	}
	for p := range r.Grants {
		if g := &r.Grants[p]; g.Target == "" {
			for room[seats[0].Lease] == 0 {
				seats = seats[1:]
			}
			g.Target = seats[0].Lease
			room[g.Target]--
		}
	}
}
