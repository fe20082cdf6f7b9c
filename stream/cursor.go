package stream

import (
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
	Blocked    bool   `json:"blocked,omitempty"`    // waiting for room for a dead letter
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
	if c.Blocked {
		b = append(b, `,"blocked":true`...)
	}
	return append(b, '}')
}

// reach moves c up to the offset that was read next, and returns how many
// events were lost on the way.
func (c *cursor) reach(offset uint64) (gap uint64) {
	if gap = offset - c.Next; gap > 0 {
		c.Next, c.Failures, c.RetryAt = offset, 0, 0
		c.Lost += gap
		c.Unreported += gap
	}
	return gap
}

// skip moves c past a record that no handler has seen.
func (c *cursor) skip() { c.Next, c.Failures, c.RetryAt = c.Next+1, 0, 0 }

// pass moves c past a record that a handler has seen, along with its Lost.
func (c *cursor) pass() {
	c.skip()
	c.Unreported = 0
}

func (c *cursor) attempt() int { return int(c.Failures) + 1 }

// fail counts a failed attempt and sets the time of the next. It reports
// false, and changes nothing, if there is to be no next.
func (c *cursor) fail(p *policy, cause error) (retry bool) {
	if c.attempt() >= p.Attempts || isPermanent(cause) {
		return false
	}
	c.RetryAt = uint64(time.Now().UnixNano()) + uint64(p.pause(c.attempt()))
	c.Failures++
	return true
}

// pause returns how long it is until the record at c may be tried.
func (c *cursor) pause() time.Duration {
	if c.RetryAt == 0 {
		return 0
	}
	now := uint64(time.Now().UnixNano())
	return time.Duration(max(c.RetryAt, now) - now)
}
