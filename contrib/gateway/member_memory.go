package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// roomPatience is how long a poll waits for the others to settle or send something.
const roomPatience = time.Second

var (
	errHeldFull   = errors.New("members hold too much that they have not settled")
	errCrowdedOut = errors.New("the member was dismissed, as others hold too much")
)

func recordBytes(r record) int64 {
	n := len(r.Key) + len(r.ID) + len(r.Value) + eventOverhead
	for name, value := range r.Headers {
		n += len(name) + len(value)
	}
	return int64(n)
}

// heldTotal sums what a gateway's members hold. Polls that are waiting already
// can take it past its limit, which is why members may be dismissed.
type heldTotal struct {
	limit int64

	mu    sync.Mutex
	bytes int64
	room  chan struct{} // closed when bytes falls below the limit; nil unless a poll waits
}

func (t *heldTotal) add(n int64) (total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes += n; t.bytes < t.limit && t.room != nil {
		close(t.room)
		t.room = nil
	}
	return t.bytes
}

// full returns nil if there is room, or else a channel that is closed when there is.
func (t *heldTotal) full() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes >= t.limit && t.room == nil {
		t.room = make(chan struct{})
	}
	return t.room
}

// heldEvents lists what has been read for one member, polled or not, until it is settled.
type heldEvents struct {
	total *heldTotal

	mu         sync.Mutex
	partitions map[int][]heldEvent // by offset; nil once the member has ended
	bytes      int64
}

type heldEvent struct {
	offset  uint64
	bytes   int64
	verdict verdict
}

func findHeld(events []heldEvent, offset uint64) (int, bool) {
	return slices.BinarySearchFunc(events, offset, func(e heldEvent, offset uint64) int { return cmp.Compare(e.offset, offset) })
}

// add reports false if the member must be dismissed for want of room.
func (h *heldEvents) add(r record, v verdict) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.partitions == nil {
		return true
	}
	events := h.partitions[r.Partition]
	i, _ := findHeld(events, r.Offset) // short of the end if the partition is being read again
	h.releaseLocked(events[i:])
	size := recordBytes(r)
	h.partitions[r.Partition] = append(events[:i], heldEvent{r.Offset, size, v})
	h.bytes += size
	return (h.total.add(size)-h.bytes)/2 < h.total.limit
}

func (h *heldEvents) releaseLocked(events []heldEvent) {
	var size int64
	for _, e := range events {
		size += e.bytes
	}
	if size > 0 {
		h.bytes -= size
		h.total.add(-size)
	}
}

// verdict returns what the filter said of a record when it was read.
func (h *heldEvents) verdict(r record) (_ verdict, known bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i, found := findHeld(h.partitions[r.Partition], r.Offset); found {
		return h.partitions[r.Partition][i].verdict, true
	}
	return 0, false
}

// settleBefore releases a partition's events up to an offset, but not that one.
func (h *heldEvents) settleBefore(partition int, offset uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	events := h.partitions[partition]
	i, _ := findHeld(events, offset)
	if h.releaseLocked(events[:i]); i == len(events) {
		delete(h.partitions, partition)
	} else {
		h.partitions[partition] = events[i:]
	}
}

// releaseMoved releases the partitions that have gone to other members.
func (h *heldEvents) releaseMoved(moved func(partition int) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for p, events := range h.partitions {
		if moved(p) {
			h.releaseLocked(events)
			delete(h.partitions, p)
		}
	}
}

func (h *heldEvents) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total.add(-h.bytes)
	h.partitions, h.bytes = nil, 0
}

// awaitRoom lets a member that holds events go on at once, since only it can settle them.
func (h *heldEvents) awaitRoom(ctx context.Context) error {
	h.mu.Lock()
	holds := h.bytes > 0
	h.mu.Unlock()
	room := h.total.full()
	if holds || room == nil {
		return nil
	}
	select {
	case <-room:
		return nil
	case <-time.After(roomPatience):
	case <-ctx.Done():
	}
	return errHeldFull
}

// A pageBudget bounds the events in the polls and pages of dead letters that are being sent.
type pageBudget struct {
	*semaphore.Weighted
	limit int64
}

func newPageBudget(limit int64) pageBudget { return pageBudget{semaphore.NewWeighted(limit), limit} }

// A reservedPage is a page that counts against a budget until it is released.
type reservedPage struct {
	*page
	budget   pageBudget
	reserved int64
}

// addRecord encodes a record only if there is room for it. The first waits for
// room, and fails without; a later one ends the page.
func (p *reservedPage) addRecord(ctx context.Context, r record, encode func() []byte) (added bool, err error) {
	size := min(recordBytes(r), p.budget.limit)
	if p.reserved == 0 {
		ctx, cancel := context.WithTimeout(ctx, roomPatience)
		defer cancel()
		if p.budget.Acquire(ctx, size) != nil {
			return false, overloaded.because("the gateway is sending its limit of %d bytes of polled events and dead letters", p.budget.limit)
		}
	} else if p.count == 0 || !p.budget.TryAcquire(size) {
		return false, nil
	}
	p.reserved += size
	return p.add(encode()), nil
}

func (p *reservedPage) release() { p.budget.Release(p.reserved) }
