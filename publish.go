package eventbus

import (
	"context"
	"errors"

	"github.com/eventbus/eventbus/internal/keyed"
)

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

	ctx       context.Context // the publisher's
	bare      bool            // ctx is the background context
	innermost handlerContext  // of ctx; nil if it has none
	caller    caller

	scope  handlerContext // for the handlers that it calls
	mark   *mark          // of that scope, until it ends
	cohort *cohort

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
	b := t.bus
	p := publication{metadata: metadata{stamp: stamp{topic: &t.topic}}, ctx: ctx, bare: ctx == context.Background()}
	if !p.bare {
		p.identify()
	}
	var chosen *selection[T]
	if from := t.selectors.Load(); from != nil {
		chosen = t.choose(from, v)
	}

	// Admit the event, or wait for room and be admitted.
	var handlers []*route[T]
	b.mu.Lock()
	if chosen != nil {
		chosen.catchUp(t, v)
	}
	err := b.lifecycle.admits(p.caller)
	switch {
	case err != nil:
		b.mu.Unlock()
	case (t.fillsSeen != b.fills || chosen != nil) && t.mustWaitLocked(chosen):
		handlers, err = t.unlockAndWait(&p, v, chosen)
	default:
		if handlers = t.admitLocked(&p, v, chosen); len(b.waiters.pending) > 0 {
			b.waiters.serve()
		}
		b.mu.Unlock()
	}
	if err != nil {
		return Report{}, t.refusal(err)
	}
	if p.startWorker {
		go b.scheduler.worker()
	}

	// Call the sync handlers, and report what failed.
	if p.mark != nil {
		if chosen != nil {
			handlers = chosen.mergeHandlers(handlers)
		}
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

// identify works out, once for the event, which handler is publishing and what values the event carries.
func (p *publication) identify() {
	if p.innermost = innermostOf(p.ctx); p.innermost == nil {
		p.values = p.ctx
		return
	}
	p.caller = p.topic.bus.callerOf(p.innermost)
	p.ctx = withoutPublishScope(p.ctx, p.innermost)
	p.values = withOnFailure(valuesOf(p.ctx, p.innermost), p.caller.fromOnFailure())
}

func (t *topic) refusal(cause error) error { return refuseOn("publish to", t.name, cause) }

// admitLocked numbers the event, offers it to the queues, and returns the sync routes that take
// every event.
func (t *Topic[T]) admitLocked(p *publication, v *T, chosen *selection[T]) []*route[T] {
	t.bus.sequence++
	t.published++
	p.sequence = t.bus.sequence
	offerLocked(p, t.queues.Snapshot(), v)
	handlers := t.handlers.Snapshot()
	if chosen != nil {
		chosen.admitLocked(p, v)
	}
	if len(handlers) > 0 || p.failures != nil || chosen != nil && len(chosen.handlers) > 0 {
		p.beginLocked()
	}
	return handlers
}

// offerLocked gives the event to the queue of each open route. None of them has a Key.
func offerLocked[T any](p *publication, routes []*route[T], v *T) {
	for _, r := range routes {
		r.offerLocked(p, v, nil)
	}
}

// offerLocked gives the event to the route's queue, if the route is open.
func (r *route[T]) offerLocked(p *publication, v *T, key keyed.Key) {
	switch q := r.queue; {
	case r.Gone():
	case q.makeRoomLocked(p, key):
		p.queued++
		if r.push(event[T]{entry[T]{p.sequence, *v}, p.metadata}, key) {
			q.sub.countLocked(Counts{Superseded: 1})
		} else {
			p.topic.bus.totals.depth++
			q.pushedLocked(p, key)
		}
	case q.refuseLocked(p):
		p.addPending(p.failure(q.sub, *v, ErrQueueFull))
	}
}
