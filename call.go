package eventbus

// beginLocked makes the scope of a publish that has user code to run, and counts it as running.
func (p *publication) beginLocked() {
	b := p.topic.bus
	if p.bare {
		s := b.scopes.take()
		p.scope, p.mark = s, &s.mark
	} else {
		s := newPublishScope(p.ctx, p.innermost)
		p.scope, p.mark = s, &s.mark
	}
	p.cohort = p.topic.cohorts.current
	p.cohort.started++
	p.mark.who, p.mark.cohort = b.nest(p.caller), p.cohort.id
}

// callHandlers calls the sync handlers that are left, reports the failures and ends the publish.
// One recover for the whole run is much cheaper than one for each handler.
func callHandlers[T any](p *publication, routes []*route[T], v *T) {
	defer func() {
		if p.mark != nil {
			interrupted(p, routes, v, recover())
		}
	}()
	p.calling = true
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
	p.calling = false
	if p.failures != nil {
		p.reportFailures()
	}
	p.end()
}

// interrupted follows user code that did not return. The goroutine may be exiting, even after a panic,
// so the rest of the publish is done here.
func interrupted[T any](p *publication, routes []*route[T], v *T, recovered any) {
	if p.calling {
		p.settle(routes[p.next-1].sub, *v, interruption(recovered))
	}
	if !p.completing {
		p.completing = true
		complete(p, routes, v)
	}
}

// complete takes a publish to its end, however many of its handlers panic or exit the goroutine.
func complete[T any](p *publication, routes []*route[T], v *T) {
	defer func() {
		if p.mark != nil {
			complete(p, routes, v)
		}
	}()
	for p.mark != nil {
		callHandlers(p, routes, v)
	}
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

// end makes the handlers' context an ordinary one, and lets a Shutdown go on.
func (p *publication) end() {
	p.mark.end()
	p.mark = nil
	p.cohort.finish(&p.topic.bus.mu)
}
