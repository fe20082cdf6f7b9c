package inspect

import "time"

const (
	recentFor = 15 * time.Second // how long a drop, a failure or a long wait counts as trouble
	longWait  = 10 * time.Second
	longBurst = 2 * time.Second // how long a queue that keeps up may be short of room
)

// A trouble is what is wrong with a subscription, a stream or a group. The greater comes first on the page.
type trouble uint8

const (
	healthy trouble = iota
	deadLetters
	filterErrors
	lagging
	unattended
	failing
	paused
	backedUp
	blocked
	damaged
	full
	dropping
)

var troubleNames = [...]string{
	healthy: "healthy", deadLetters: "dead letters", filterErrors: "filter errors", lagging: "lagging",
	unattended: "unattended", failing: "failing", paused: "paused", backedUp: "backed up",
	blocked: "blocked", damaged: "damaged", full: "full", dropping: "dropping",
}

func (t trouble) MarshalText() ([]byte, error) { return []byte(troubleNames[t]), nil }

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

// A probe follows one event at a time through a backlog, to tell whether events wait long.
type probe struct {
	place uint64 // how many events will be done once that one is
	since int64  // when it was the newest
	until int64  // when the last long wait stops being recent
}

// see takes how many events are done and how many wait, and reports whether any has waited long lately.
func (p *probe) see(done, waiting uint64, now time.Time) bool {
	switch {
	case waiting == 0:
		*p = probe{}
	case done >= p.place:
		p.place, p.since = done+waiting, now.UnixMilli()
	case now.UnixMilli()-p.since >= longWait.Milliseconds():
		p.until = now.Add(recentFor).UnixMilli()
	}
	return now.UnixMilli() < p.until
}

// A streak tells whether something has been true at every look for some time.
type streak struct {
	since int64 // 0 if it was false at the last look
}

// see takes whether it is true at this moment, and reports whether it has been so for the given length.
// Without a baseline, an earlier look at which it was false, it is taken to have been true all along.
func (s *streak) see(holds bool, length time.Duration, now time.Time, baseline bool) bool {
	switch {
	case !holds:
		s.since = 0
	case !baseline:
		s.since = 1
	case s.since == 0:
		s.since = now.UnixMilli()
	}
	return holds && now.UnixMilli()-s.since >= length.Milliseconds()
}

// nearlyFull reports whether a backlog takes up four fifths of a capacity, if there is one.
func nearlyFull(backlog uint64, capacity int) bool {
	return capacity > 0 && backlog >= uint64(capacity-capacity/5)
}
