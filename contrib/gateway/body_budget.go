package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	// smallBody is the most that a body may hold and still use the last eighth
	// of the budget, which keeps ordinary appends going beside large batches.
	smallBody = 16 << 10

	// A body is read in chunks, which grow from the first size to the second.
	firstChunk, maxChunk = 2 << 10, 64 << 10

	// lastRead is how long a body has to arrive once the gateway is closed.
	lastRead = 2 * time.Second
)

// A bodyBudget bounds the bytes of request bodies that a gateway holds, from
// their arrival until their requests are answered. A body pays for what has
// come, not for what it announces.
//
// Nobody waits for room. A body that needs some evicts an upload that has
// stalled, or failing that the large one that has come least far, so that of many that begin together
// some finish. With neither to evict it is refused.
type bodyBudget struct {
	limit int

	mu       sync.Mutex
	held     int
	arriving map[*upload]struct{}
	closed   bool
}

// An upload is one body's part of the budget. The budget's mutex guards its fields.
type upload struct {
	budget  *bodyBudget
	control *http.ResponseController
	chunks  [][]byte // all full but the last
	held    int
	large   bool      // by what it announces, or by what has come
	since   time.Time // when it began to wait for its present chunk
	refused bool
	stalled bool // which is why it was refused
}

func newBodyBudget(limit int) *bodyBudget {
	return &bodyBudget{limit: limit, arriving: map[*upload]struct{}{}}
}

// read returns the whole of a body, which has the given length unless that is negative.
func (u *upload) read(body io.Reader, length int64) ([]byte, error) {
	u.begin()
	var size int
	var err error
	for err == nil {
		n := min(max(size, firstChunk), maxChunk)
		if left := length - int64(size); left >= 0 && left < int64(n) {
			n = int(left) + 1 // to see the end
		}
		chunk := u.grow(n, max(length, int64(size)) > smallBody)
		if chunk == nil {
			break
		}
		n, err = fill(chunk, body)
		size += n
	}
	chunks, err := u.end(err)
	if err != nil {
		return nil, err
	}
	return bytes.Join(chunks, nil)[:size], nil
}

// fill differs from [io.ReadFull] in telling the end of a body from its being cut off.
func fill(chunk []byte, r io.Reader) (filled int, err error) {
	for filled < len(chunk) && err == nil {
		var n int
		n, err = r.Read(chunk[filled:])
		filled += n
	}
	return filled, err
}

func (u *upload) begin() {
	b := u.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.arriving[u] = struct{}{}
	if b.closed {
		u.interruptIn(lastRead)
	}
}

// end hands over the chunks, or says why the reading stopped short.
func (u *upload) end(readErr error) (chunks [][]byte, _ error) {
	b := u.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.arriving, u)
	chunks, u.chunks = u.chunks, nil
	switch {
	case u.stalled:
		return nil, overloaded.because("the gateway is at its limit of %d bytes of request bodies, and this one was arriving too slowly to keep its place", b.limit)
	case u.refused:
		return nil, overloaded.because("the gateway is at its limit of %d bytes of request bodies", b.limit)
	case b.closed && errors.Is(readErr, os.ErrDeadlineExceeded):
		return nil, errClosing
	case !errors.Is(readErr, io.EOF):
		return nil, readErr
	}
	return chunks, nil
}

func (u *upload) interruptIn(d time.Duration) {
	_ = u.control.SetReadDeadline(time.Now().Add(d)) // without deadlines, it stops at its next chunk
}

// grow adds a chunk of n bytes, or returns nil if the upload is refused.
func (u *upload) grow(n int, large bool) []byte {
	b := u.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	limit := b.limit
	if u.large = large; large {
		limit -= limit / 8
	}
	u.since = time.Now()
	for !u.refused && b.held+n > limit {
		loser := b.loserLocked(u)
		loser.refused = true
		loser.shrinkLocked(0)
		loser.chunks = nil
		if loser.stalled = u.since.Sub(loser.since) >= stallTime; loser.stalled {
			loser.interruptIn(0)
		}
	}
	if u.refused {
		return nil
	}
	chunk := make([]byte, n)
	u.chunks, u.held, b.held = append(u.chunks, chunk), u.held+n, b.held+n
	return chunk
}

// loserLocked chooses the upload to refuse when u needs room. It may be u itself.
func (b *bodyBudget) loserLocked(u *upload) *upload {
	smallest := u
	for other := range b.arriving {
		switch {
		case other.held == 0:
		case u.since.Sub(other.since) >= stallTime:
			return other
		case other.large && (!smallest.large || other.held < smallest.held):
			smallest = other
		}
	}
	return smallest
}

// shrink gives back all but keep bytes.
func (u *upload) shrink(keep int) {
	u.budget.mu.Lock()
	defer u.budget.mu.Unlock()
	u.shrinkLocked(keep)
}

func (u *upload) shrinkLocked(keep int) {
	freed := max(u.held-keep, 0)
	u.held, u.budget.held = u.held-freed, u.budget.held-freed
}

// discard reads and drops the rest of a body that was refused, after the answer
// has gone. Many clients look at no answer before they have sent everything,
// and would see only a broken connection.
func (u *upload) discard(body io.Reader) {
	u.begin()
	if u.control.Flush() == nil {
		_, _ = io.Copy(io.Discard, body) // the client may well hang up instead
	}
	_, _ = u.end(nil)
}

// close puts an end, a little later, to the bodies that are still arriving.
func (b *bodyBudget) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	b.closed = true
	for u := range b.arriving {
		u.interruptIn(lastRead)
	}
}
