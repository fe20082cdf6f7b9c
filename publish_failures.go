package eventbus

import "errors"

// publishFailures are what went wrong in a publish.
type publishFailures struct {
	errs    []error          // for the Report
	joined  error            // of those, at the end
	pending []pendingFailure // for OnFailure or the log
}

// failLocked records that the event has failed for s.
func (p *publication) failLocked(s *Subscription, value any, err error) {
	s.countLocked(Counts{Failed: 1})
	p.addFailure(p.failure(s, value, err), s.shouldReportLocked(p.values))
}

// failKeyLocked records the failure of a key function that belongs to no subscription.
func (p *publication) failKeyLocked(name string, value any, err error) {
	b := p.topic.bus
	b.totals.Failed++
	f := &Failure{Delivery{Topic: p.topic.name, Sequence: p.sequence, Name: name}, value, err}
	p.addFailure(pendingFailure{f, nil, p.metadata}, b.shouldReportLocked(&p.topic.keyLog, p.values))
}

func (p *publication) failure(s *Subscription, value any, err error) pendingFailure {
	return s.failure(event[any]{entry[any]{p.sequence, value}, p.metadata}, err)
}

func (p *publication) addFailure(f pendingFailure, report bool) {
	all := p.failed()
	all.errs = append(all.errs, f.failure)
	if report {
		p.addPending(f)
	}
}

func (p *publication) addPending(pending ...pendingFailure) {
	if len(pending) > 0 {
		all := p.failed()
		all.pending = append(all.pending, pending...)
	}
}

func (p *publication) failed() *publishFailures {
	if p.failures == nil {
		p.failures = new(publishFailures)
	}
	return p.failures
}

func (p *publication) reportFailures() {
	pending := p.failures.pending
	p.failures.pending, p.failures.joined = nil, errors.Join(p.failures.errs...)
	p.topic.bus.report(p.scope.(handlerContext), pending)
}
