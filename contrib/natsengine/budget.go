package natsengine

import (
	"sync"

	"golang.org/x/sync/semaphore"
)

// The parts of an engine's read-ahead budget. Together they are 32 MiB, half of
// what a server queues for a client before it disconnects it as a slow consumer.
const (
	backlogBytes = 16 << 20
	idleBytes    = 8 << 20
	singlePulls  = 8 // of up to maxMessage each

	maxBacklogShare = 2 * maxMessage
	maxIdleShare    = 64 << 10
)

// A budget bounds what all the readers of an engine have fetched ahead of their
// callers. Idle or stuck readers keep their shares for any length of time, so
// nobody waits for a share. A reader whose share is too small for its next
// event fetches that event alone, when its caller asks for it.
type budget struct {
	backlog pool // for readers that are behind
	idle    pool // for readers that wait at the end of their logs

	// singles are held only for a round trip, and given out in order of arrival.
	singles *semaphore.Weighted
}

func newBudget() *budget {
	return &budget{
		backlog: pool{free: backlogBytes, maxShare: maxBacklogShare},
		idle:    pool{free: idleBytes, maxShare: maxIdleShare},
		singles: semaphore.NewWeighted(singlePulls),
	}
}

// A pool is a number of bytes, divided among readers. Shares shrink as their
// number grows, which leaves something for the readers that come later.
type pool struct {
	maxShare int

	mu     sync.Mutex
	free   int
	shares int
}

// A share is bytes taken from a pool. The zero share is empty.
type share struct {
	pool  *pool
	bytes int
}

// take returns a share, which is empty if it would be smaller than least.
func (p *pool) take(least int) share {
	const newcomers = 4 // for whom room is left even while there are no shares
	p.mu.Lock()
	defer p.mu.Unlock()
	bytes := min(p.maxShare, p.free/(p.shares+newcomers))
	if bytes < max(least, 1) {
		return share{}
	}
	p.free, p.shares = p.free-bytes, p.shares+1
	return share{p, bytes}
}

// shrink gives back all of the share but keep bytes.
func (s *share) shrink(keep int) {
	if s.bytes <= keep {
		return
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.pool.free, s.bytes = s.pool.free+s.bytes-keep, keep
	if keep == 0 {
		s.pool.shares--
	}
}

func (s *share) release() { s.shrink(0) }
