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
// An error means that the event was not admitted, and that nothing saw it. What became of an admitted
// event is in the report; a handler's failure is never the error. The context's values reach every
// handler. Its cancellation stops nothing but a wait for room in a queue that asked for [Block].
//
// A nil pointer or nil interface is [ErrInvalid]. Recipients share whatever v points to.
func (t *Topic[T]) Publish(ctx context.Context, v T) (Report, error) {
	switch {
	case !t.valid():
		return Report{}, refuse("publish", errNoTopic)
	case ctx == nil:
		return Report{}, t.refusal(errNilContext)
	}
	p := publication{ctx: ctx}
	p.topic = &t.topic
	if ctx != background {
		p.caller, p.echo = t.bus.callerOf(ctx)
	}
	var err error
	if t.bus.hooks.publish == nil {
		err = t.publish(&p, v)
	} else {
		err = t.publishObserved(&p, v)
	}
	return p.report, err
}

// A publication is the state of one call of Publish. It lives on the caller's stack.
type publication struct {
	envelope
	ctx       context.Context
	caller    *scope // of the handler that publishes, if one does
	scope     *scope // for the handlers that this publish calls
	report    Report
	woken     *drain // a list of the Async drains to start
	failures  []error
	incidents []incident
}

// publish is the one path that every event takes.
func (t *Topic[T]) publish(p *publication, v T) error {
	b := t.bus
	if t.isNil != nil && t.isNil(v) {
		return t.refusal(errNilPayload)
	}
	if p.ctx != background {
		p.values = valuesOf(p.ctx)
	}
	var chosen *selection[T]
	if from := t.selectors.Load(); from != nil {
		chosen = t.choose(from, v)
		defer t.release(chosen)
	}

	b.mu.Lock()
	err := p.admissibleLocked()
	if err == nil && t.blocking > 0 {
		err = t.awaitRoomLocked(p, chosen)
	}
	if err != nil {
		b.mu.Unlock()
		return t.refusal(err)
	}
	b.sequence++
	t.published++
	p.sequence, p.report.Sequence = b.sequence, b.sequence
	offerLocked(p, t.queues.Snapshot(), v)
	handlers := t.handlers.Snapshot()
	runsUserCode := len(handlers) > 0
	if chosen != nil {
		chosen.admitLocked(p, v)
		runsUserCode = runsUserCode || len(chosen.handlers) > 0
	}
	if runsUserCode = runsUserCode || len(p.incidents) > 0 || len(p.failures) > 0; runsUserCode {
		b.started++
		if p.ctx == background && p.caller == nil {
			p.scope = b.newScopeLocked()
		}
	}
	b.mu.Unlock()

	p.woken.startAll()
	if !runsUserCode {
		return nil
	}
	if chosen != nil {
		handlers = chosen.mergeHandlers(handlers)
	}
	p.enter()
	defer p.finish()
	callAll(p, handlers, v)
	return nil
}

func (t *topic) refusal(cause error) error { return refuseOn("publish to", t.name, cause) }

func (p *publication) admissibleLocked() error {
	switch state := p.topic.bus.state.Load(); {
	case state == stateClosed, state == stateShuttingDown && p.caller == nil:
		return ErrClosed
	case p.caller != nil && p.caller.depth >= maxDepth:
		return ErrDepthExceeded
	}
	return nil
}

// offerLocked gives the event to the queue of each open route.
func offerLocked[T any](p *publication, routes []*route[T], v T) {
	for _, r := range routes {
		if r.Gone() {
			continue
		}
		q := r.queue
		if q.maxAge > 0 {
			p.admitted = p.topic.bus.now()
		}
		if q.backlog.Cramped() && !q.makeRoomLocked(p) {
			if q.refuseLocked(p) {
				p.incidents = append(p.incidents, q.sub.incident(p.envelope, v, ErrQueueFull))
			}
			continue
		}
		r.pushLocked(p.envelope, v)
		p.report.Queued++
		p.topic.bus.depth++
		q.wakeLocked(p)
	}
}

func callAll[T any](p *publication, routes []*route[T], v T) {
	for len(routes) > 0 {
		routes = call(p, routes, v)
	}
}

// call runs handlers until one panics, and returns the routes after that one.
// One recover for the whole run is much cheaper than one for each handler.
func call[T any](p *publication, routes []*route[T], v T) (rest []*route[T]) {
	i := 0
	defer func() {
		if i == len(routes) {
			return
		}
		cause := recover()
		p.fail(routes[i].sub, v, interruption(cause))
		if rest = routes[i+1:]; cause == nil {
			callAll(p, rest, v) // the goroutine is exiting, so this is the last chance
			rest = nil
		}
	}()
	ctx, sequence := context.Context(p.scope), p.sequence
	for ; i < len(routes); i++ {
		r := routes[i]
		if r.until.Load() < sequence {
			continue
		}
		var err error
		if r.plain != nil {
			err = r.plain(ctx, v)
		} else {
			err = r.full(ctx, Event[T]{p.topic.name, sequence, v})
		}
		if err != nil {
			p.fail(r.sub, v, err)
		} else {
			p.report.Succeeded++
		}
	}
	return nil
}

func (p *publication) fail(s *Subscription, value any, err error) {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	p.failLocked(s, value, err)
}

func (p *publication) failLocked(s *Subscription, value any, err error) {
	s.countLocked(Counts{Failed: 1})
	p.record(s.incident(p.envelope, value, err), s.tellsLocked(p.echo))
}

// failKeyLocked records the failure of an index, which belongs to no subscription.
func (p *publication) failKeyLocked(name string, value any, err error) {
	b := p.topic.bus
	b.counts.Failed++
	f := &Failure{Delivery{Topic: p.topic.name, Sequence: p.sequence, Name: name}, value, err}
	p.record(incident{f, p.envelope}, b.tellsLocked(&p.topic.keyLog, p.echo))
}

func (p *publication) record(in incident, tell bool) {
	p.report.Failed++
	p.failures = append(p.failures, in.failure)
	if tell {
		p.incidents = append(p.incidents, in)
	}
}

// enter opens the scope in which handlers run.
func (p *publication) enter() {
	if p.scope == nil {
		p.scope = &scope{Context: withoutEndedScopes(p.ctx), bus: p.topic.bus, outer: p.caller, echo: p.echo}
	}
	p.scope.depth = p.caller.nesting() + 1
}

// finish reports the failures and closes the scope, even if the goroutine is exiting.
func (p *publication) finish() {
	defer p.leave()
	if p.failures != nil {
		p.report.err = errors.Join(p.failures...)
	}
	if p.incidents != nil {
		p.scope.tell(p.incidents)
	}
}

func (p *publication) leave() {
	b := p.topic.bus
	p.scope.ended.Store(true)
	b.finished.Add(1)
	if !b.open() {
		b.mu.Lock()
		b.settled.fireLocked()
		b.mu.Unlock()
	}
}
