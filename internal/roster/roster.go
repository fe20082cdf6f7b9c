// Package roster is an ordered list with constant-time snapshots, additions and removals.
//
// A removed member stays in place, marked by its own Gone method, until enough have gone to pay
// for a copy. No element is ever overwritten, so a snapshot can be read without the owner's lock.
package roster

// A Member knows whether it has left its list.
type Member interface{ Gone() bool }

// A list of up to this many is copied at every removal, so that it lets go of a member at once.
const short = 32

// A List holds members in the order that they were added. The zero List is empty.
type List[M Member] struct {
	members []M
	gone    int
}

// Snapshot returns the members, some of which may be gone. The caller must not change it.
func (l *List[M]) Snapshot() []M { return l.members }

// Len is the number of members that are not gone.
func (l *List[M]) Len() int { return len(l.members) - l.gone }

// Add appends m.
func (l *List[M]) Add(m M) { l.members = append(l.members, m) }

// Left tells the list that one of its members has just gone.
func (l *List[M]) Left() {
	l.gone++
	if len(l.members) > short && l.gone < l.Len() {
		return
	}
	kept := make([]M, 0, l.Len())
	for _, m := range l.members {
		if !m.Gone() {
			kept = append(kept, m)
		}
	}
	l.members, l.gone = kept, 0
}
