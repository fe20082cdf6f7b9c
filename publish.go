package eventbus

import (
	"context"
	"errors"
	"fmt"
)

// How many publishes may nest.
const maxDepth = 32

var (
	errNilPayload   = invalid("nil payload")
	errShuttingDown = fmt.Errorf("%w: during Shutdown, only a running handler may publish, with the context that it was given", ErrClosed)
)

// Publish is [Topic.Publish] as a function.
func Publish[T any](ctx context.Context, t *Topic[T], v T) (Report, error) {
	return t.publish(ctx, v, false)
}

// Publish admits an event: it gives it the next sequence number, offers it to the queues that select
// it, and then calls the sync handlers that do, in the order that they subscribed.
//
// An error means that the event was not admitted: no queue and no handler got it. What became of an
// admitted event is in the report; a handler's failure is never the error. The context's values reach every
// handler. Its cancellation stops nothing but a wait for room in a queue that asked for [Block].
//
// A nil pointer or nil interface is [ErrInvalid]. Recipients share whatever v points to.
func (t *Topic[T]) Publish(ctx context.Context, v T) (Report, error) {
	return t.publish(ctx, v, false)
}

// A publication is the state of one call of Publish. It lives on the caller's stack.
type publication struct {
	note
	sequence uint64
	caller   caller
	scope    context.Context // for the handlers that it calls
	mark     *mark           // of that scope, until it ends

	next                       int // the sync route to call
	succeeded, queued, dropped int
	launch                     bool     // it must start a worker
	trouble                    *trouble // nil while all is well
}

// publish is the one path that every event takes. With hooks it is entered twice, and observed is
// true the second time.
func (t *Topic[T]) publish(ctx context.Context, v T, observed bool) (report Report, err error) {
	switch {
	case !t.valid():
		return report, refuse("publish", errNoTopic)
	case ctx == nil:
		return report, t.refusal(errNilContext)
	case t.bus.hooks.publish != nil && !observed:
		return t.publishObserved(ctx, v)
	case t.isNil != nil && t.isNil(v):
		return report, t.refusal(errNilPayload)
	}
	var p publication
	p.topic = &t.topic
	b, bare := t.bus, ctx == context.Background()
	if !bare {
		p.caller, p.values = b.callerOf(ctx), valuesOf(ctx)
		p.echo = p.caller.echoes()
	}
	var chosen *selection[T]
	if from := t.selectors.Load(); from != nil {
		chosen = t.choose(from, v)
	}

	b.mu.Lock()
	if err = b.admissibleLocked(p.caller); err == nil && (t.fillsSeen != b.fills || chosen != nil && len(chosen.queues) > 0) {
		err = t.awaitRoomLocked(ctx, p.caller, chosen)
	}
	if err != nil {
		b.mu.Unlock()
		return report, t.refusal(err)
	}
	b.sequence++
	t.published++
	p.sequence = b.sequence
	if queues := t.queues.Snapshot(); len(queues) > 0 {
		offerLocked(&p, queues, &v)
	}
	handlers := t.handlers.Snapshot()
	calls := len(handlers) > 0 // or has trouble to tell of
	if chosen != nil {
		chosen.admitLocked(&p, &v)
		calls = calls || len(chosen.handlers) > 0
	}
	if calls = calls || p.trouble != nil; calls {
		b.started++
		if bare {
			s := b.bareScopes.take()
			p.scope, p.mark = s, &s.mark
		}
	}
	b.mu.Unlock()

	if p.launch {
		go b.worker()
	}
	if calls {
		if chosen != nil {
			handlers = chosen.mergeHandlers(handlers)
		}
		if !bare {
			s := &scope{Context: withoutEndedScopes(ctx)}
			p.scope, p.mark = s, &s.mark
		}
		p.mark.who, p.succeeded = b.nest(p.caller), len(handlers)
		defer func() {
			if p.mark != nil { // user code is exiting the goroutine
				complete(&p, handlers, &v)
			}
		}()
		if call(&p, handlers, &v); p.trouble == nil {
			p.end()
		} else {
			complete(&p, handlers, &v)
		}
	}
	if chosen != nil {
		t.release(chosen)
	}
	report.Sequence, report.Succeeded, report.Queued, report.Dropped = p.sequence, p.succeeded, p.queued, p.dropped
	if p.trouble != nil {
		report.Failed, report.err = len(p.trouble.failures), errors.Join(p.trouble.failures...)
	}
	return report, nil
}

func (t *topic) refusal(cause error) error { return refuseOn("publish to", t.name, cause) }

func (b *Bus) admissibleLocked(c caller) error {
	switch {
	case b.state.Load() == stateClosed:
		return ErrClosed
	case !b.open() && c == nobody:
		return errShuttingDown
	case c.depth() >= maxDepth:
		return ErrDepthExceeded
	}
	return nil
}

// offerLocked gives the event to the queue of each open route.
func offerLocked[T any](p *publication, routes []*route[T], v *T) {
	noted, queued := p.values != nil || p.echo, len(routes)
	for _, r := range routes {
		q := r.queue
		if r.Gone() || (q.noted || q.backlog.Cramped()) && !q.prepareLocked(p) {
			if queued--; !r.Gone() && q.refuseLocked(p) {
				p.tell(p.incident(q.sub, *v, ErrQueueFull))
			}
			continue
		}
		if b := r.buffer; b != nil {
			if noted || q.noted {
				*b.ring.NextNote() = p.note
			}
			e := b.ring.Push()
			e.sequence, e.value = p.sequence, *v
		} else {
			r.forward(entry[T]{p.sequence, *v}, p.note)
		}
		if !q.busy || q.ready != nil || q.backlog.Cramped() {
			q.pushedLocked(p)
		}
	}
	p.queued += queued
	p.topic.bus.depth += queued
}
