package stream

import (
	"math"
	"net/url"
	"strconv"
	"time"
)

// A cursor is a group's place in one partition. Each holder stamps it with the
// epoch of its assignment before reading, and every commit is a swap, so a former
// holder's commits fail.
type cursor struct {
	Epoch      uint64 `json:"epoch"`
	Next       uint64 `json:"next"`                 // the first offset that is not handled
	Lost       uint64 `json:"lost,omitempty"`       // events ever removed unread
	Unreported uint64 `json:"unreported,omitempty"` // those of them that no handled record has told of
	Failures   uint64 `json:"failures,omitempty"`   // failed attempts at Next
	RetryAt    uint64 `json:"retry_at,omitempty"`   // Unix nanoseconds
	LastError  text   `json:"last_error,omitempty"` // of the event at Next

	// These find an event that kills its member: see crash.go.
	Suspect  uint64 `json:"suspect,omitempty"`  // a member died at some offset below this
	Crashes  uint32 `json:"crashes,omitempty"`  // deaths that are charged to Next
	Unplaced uint8  `json:"unplaced,omitempty"` // deaths that are not yet charged to any event
	Placed   bool   `json:"placed,omitempty"`   // one has been, so every call below Suspect is counted
	Held     bool   `json:"held,omitempty"`     // the holder has not let go
	Trying   bool   `json:"trying,omitempty"`   // a death now is charged to Next

	Blocked bool `json:"blocked,omitempty"` // waiting for room for a dead letter
}

// appendJSON appends what json.Marshal would return. Commits are frequent
// enough that they should not allocate.
func (c *cursor) appendJSON(b []byte) []byte {
	b = strconv.AppendUint(append(b, `{"epoch":`...), c.Epoch, 10)
	b = strconv.AppendUint(append(b, `,"next":`...), c.Next, 10)
	optional := func(name string, v uint64) {
		if v != 0 {
			b = strconv.AppendUint(append(b, name...), v, 10)
		}
	}
	optional(`,"lost":`, c.Lost)
	optional(`,"unreported":`, c.Unreported)
	optional(`,"failures":`, c.Failures)
	optional(`,"retry_at":`, c.RetryAt)
	if c.LastError != "" {
		b = append(append(append(b, `,"last_error":"`...), url.QueryEscape(string(c.LastError))...), '"')
	}
	optional(`,"suspect":`, c.Suspect)
	optional(`,"crashes":`, uint64(c.Crashes))
	optional(`,"unplaced":`, uint64(c.Unplaced))
	flag := func(field string, set bool) {
		if set {
			b = append(b, field...)
		}
	}
	flag(`,"placed":true`, c.Placed)
	flag(`,"held":true`, c.Held)
	flag(`,"trying":true`, c.Trying)
	flag(`,"blocked":true`, c.Blocked)
	return append(b, '}')
}

// reach moves c up to the offset that was read next, and returns how many
// events were lost on the way.
func (c *cursor) reach(offset uint64) (gap uint64) {
	if gap = offset - c.Next; gap > 0 {
		c.advance(offset)
		c.Lost += gap
		c.Unreported += gap
	}
	return gap
}

// advance moves c to a later offset, and forgets what concerned the event at Next.
func (c *cursor) advance(to uint64) {
	c.Next, c.Failures, c.RetryAt, c.Crashes, c.Trying, c.Blocked = to, 0, 0, 0, false, false
	c.LastError = ""
	if to >= c.Suspect {
		c.dropSuspicion()
	}
}

// skip moves c past a record that no handler has seen.
func (c *cursor) skip() { c.advance(c.Next + 1) }

// pass moves c past a record that a handler has seen, along with its Lost.
func (c *cursor) pass() {
	c.skip()
	c.Unreported = 0
}

func (c *cursor) attempt() int { return int(c.Failures) + 1 }

// countFailure stops where attempt would overflow on 32 bits.
func (c *cursor) countFailure() { c.Failures = min(c.Failures+1, Forever-1) }

// wallClock is the clock of RetryAt. Unlike that of a pause, it may step.
var wallClock = time.Now

// retryAfter notes that the event is to be tried again after a pause, and so needs no dead letter.
func (c *cursor) retryAfter(pause time.Duration) {
	c.RetryAt, c.Blocked = uint64(wallClock().UnixNano())+uint64(pause), false
}

// retryTime returns RetryAt, or the zero time.
func (c *cursor) retryTime() time.Time {
	if c.RetryAt == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(min(c.RetryAt, math.MaxInt64)))
}

// untilRetry returns how long it is until RetryAt, by the wall clock.
func (c *cursor) untilRetry() time.Duration {
	now := uint64(wallClock().UnixNano())
	return time.Duration(min(max(c.RetryAt, now)-now, math.MaxInt64))
}
