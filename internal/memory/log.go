package memory

import (
	"context"
	"io"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// maxBatch bounds how long a reader holds the log's lock.
const maxBatch = 256

// A slot is an entry at rest. The fields that most entries lack are kept
// apart, since the ring's size decides the cost of collecting garbage.
type slot struct {
	key    string
	value  any
	stored int64 // Unix nanoseconds; never falls along the log
	extra  *extra
}

type extra struct {
	id      string
	time    time.Time
	headers map[string]string
	data    []byte
}

type log struct {
	settings *atomic.Pointer[driver.Settings]

	mu          sync.Mutex
	ring        []slot // its length is a power of two, and grows on demand
	first, next uint64
	latest      int64             // when the newest entry was stored
	ids         map[string]uint64 // of held entries only
	waiting     []*reader
	err         error
}

func (l *log) slotLocked(offset uint64) *slot { return &l.ring[offset&uint64(len(l.ring)-1)] }

func (l *log) Append(_ context.Context, entries []driver.Entry) (n int, err error) {
	now := time.Now().UnixNano()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refreshLocked(); err != nil {
		return 0, err
	}
	l.latest = max(l.latest, now)
	for n < len(entries) && err == nil {
		if err = l.appendLocked(&entries[n]); err == nil {
			n++
		}
	}
	l.wakeLocked()
	return n, err
}

func (l *log) appendLocked(e *driver.Entry) error {
	settings := l.settings.Load()
	if e.ID != "" {
		offset, held := l.ids[e.ID]
		if held && time.Duration(l.latest-l.slotLocked(offset).stored) < settings.DedupeWindow {
			e.Offset, e.Duplicate = offset, true
			return nil
		}
	}
	if l.next-l.first >= uint64(settings.MaxEvents) {
		if settings.OnFull != driver.DropOldest {
			return driver.ErrFull
		}
		l.trimLocked(l.first + 1)
	}
	if l.next-l.first == uint64(len(l.ring)) {
		l.growLocked()
	}

	s := l.slotLocked(l.next)
	s.key, s.value, s.stored = e.Key, e.Value, l.latest
	if e.ID != "" || !e.Time.IsZero() || e.Headers != nil || e.Data != nil {
		s.extra = &extra{id: e.ID, time: e.Time, headers: e.Headers, data: e.Data}
	}
	if e.ID != "" {
		if l.ids == nil {
			l.ids = map[string]uint64{}
		}
		l.ids[e.ID] = l.next
	}
	e.Offset, e.Duplicate = l.next, false
	l.next++
	return nil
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
		now := time.Now().UnixNano()
		for l.first < l.next && time.Duration(now-l.slotLocked(l.first).stored) >= settings.MaxAge {
			l.trimLocked(l.first + 1)
		}
	}
	return l.err
}

func (l *log) trimLocked(before uint64) {
	for ; l.first < before; l.first++ {
		s := l.slotLocked(l.first)
		if s.extra != nil && l.ids[s.extra.id] == l.first {
			delete(l.ids, s.extra.id)
		}
		*s = slot{}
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
	l.ring, l.ids, l.first, l.err = nil, nil, l.next, err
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
		return !time.Unix(0, l.slotLocked(l.first+uint64(i)).stored).Before(t)
	})
	return l.first + uint64(i), err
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

type reader struct {
	log         *log
	next, until uint64
	batch       []driver.Entry
	wake        chan struct{}
	listed      bool // in log.waiting; guarded by log.mu
}

func (r *reader) Next(ctx context.Context) ([]driver.Entry, error) {
	for {
		if err := r.fill(); err != nil {
			return nil, err
		}
		if len(r.batch) > 0 {
			return r.batch, nil
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// fill copies what is ready into the batch, or else asks to be woken.
func (r *reader) fill() error {
	clear(r.batch)
	r.batch = r.batch[:0]

	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refreshLocked(); err != nil {
		return err
	}
	r.next = max(r.next, l.first)
	if r.next >= r.until {
		return io.EOF
	}
	if r.next >= l.next {
		if !r.listed {
			r.listed, l.waiting = true, append(l.waiting, r)
		}
		return nil
	}

	n := int(min(l.next-r.next, r.until-r.next, maxBatch))
	r.batch = slices.Grow(r.batch, n)[:n]
	for i := range r.batch {
		s, e := l.slotLocked(r.next), &r.batch[i]
		e.Key, e.Value, e.Offset = s.key, s.value, r.next
		if x := s.extra; x != nil {
			e.ID, e.Time, e.Headers, e.Data = x.id, x.time, x.headers, x.data
		}
		if e.Time.IsZero() {
			e.Time = time.Unix(0, s.stored)
		}
		r.next++
	}
	return nil
}

func (r *reader) Close() {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other *reader) bool { return other == r })
}
