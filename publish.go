package eventbus

import (
	"context"
	"errors"
)

// How many publishes may nest.
const maxDepth = 32

var errNilPayload = invalid("nil payload")

// Publish is [Topic.Publish] as a function.
func Publish[T any](ctx context.Context, t *Topic[T], v T) (Report, error) {
	return t.publish(ctx, v, false)
}

// Publish admits an event: it gives it the next sequence number, offers it to the queues that select
// it, and then calls the sync handlers that do, in the order that they subscribed.
//
// An error means that the event was not admitted, and that nothing saw it. What became of an admitted
// event is in the report; a handler's failure is never the error. The context's values reach every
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

type trouble struct {
	failures  []error    // for the report
	incidents []incident // for OnFailure or the log
}

// publish is the one path that every event takes.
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
	if chosen != nil {
		handlers = chosen.admitLocked(&p, handlers, &v)
	}
	if len(handlers) > 0 || p.trouble != nil {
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
	if len(handlers) > 0 || p.trouble != nil {
		if !bare {
			s := &scope{Context: withoutEndedScopes(ctx)}
			p.scope, p.mark = s, &s.mark
		}
		p.mark.who, p.succeeded = b.nest(p.caller), len(handlers)
		defer func() {
			if p.mark != nil {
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
	case !b.open() && (c == nobody || b.state.Load() == stateClosed):
		return ErrClosed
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

// call runs the handlers that are left, until one panics. One recover for the whole run is much
// cheaper than one for each handler.
func call[T any](p *publication, routes []*route[T], v *T) {
	returned := false
	defer func() {
		if !returned {
			p.settle(routes[p.next-1].sub, *v, interruption(recover()))
		}
	}()
	for i := p.next; i < len(routes); i++ {
		r := routes[i]
		p.next = i + 1
		switch {
		case r.until.Load() < p.sequence:
			p.succeeded--
		case r.plain != nil:
			if err := r.plain(p.scope, *v); err != nil {
				p.settle(r.sub, *v, err)
			}
		default:
			if err := r.full(p.scope, Event[T]{p.topic.name, p.sequence, *v}); err != nil || r.once {
				p.settle(r.sub, *v, err)
			}
		}
	}
	returned = true
}

// complete takes a publish that has met trouble to its end, even if user code exits the goroutine.
func complete[T any](p *publication, routes []*route[T], v *T) {
	defer func() {
		if p.mark != nil {
			complete(p, routes, v)
		}
	}()
	for p.next < len(routes) {
		call(p, routes, v)
	}
	incidents := p.trouble.incidents
	p.trouble.incidents = nil
	p.topic.bus.tell(p.scope, incidents)
	p.end()
}

// settle follows the call of a sync handler that failed, or that asked for Once.
func (p *publication) settle(s *Subscription, value any, err error) {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	if err != nil {
		p.succeeded--
		p.failLocked(s, value, err)
	}
	s.owed = false
	s.endIfSettledLocked()
}

func (p *publication) failLocked(s *Subscription, value any, err error) {
	s.countLocked(Counts{Failed: 1})
	p.record(p.incident(s, value, err), s.tellsLocked(p.echo))
}

// failKeyLocked records the failure of an index, which belongs to no subscription.
func (p *publication) failKeyLocked(name string, value any, err error) {
	b := p.topic.bus
	b.counts.Failed++
	f := &Failure{Delivery{Topic: p.topic.name, Sequence: p.sequence, Name: name}, value, err}
	p.record(incident{f, p.note}, b.tellsLocked(&p.topic.keyLog, p.echo))
}

func (p *publication) incident(s *Subscription, value any, err error) incident {
	return s.incident(entry[any]{p.sequence, value}, p.note, err)
}

func (p *publication) record(in incident, tell bool) {
	t := p.troubled()
	t.failures = append(t.failures, in.failure)
	if tell {
		p.tell(in)
	}
}

func (p *publication) tell(incidents ...incident) {
	if len(incidents) > 0 {
		t := p.troubled()
		t.incidents = append(t.incidents, incidents...)
	}
}

func (p *publication) troubled() *trouble {
	if p.trouble == nil {
		p.trouble = new(trouble)
	}
	return p.trouble
}

// end makes the handlers' context an ordinary one, and lets Shutdown go on.
func (p *publication) end() {
	b := p.topic.bus
	p.mark.end()
	p.mark = nil
	b.finished.Add(1)
	if !b.open() {
		b.mu.Lock()
		b.settled.fireLocked()
		b.mu.Unlock()
	}
}
