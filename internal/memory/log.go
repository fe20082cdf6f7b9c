package memory

import (
	"context"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

type log struct {
	settings *atomic.Pointer[driver.Settings]

	mu          sync.Mutex
	ring        []slot // its length is a power of two, and grows on demand
	first, next uint64
	latest      stamp             // when the newest entry was stored
	ids         map[string]uint64 // of held entries only
	slab        any               // the *slab[T] that TryAppend used last
	waiting     []*reader
	err         error

	_ [64]byte // keeps the next log's lock off this one's cache lines
}

func (l *log) slotLocked(offset uint64) *slot { return &l.ring[offset&uint64(len(l.ring)-1)] }

func (l *log) Append(_ context.Context, entries []driver.Entry) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refreshLocked(); err != nil {
		return 0, err
	}
	defer l.wakeLocked()
	for n := range entries {
		e := &entries[n]
		if e.Offset, e.Duplicate = l.findLocked(e.ID); e.Duplicate {
			continue
		}
		if !l.makeRoomLocked() {
			return n, driver.ErrFull
		}
		var x *extra
		if e.ID != "" || !e.Time.IsZero() || e.Headers != nil || e.Data != nil {
			x = &extra{id: e.ID, time: e.Time, headers: e.Headers, data: e.Data}
		}
		e.Offset = l.pushLocked(e.Key, e.Value, x)
	}
	return len(entries), nil
}

// findLocked returns the offset of the entry that an ID would repeat.
func (l *log) findLocked(id string) (offset uint64, found bool) {
	if id == "" {
		return 0, false
	}
	offset, held := l.ids[id]
	return offset, held && l.slotLocked(offset).age() < l.settings.Load().DedupeWindow
}

// makeRoomLocked reports whether the log can take one more entry.
func (l *log) makeRoomLocked() bool {
	if settings := l.settings.Load(); l.next-l.first >= uint64(settings.MaxEvents) {
		if settings.OnFull != driver.DropOldest {
			return false
		}
		l.trimLocked(l.first + 1)
	}
	if l.next-l.first == uint64(len(l.ring)) {
		l.growLocked()
	}
	return true
}

// pushLocked stores an entry for which there is room, and returns its offset.
func (l *log) pushLocked(key string, value any, x *extra) uint64 {
	s := l.slotLocked(l.next)
	s.key, s.value, s.after = key, value, 0
	// The slot is seldom in the processor's cache. Writing to both its ends
	// first has it fetched while the clock is read.
	l.latest.advance()
	s.stamp = l.latest
	if x != nil {
		x.base, s.extra = s.base, x
	}
	if s.id != "" {
		if l.ids == nil {
			l.ids = map[string]uint64{}
		}
		l.ids[s.id] = l.next
	}
	l.next++
	return l.next - 1
}

func (l *log) growLocked() {
	old := l.ring
	l.ring = make([]slot, max(8, 2*len(old)))
	for offset := l.first; offset < l.next; offset++ {
		*l.slotLocked(offset) = old[offset&uint64(len(old)-1)]
	}
}

// refreshLocked begins every operation. Applying retention here spares the log a timer.
func (l *log) refreshLocked() error {
	settings := l.settings.Load()
	if limit := uint64(settings.MaxEvents); l.next-l.first > limit {
		l.trimLocked(l.next - limit)
	}
	if settings.MaxAge > 0 {
		for l.first < l.next && l.slotLocked(l.first).age() >= settings.MaxAge {
			l.trimLocked(l.first + 1)
		}
	}
	return l.err
}

// runLocked returns the slots from one offset up to another, or up to where the ring wraps.
func (l *log) runLocked(from, until uint64) []slot {
	run := l.ring[from&uint64(len(l.ring)-1):]
	return run[:min(until-from, uint64(len(run)))]
}

func (l *log) trimLocked(before uint64) {
	for l.first < before {
		run := l.runLocked(l.first, before)
		for i := 0; i < len(run) && len(l.ids) > 0; i++ {
			if id := run[i].id; id != "" && l.ids[id] == l.first+uint64(i) {
				delete(l.ids, id)
			}
		}
		clear(run)
		l.first += uint64(len(run))
	}
}

func (l *log) wakeLocked() {
	for i, r := range l.waiting {
		select {
		case r.wake <- struct{}{}:
		default:
		}
		r.listed, l.waiting[i] = false, nil
	}
	l.waiting = l.waiting[:0]
}

func (l *log) end(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ring, l.ids, l.slab, l.first, l.err = nil, nil, nil, l.next, err
	l.wakeLocked()
}

func (l *log) Bounds(context.Context) (driver.Bounds, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refreshLocked()
	return driver.Bounds{First: l.first, Next: l.next}, err
}

func (l *log) OffsetAt(_ context.Context, t time.Time) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refreshLocked()
	i := sort.Search(int(l.next-l.first), func(i int) bool {
		return !l.slotLocked(l.first + uint64(i)).stored().Before(t)
	})
	return l.first + uint64(i), err
}

func (l *log) StoredAt(_ context.Context, offset uint64) (time.Time, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refreshLocked(); err != nil || max(offset, l.first) >= l.next {
		return time.Time{}, err
	}
	return l.slotLocked(max(offset, l.first)).stored().Round(0), nil
}

func (l *log) Trim(_ context.Context, before uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trimLocked(min(before, l.next))
	return l.err
}

func (l *log) Reader(from, until uint64) driver.Reader {
	return &reader{log: l, next: from, until: until, wake: make(chan struct{}, 1)}
}
