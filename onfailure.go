package eventbus

import "log/slog"

// A pendingFailure is a failure that has yet to be reported to OnFailure or to the log.
type pendingFailure struct {
	failure *Failure
	sub     *Subscription // nil for a key function
	metadata
}

func (s *Subscription) delivery(topic string, sequence uint64) Delivery {
	return Delivery{Topic: topic, Sequence: sequence, Subscription: s.id, Name: s.name, Mode: s.mode}
}

func (s *Subscription) failure(e event[any], err error) pendingFailure {
	if e.wrapped {
		e.value = e.value.(interface{ payload() any }).payload()
	}
	return pendingFailure{&Failure{s.delivery(s.topicOf(&e.stamp), e.sequence), e.value, err}, s, e.metadata}
}

// topicOf names the topic of an event, whose stamp may be empty.
func (s *Subscription) topicOf(m *stamp) string {
	if m.topic == nil {
		return s.origin.topics[0].name
	}
	return m.topic.name
}

// shouldReportLocked decides whether a failure is to be reported at all. Deciding first keeps a flood of
// drops that nobody hears of from allocating.
func (b *Bus) shouldReportLocked(log *throttle, values valuer) bool {
	return b.onFailure != nil && !fromOnFailure(values) || log.allow(b.now())
}

func (s *Subscription) shouldReportLocked(values valuer) bool {
	return s.bus.shouldReportLocked(&s.log, values)
}

// report passes each failure to OnFailure or to the log, even if one of them exits the goroutine. It runs
// as part of the publish or drain whose scope it is given.
func (b *Bus) report(handler handlerContext, pending []pendingFailure) {
	if len(pending) == 0 {
		return
	}
	s, ok := handler.(*scope)
	if !ok {
		s = newPublishScope(handler, handler)
		s.who = b.callerOf(handler)
		defer s.end()
	}
	defer func() { b.report(handler, pending) }()
	for len(pending) > 0 {
		f := pending[0]
		pending = pending[1:]
		panicked := try(func() {
			ctx := &eventContext{s, withOnFailure(f.values, true)}
			if b.onFailure != nil && !fromOnFailure(f.values) {
				b.onFailure(ctx, f.failure)
			} else {
				b.logFailure(ctx, f.failure, f.sub.Stats().Counts)
			}
		})
		if panicked != nil {
			b.logError(s, slog.LevelError, "eventbus: OnFailure panicked", panicked)
		}
	}
}

// reportDetached reports failures that belong to no publish or drain. After a shutdown's deadline, say,
// OnFailure still needs a live context to store what was dropped.
func (b *Bus) reportDetached(pending []pendingFailure) {
	s := &bareScope{mark{who: b.number}}
	defer s.end()
	b.report(s, pending)
}
