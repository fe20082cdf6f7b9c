package eventbus

import (
	"context"
	"errors"
)

// How many publishes may nest.
const maxDepth = 32

var errNilPayload = invalid("nil payload")

// Publish is [Topic.Publish] as a function.
func Publish[T any](ctx context.Context, t *Topic[T], v T) (Report, error) { return t.Publish(ctx, v) }

// Publish admits an event: it gives it the next sequence number, offers it to the queues that select
// it, and then calls the sync handlers that do, in the order that they subscribed.
//
// An error means that the event was not admitted: no queue and no handler got it. What became of an
// admitted event is in the report; a handler's failure is never the error. The context's values reach every
// handler. Its cancellation stops nothing but a wait for room in a queue that asked for [Block].
//
// A nil pointer or nil interface is [ErrInvalid]. Recipients share whatever v points to.
func (t *Topic[T]) Publish(ctx context.Context, v T) (Report, error) {
	switch {
	case !t.valid():
		return Report{}, refuse("publish", errNoTopic)
	case ctx == nil:
		return Report{}, t.refusal(errNilContext)
	case t.bus.hooks.publish.Chain != nil:
		return t.publishInHooks(ctx, &v)
	}
	return t.publish(ctx, &v)
}

// A publication is the state of one call of Publish. It lives on the caller's stack.
type publication struct {
	metadata
	sequence uint64
	caller   caller
	scope    context.Context // for the handlers that it calls
	mark     *mark           // of that scope, until it ends

	next                       int  // the sync route to call
	calling                    bool // the one before it has not returned
	completing                 bool // user code has been interrupted
	startWorker                bool
	succeeded, queued, dropped int
	failures                   *publishFailures // nil while all is well
}

// publish is the one path that every event takes.
func (t *Topic[T]) publish(ctx context.Context, v *T) (Report, error) {
	if t.isNil != nil && t.isNil(*v) {
		return Report{}, t.refusal(errNilPayload)
	}

	// Learn who publishes, and run the predicates and key functions.
	var p publication
	p.topic = &t.topic
	b, bare := t.bus, ctx == context.Background()
	if !bare {
		p.caller, p.values = b.callerOf(ctx), valuesOf(ctx)
		p.fromOnFailure = p.caller.fromOnFailure()
	}
	var chosen *selection[T]
	if from := t.selectors.Load(); from != nil {
		chosen = t.choose(from, *v)
	}

	// Wait for room, and admit the event.
	b.mu.Lock()
	err := b.lifecycle.admits(p.caller)
	if err == nil && (t.fillsSeen != b.fills || chosen != nil && len(chosen.queues) > 0) {
		err = t.awaitRoom(ctx, p.caller, chosen)
	}
	if err != nil {
		b.mu.Unlock()
		return Report{}, t.refusal(err)
	}
	handlers := t.admitLocked(&p, v, chosen)
	if len(handlers) > 0 || p.failures != nil {
		p.beginLocked(ctx, bare)
	}
	b.mu.Unlock()
	if p.startWorker {
		go b.scheduler.worker()
	}

	// Call the sync handlers, and report what failed.
	if p.mark != nil {
		p.succeeded = len(handlers)
		callHandlers(&p, handlers, v)
	}
	if chosen != nil {
		t.release(chosen)
	}
	report := Report{Sequence: p.sequence, Succeeded: p.succeeded, Queued: p.queued, Dropped: p.dropped}
	if p.failures != nil {
		report.Failed, report.err = len(p.failures.errs), errors.Join(p.failures.errs...)
	}
	return report, nil
}

func (t *topic) refusal(cause error) error { return refuseOn("publish to", t.name, cause) }

// admitLocked numbers the event, offers it to the queues, and returns its sync recipients.
func (t *Topic[T]) admitLocked(p *publication, v *T, chosen *selection[T]) []*route[T] {
	t.bus.sequence++
	t.published++
	p.sequence = t.bus.sequence
	offerLocked(p, t.queues.Snapshot(), v)
	handlers := t.handlers.Snapshot()
	if chosen == nil {
		return handlers
	}
	chosen.admitLocked(p, v)
	return chosen.mergeHandlers(handlers)
}

// offerLocked gives the event to the queue of each open route.
func offerLocked[T any](p *publication, routes []*route[T], v *T) {
	for _, r := range routes {
		switch q := r.queue; {
		case r.Gone():
		case q.makeRoomLocked(p):
			r.push(event[T]{entry[T]{p.sequence, *v}, p.metadata})
			p.queued++
			p.topic.bus.totals.depth++
			q.pushedLocked(p)
		case q.refuseLocked(p):
			p.addPending(p.failure(q.sub, *v, ErrQueueFull))
		}
	}
}
