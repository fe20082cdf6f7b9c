package eventbus

// callHandlers calls the sync handlers that are left, reports the failures and ends the publish. Its caller
// recovers their panics: one recover for the whole run is much cheaper than one for each handler.
func callHandlers[T any](p *publication, routes []*route[T], v *T) {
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
	// Make the handlers' context an ordinary one, and let a Shutdown go on.
	p.mark.end()
	if p.mark = nil; p.cohort.finish() {
		p.cohort.wake(&p.topic.bus.mu)
	}
}

// interrupted follows user code that did not return, given the result of recover.
func interrupted[T any](p *publication, routes []*route[T], v *T, recovered any) {
	if p.exited = p.exited || p.mark != nil && recovered == nil; p.calling {
		p.settle(routes[p.next-1].sub, *v, interruption(recovered))
	}
}

// complete takes a publish that has been interrupted to its end, however many of its handlers panic or exit
// the goroutine. It runs deferred, as the goroutine may be exiting even after a panic.
func complete[T any](p *publication, routes []*route[T], v *T) {
	defer func() {
		if p.mark != nil {
			complete(p, routes, v)
		}
	}()
	for p.mark != nil {
		func() {
			defer func() { interrupted(p, routes, v, recover()) }()
			callHandlers(p, routes, v)
		}()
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
