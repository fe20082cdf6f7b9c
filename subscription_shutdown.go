package eventbus

import (
	"context"
	"strconv"
)

var errNoSubscription = invalid("the subscription is nil or was not made by Subscribe")

// Shutdown stops one subscription, and loses nothing that it has taken. It takes no more events, not even
// those that its own handler publishes, and publishers that wait for room go on without it. Once Shutdown
// has returned nil, a sync or [Async] handler neither runs nor starts.
//
//   - For Async, it waits until the queue is empty and idle.
//   - For a sync subscription, even one that was unsubscribed, it waits for the publishes that its topics
//     have already admitted.
//   - For [Buffered], it does not wait, and the queue stays drainable.
//
// If ctx ends first, Shutdown returns a [*ShutdownError]. It then drops what an Async queue still holds,
// with [ErrClosed], and cancels the contexts of that subscription's handlers; it cancels no sync handler. A
// second call waits for them to return. If ctx is that of a handler which it would wait for, it does nothing
// and returns [ErrWouldDeadlock].
func (s *Subscription) Shutdown(ctx context.Context) error {
	switch {
	case !s.valid():
		return refuse("shut down", errNoSubscription)
	case ctx == nil:
		return refuseOn("shut down", s.name, errNilContext)
	case s.mode == ModeSync:
		return s.shutDownSync(ctx)
	}
	return s.shutDownQueue(ctx)
}

func (s *Subscription) shutDownSync(ctx context.Context) error {
	var running []*cohort
	b := s.bus
	wait := b.newWaitEdge(innermostOf(ctx), func() (nodes []node) {
		for _, c := range running {
			nodes = append(nodes, node{cohort: c.id})
		}
		return nodes
	})

	b.mu.Lock()
	defer b.mu.Unlock()
	var busy []*topic
	for _, t := range s.origin.topicsLocked() {
		if cohorts := t.cohorts.running(); len(cohorts) > 0 {
			busy, running = append(busy, t), append(running, cohorts...)
		}
	}
	if !b.waits.add(wait) {
		return refuseOn("shut down", s.name, errOwnCaller)
	}
	defer b.waits.remove(wait)
	s.sealLocked(nil)
	for _, t := range busy {
		t.cohorts.begin(b.registry.newCohortID())
	}
	for _, c := range running {
		if err := c.await(ctx, &b.mu); err != nil {
			return &ShutdownError{Err: err, busy: strconv.Quote(s.name)}
		}
	}
	return nil
}

func (s *Subscription) shutDownQueue(ctx context.Context) error {
	b, q := s.bus, s.queue
	wait := b.newWaitEdge(innermostOf(ctx), func() []node {
		if s.mode == ModeBuffered {
			return nil
		}
		return []node{{queue: q}}
	})

	b.mu.Lock()
	if !b.waits.add(wait) {
		b.mu.Unlock()
		return refuseOn("shut down", s.name, errOwnCaller)
	}
	s.sealLocked(nil)
	b.waiters.serve()
	var err error
	if s.mode == ModeAsync && !s.ended {
		err = awaitClosed(ctx, s.doneLocked(), &b.mu)
	}
	b.waits.remove(wait)
	if err == nil || s.ended {
		b.mu.Unlock()
		return nil
	}
	cancellation := (*asyncContext)(q).ownLocked()
	abandoned, pending := q.abandonLocked(nil)
	b.mu.Unlock()

	cancellation.cancel(ErrClosed)
	b.reportDetached(pending)
	return &ShutdownError{Abandoned: abandoned, Err: err, busy: strconv.Quote(s.name)}
}
