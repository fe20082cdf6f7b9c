package memory

import (
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A slot is an entry at rest. It is kept small, since the ring's size decides
// how often an append misses the cache, and the cost of collecting garbage.
type slot struct {
	key   string
	value any
	stamp
}

// A stamp is a moment, as the time since a recent reading of the wall clock.
// The monotonic clock alone is much cheaper to read, and it keeps stamps in
// order and ages right when the wall clock is set.
type stamp struct {
	*extra
	after time.Duration
}

// An extra holds that reading, and the fields that most entries lack. Entries
// that lack them all share one.
type extra struct {
	base    time.Time
	id      string
	time    time.Time
	headers map[string]string
	data    []byte
}

func (s stamp) stored() time.Time { return s.base.Add(s.after) }

func (s stamp) age() time.Duration { return time.Since(s.base) - s.after }

// advance moves s to the present.
func (s *stamp) advance() {
	if s.extra != nil {
		s.after = time.Since(s.base)
	}
	if s.extra == nil || s.after > time.Second {
		*s = stamp{extra: &extra{base: time.Now()}}
	}
}

// unpack sets e, except for what an append or a read decides.
func (s *slot) unpack(e *driver.Entry) {
	e.Key, e.ID, e.Time, e.Headers, e.Data, e.Value = s.key, s.id, s.time, s.headers, s.data, s.value
	if e.Time.IsZero() {
		e.Time = s.stored()
	}
}
