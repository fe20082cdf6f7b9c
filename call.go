package eventbus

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

// trouble is what went wrong in a publish.
type trouble struct {
	failures  []error    // for the report
	incidents []incident // for OnFailure or the log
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
