package eventbus

import (
	"context"
	"reflect"
)

var errNilPayload = invalid("nil payload")

var backgroundType = reflect.TypeOf(context.Background())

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
func (t *Topic[T]) Publish(ctx context.Context, v T) (report Report, err error) {
	// This is the one path that every event takes. Its steps share one frame, which makes a sync publish
	// markedly quicker.
	switch {
	case !t.valid():
		return report, refuse("publish", errNoTopic)
	case ctx == nil:
		return report, t.refusal(errNilContext)
	}
	b := t.bus
	var p publication
	if p.topic, p.ctx = &t.topic, ctx; b.hooks.publish.Chain != nil {
		ends := p.enterHooks(make([]func(Report, error), 0, 4))
		defer p.leaveHooks(ends, &report, &err)
	}
	if t.isNil != nil && t.isNil(v) {
		return report, t.refusal(errNilPayload)
	}

	// Learn who publishes, and run the predicates and key functions.
	if p.bare = reflect.TypeOf(p.ctx) == backgroundType; !p.bare {
		if p.innermost = innermostOf(p.ctx); p.innermost == nil {
			p.values = p.ctx
		} else {
			p.identifyHandler()
		}
	}
	var chosen *selection[T]
	if from := t.selectors.Load(); from != nil {
		chosen = t.choose(from, &v)
	}

	// Admit the event, or wait for room and be admitted.
	var handlers []*route[T]
	if b.mu.Lock(); chosen != nil {
		chosen.catchUp(t, &v)
	}
	switch err = b.lifecycle.admits(p.caller); {
	case err != nil:
		b.mu.Unlock()
	case (t.fillsSeen != b.fills || chosen != nil) && t.mustWaitLocked(chosen):
		handlers, err = t.unlockAndWait(&p, &v, chosen)
	default:
		if handlers = t.admitLocked(&p, &v, chosen); len(b.waiters.pending) > 0 {
			b.waiters.serve()
		}
		b.mu.Unlock()
	}
	if err != nil {
		return report, t.refusal(err)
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
		defer func() {
			if p.mark != nil { // user code has panicked, or is exiting the goroutine
				interrupted(&p, handlers, &v, recover())
				complete(&p, handlers, &v)
				p.fill(&report)
			}
		}()
		callHandlers(&p, handlers, &v)
	}
	if chosen != nil {
		t.release(chosen)
	}
	p.fill(&report)
	return report, nil
}

// A publication is the state of one call of Publish. It lives on the caller's stack.
type publication struct {
	metadata
	sequence uint64

	ctx       context.Context // the publisher's
	bare      bool            // ctx is the background context
	innermost handlerContext  // of ctx; nil if it has none
	caller    caller

	scope  context.Context // for the handlers that it calls
	mark   *mark           // of that scope, until it ends
	cohort *cohort

	next                       int  // the sync route to call
	calling                    bool // the one before it has not returned
	exited                     bool // user code has called runtime.Goexit
	startWorker                bool
	succeeded, queued, dropped int
	failures                   *publishFailures // nil while all is well
}

// fill writes the report field by field, which is much quicker than copying a struct just written.
func (p *publication) fill(r *Report) {
	r.Sequence, r.Succeeded, r.Queued, r.Dropped = p.sequence, p.succeeded, p.queued, p.dropped
	if f := p.failures; f != nil {
		r.Failed, r.err = len(f.errs), f.joined
	}
}

// identifyHandler works out, for a context that has been a handler's, whether it still is, and what values the
// event carries.
func (p *publication) identifyHandler() {
	p.caller = p.topic.bus.callerOf(p.innermost)
	p.ctx = withoutPublishScope(p.ctx, p.innermost)
	p.values = withOnFailure(valuesOf(p.ctx, p.innermost), p.caller.fromOnFailure())
}

func (t *topic) refusal(cause error) error { return refuseOn("publish to", t.name, cause) }

// admitLocked numbers the event, offers it to the queues, and returns the sync routes that take
// every event.
func (t *Topic[T]) admitLocked(p *publication, v *T, chosen *selection[T]) []*route[T] {
	b := t.bus
	b.sequence++
	t.published++
	p.sequence = b.sequence
	if queues := t.queues.Snapshot(); len(queues) > 0 {
		offerLocked(p, queues, v)
	}
	handlers := t.handlers.Snapshot()
	if chosen != nil {
		chosen.admitLocked(p, v)
	}
	if len(handlers) == 0 && p.failures == nil && (chosen == nil || len(chosen.handlers) == 0) {
		return nil
	}

	// There is user code to run. Make its context, and count the publish as running.
	switch {
	case p.bare:
		s := b.scopes.bare.take(plainBlock)
		p.scope, p.mark = s, &s.mark
	case p.innermost == nil:
		s := b.scopes.root.Get().take(contextBlock)
		s.Context, p.scope, p.mark = p.ctx, s, &s.mark
	default:
		s := newPublishScope(p.ctx, p.innermost)
		p.scope, p.mark = s, &s.mark
	}
	p.cohort = t.cohorts.current
	p.cohort.started++
	p.mark.who, p.mark.cohort = b.nest(p.caller), p.cohort.id
	return handlers
}
