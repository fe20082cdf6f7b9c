package inspect

import "time"

// How long a drop or a failure counts as trouble.
const recentFor = 15 * time.Second

// A trouble is what is wrong with a subscription or a group. The greater comes first on the page.
type trouble uint8

const (
	healthy trouble = iota
	unattended
	failing
	backedUp
	blocked
	dropping
)

func (t trouble) MarshalText() ([]byte, error) {
	return []byte([...]string{"healthy", "unattended", "failing", "backed up", "blocked", "dropping"}[t]), nil
}

// A mark is what one survey leaves for the next about a subscription or a group.
type mark struct{ lost, failed watch }

// A watch tells whether a count has risen lately.
type watch struct {
	count uint64
	until int64 // when its last rise stops being recent
}

// see takes the count at this moment, and reports whether it has risen lately. With no baseline,
// nothing is known of when it rose.
func (w *watch) see(count uint64, now time.Time, baseline bool) bool {
	if baseline && count > w.count {
		w.until = now.Add(recentFor).UnixMilli()
	}
	w.count = count
	return now.UnixMilli() < w.until
}

// nearlyFull reports whether a backlog takes up four fifths of a capacity, if there is one.
func nearlyFull(backlog uint64, capacity int) bool {
	return capacity > 0 && backlog >= uint64(capacity-capacity/5)
}
