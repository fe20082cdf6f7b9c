package memory

import (
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
)

// A slab holds values that are neighbours in a log, so that they cost one
// allocation and are freed about when the log lets go of them.
type slab[T any] struct {
	values []T
	used   int
}

const slabBytes = 512

func (s *slab[T]) keep(v T) *T {
	if s.used == len(s.values) {
		s.values, s.used = make([]T, max(1, slabBytes/max(1, reflect.TypeFor[T]().Size()))), 0
	}
	kept := &s.values[s.used]
	*kept = v
	s.used++
	return kept
}

// A Receipt is the outcome of [TryAppend].
type Receipt struct {
	Offset        uint64
	Duplicate, OK bool
}

// TryAppend is [driver.Log.Append] for one value, without the allocations that
// a call through the interface forces. It is not OK, and has stored nothing,
// if the log is another driver's or Append would return an error.
func TryAppend[T any](to driver.Log, key, id string, v T) Receipt {
	l, ok := to.(*log)
	if !ok {
		return Receipt{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refreshLocked() != nil {
		return Receipt{}
	}
	if offset, found := l.findLocked(id); found {
		return Receipt{Offset: offset, Duplicate: true, OK: true}
	}
	if !l.makeRoomLocked() {
		return Receipt{}
	}

	s, ok := l.slab.(*slab[T])
	if !ok {
		s = new(slab[T])
		l.slab = s
	}
	var x *extra
	if id != "" {
		x = &extra{id: id}
	}
	l.wakeLocked()
	return Receipt{Offset: l.pushLocked(key, s.keep(v), x), OK: true}
}
