package gateway

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// fetchReserve is the most that a fetch brings: its last event may be of the largest size.
	fetchReserve = fetchBytes + 1<<20

	// maxParked is how many replays stay open between fetches. Each holds what
	// the engine has read ahead for it.
	maxParked = 32
)

// A replayBudget bounds the memory of all followers that read from the store:
// the events that they have fetched and not yet written, and their open replays.
type replayBudget struct {
	limit   int
	bytes   *semaphore.Weighted
	waiting atomic.Int64 // followers, for bytes

	mu     sync.Mutex
	parked []parkedReplay // the longest unused first
}

type parkedReplay struct {
	*replay
	owner *follower
}

// A replayShare is the bytes that one follower holds.
type replayShare struct {
	budget *replayBudget
	held   int
}

func newReplayBudget(limit int) *replayBudget {
	return &replayBudget{limit: limit, bytes: semaphore.NewWeighted(int64(limit))}
}

// reserve waits, in order of arrival, for room for one fetch.
func (b *replayBudget) reserve(ctx context.Context) (*replayShare, error) {
	n := min(fetchReserve, b.limit)
	if !b.bytes.TryAcquire(int64(n)) {
		b.waiting.Add(1)
		defer b.waiting.Add(-1)
		if b.bytes.Acquire(ctx, int64(n)) != nil {
			return nil, overloaded.because("the gateway is at its limit of %d bytes of stored events on their way to followers", b.limit)
		}
	}
	return &replayShare{b, n}, nil
}

// shrink gives back all but keep bytes.
func (s *replayShare) shrink(keep int) {
	freed := max(s.held-keep, 0)
	s.held -= freed
	s.budget.bytes.Release(int64(freed))
}

// watch disconnects a client that stalls while others wait for room, until stop is called.
func (b *replayBudget) watch(o *output) (stop func()) {
	stopped := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		tick := time.NewTicker(stallTime / 8)
		defer tick.Stop()
		step, since := o.steps.Load(), time.Now()
		for {
			select {
			case <-stopped:
				return
			case <-tick.C:
			}
			if !o.stuckAt(step) {
				step, since = o.steps.Load(), time.Now()
			} else if time.Since(since) >= stallTime && b.waiting.Load() > 0 {
				o.cut()
			}
		}
	})
	return func() {
		close(stopped)
		watching.Wait()
	}
}

// park keeps a follower's replay for its next fetch, and may close another's to make room.
func (b *replayBudget) park(owner *follower, r *replay) {
	var evicted *replay
	b.mu.Lock()
	if b.parked = append(b.parked, parkedReplay{r, owner}); len(b.parked) > maxParked {
		evicted = b.parked[0].replay
		b.parked = slices.Delete(b.parked, 0, 1)
	}
	b.mu.Unlock()
	evicted.close()
}

// unpark returns the replay that a follower parked, or nil if there is none.
func (b *replayBudget) unpark(owner *follower) *replay {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.parked, func(p parkedReplay) bool { return p.owner == owner })
	if i < 0 {
		return nil
	}
	r := b.parked[i].replay
	b.parked = slices.Delete(b.parked, i, i+1)
	return r
}
