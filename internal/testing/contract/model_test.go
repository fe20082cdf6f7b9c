package contract_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	. "github.com/eventbus/eventbus"
)

// This file is a plain model of the bus: slices and loops, no goroutines and no tricks.
// Handlers do not run in it. A turn stands for a handler that has started, and lasts until
// the machine finishes it. The model tells what an observer would see, as lines of text.

// A message is an event's payload. Its id is unique.
type message struct{ id, key, size int }

// A verdict is what a selection makes of an event.
type verdict int

const (
	rejects verdict = iota
	selects
	panics
)

// A plan is what a subscription asks for.
type plan struct {
	judge    func(topic string, m message) verdict
	pattern  string // of its topics
	mode     Mode
	capacity int
	policy   Overflow
	maxAge   time.Duration
	once     bool
}

type modelEvent struct {
	message
	topic    string
	sequence uint64
	admitted time.Time
}

type modelSub struct {
	plan
	number   int
	queue    []modelEvent
	counts   Counts
	ready    bool
	busy     bool  // its queue is being drained, or its one sync event is unsettled
	stopped  bool  // it takes no more events
	why      error // it stopped
	departed bool  // by Unsubscribe
}

func (s *modelSub) done() bool {
	return s.stopped && len(s.queue) == 0 && (!s.busy || s.departed && s.mode == ModeSync)
}

func (s *modelSub) stop(why error) {
	if !s.stopped {
		s.stopped, s.why = true, why
	}
}

func (s *modelSub) full() bool { return len(s.queue) == s.capacity }

// A turn is a running handler.
type turn struct {
	sub   *modelSub
	event modelEvent
	owner *call // the Publish or Drain that called it; nil for Async
	busy  bool  // with a call of its own
}

type callKind int

const (
	publishing callKind = iota
	draining
	flushing
	shuttingDown
	stopping // one subscription
)

// A call is a call of the bus that has not returned.
type call struct {
	kind   callKind
	id     int
	caller *turn // nil from outside

	event     modelEvent
	selected  []*modelSub
	panicked  []*modelSub
	remaining []*modelSub // sync recipients still to be called
	tally     tally
	untold    []string

	sub     *modelSub
	budget  int
	drained drained

	awaited []*call // the publishes that a sync subscription's Shutdown waits for
}

// stack yields the turns that cannot finish until c returns.
func (c *call) stack(yield func(*turn) bool) {
	for t := c.caller; t != nil && yield(t) && t.owner != nil; {
		t = t.owner.caller
	}
}

func (c *call) within(is func(*turn) bool) bool {
	return slices.ContainsFunc(slices.Collect(c.stack), is)
}

// blockers returns the queues that a publish must wait for.
func (c *call) blockers() (full []*modelSub) {
	for _, s := range c.selected {
		if s.policy == Block && !s.stopped && s.full() {
			full = append(full, s)
		}
	}
	return full
}

type model struct {
	subs             []*modelSub
	turns            []*turn
	waiting          []*call
	sequence         uint64
	publishes        int // admitted, and not yet returned
	shutting, closed bool
	lines            []string
}

func started(sub int, m message) string { return fmt.Sprintf("sub %d starts on event %d", sub, m.id) }

func returned(id int, result any, err error) string {
	return fmt.Sprintf("call %d returns %+v, %v", id, result, causeOf(err))
}

func lostEvent(sub int, m message, topic string, sequence uint64, err error) string {
	return fmt.Sprintf("sub %d loses event %d (%s #%d): %v", sub, m.id, topic, sequence, causeOf(err))
}

// errAbrupt stands for a panic or a Goexit.
var errAbrupt = errors.New("abrupt end")

func causeOf(err error) error {
	for _, cause := range []error{
		nil, errBoom, context.Canceled, ErrClosed, ErrInvalid, ErrDepthExceeded,
		ErrAlreadyDraining, ErrWouldDeadlock, ErrQueueFull, ErrExpired,
	} {
		if errors.Is(err, cause) {
			return cause
		}
	}
	return errAbrupt
}

type published struct {
	sequence uint64
	tally
}

// lose counts an event. A publish tells OnFailure as it returns, and a drain at once.
func (m *model) lose(finder *call, s *modelSub, e modelEvent, count *uint64, why error) {
	*count++
	lines := &m.lines
	if finder != nil && finder.kind == publishing {
		lines = &finder.untold
	}
	*lines = append(*lines, lostEvent(s.number, e.message, e.topic, e.sequence, why))
}

func (m *model) begin(s *modelSub, e modelEvent, owner *call) {
	m.turns = append(m.turns, &turn{sub: s, event: e, owner: owner})
	m.lines = append(m.lines, started(s.number, e.message))
}

func (m *model) answer(c *call, err error) {
	var result any
	switch c.kind {
	case publishing:
		result = published{c.event.sequence, c.tally}
	case draining:
		result = c.drained
	}
	m.lines = append(m.lines, returned(c.id, result, err))
	if c.caller != nil {
		c.caller.busy = false
	}
}

func (m *model) refusing() bool { return m.closed || m.shutting }

func (m *model) refuses(c *call) bool { return m.closed || m.shutting && c.caller == nil }

func (m *model) subscribe(p plan) error {
	if m.refusing() {
		return ErrClosed
	}
	m.subs = append(m.subs, &modelSub{plan: p, number: len(m.subs)})
	return nil
}

func (m *model) unsubscribe(s *modelSub) {
	if s.done() {
		return
	}
	s.stopped, s.departed, s.why = true, true, nil
	s.counts.Discarded += uint64(len(s.queue))
	s.queue = nil
}

func (m *model) close() {
	m.closed = true
	for _, s := range m.subs {
		s.stop(ErrClosed)
	}
}

// choose runs the selections on a publish's event.
func (m *model) choose(c *call) {
	for _, s := range m.subs {
		if s.stopped {
			continue
		}
		switch s.judge(c.event.topic, c.event.message) {
		case selects:
			c.selected = append(c.selected, s)
		case panics:
			c.panicked = append(c.panicked, s)
		}
	}
}

// waitsForItself reports whether c, waiting for these queues, would in the end wait for its own caller.
func (m *model) waitsForItself(c *call, queues []*modelSub) bool {
	for _, queue := range queues {
		holds := func(t *turn) bool { return t.sub == queue }
		if c.within(holds) {
			return true
		}
		for _, other := range m.waiting {
			if other != c && other.within(holds) && m.waitsForItself(c, other.blockers()) {
				return true
			}
		}
	}
	return false
}

func (m *model) call(c *call) {
	if c.caller != nil {
		c.caller.busy = true
	}
	inAsync := c.within(func(t *turn) bool { return t.sub.mode == ModeAsync })
	inPublish := c.within(func(t *turn) bool { return t.sub.mode == ModeSync })
	switch {
	case c.kind == draining:
		m.drain(c)
	case c.kind == stopping:
		m.stopOne(c)
	case c.kind == flushing && inAsync, c.kind == shuttingDown && (inAsync || inPublish):
		m.answer(c, ErrWouldDeadlock)
	default:
		m.shutting = m.shutting || c.kind == shuttingDown
		m.waiting = append(m.waiting, c)
	}
}

// holdsUp reports whether a Shutdown of s must wait for the turn to end.
func (t *turn) holdsUp(s *modelSub) bool {
	if s.mode == ModeSync {
		return t.sub.mode == ModeSync && naiveMatch(s.pattern, t.event.topic)
	}
	return s.mode == ModeAsync && t.sub == s
}

func (m *model) stopOne(c *call) {
	if c.within(func(t *turn) bool { return t.holdsUp(c.sub) }) {
		m.answer(c, ErrWouldDeadlock)
		return
	}
	c.sub.stop(nil)
	for _, t := range m.turns {
		if t.owner != nil && t.holdsUp(c.sub) {
			c.awaited = append(c.awaited, t.owner)
		}
	}
	m.waiting = append(m.waiting, c)
}

// hasStopped reports whether all that a subscription's Shutdown waits for is over.
func (m *model) hasStopped(c *call) bool {
	if c.sub.mode == ModeAsync {
		return c.sub.done()
	}
	return !slices.ContainsFunc(m.turns, func(t *turn) bool { return slices.Contains(c.awaited, t.owner) })
}

// waitingFor counts the publishers that s keeps out.
func (m *model) waitingFor(s *modelSub) (n int) {
	for _, c := range m.waiting {
		if slices.Contains(c.blockers(), s) {
			n++
		}
	}
	return n
}

// settle does all that needs no prompting.
func (m *model) settle() {
	for moved := true; moved; {
		moved = m.startAsync() || m.wake()
	}
}

func (m *model) startAsync() bool {
	for _, s := range m.subs {
		if s.mode == ModeAsync && !s.busy && len(s.queue) > 0 {
			if e, fresh := m.claim(nil, s); fresh {
				s.busy = true
				m.begin(s, e, nil)
			}
			return true
		}
	}
	return false
}

// wake moves on the earliest waiting call that can go, if there is one.
func (m *model) wake() bool {
	idle := !slices.ContainsFunc(m.subs, func(s *modelSub) bool { return s.mode == ModeAsync && s.busy })
	for i, c := range m.waiting {
		switch {
		case c.kind == flushing && idle, c.kind == stopping && m.hasStopped(c):
			m.answer(c, nil)
		case c.kind == shuttingDown && idle && m.publishes == 0 && !m.publisherWaits():
			m.close()
			m.answer(c, nil)
		case c.kind != publishing:
			continue
		case m.refuses(c):
			m.answer(c, ErrClosed)
		case len(c.blockers()) == 0:
			m.admit(c)
		case i == len(m.waiting)-1 && m.waitsForItself(c, c.blockers()):
			m.answer(c, ErrWouldDeadlock)
		default:
			continue
		}
		m.waiting = slices.Delete(m.waiting, i, i+1)
		return true
	}
	return false
}

func (m *model) publisherWaits() bool {
	return slices.ContainsFunc(m.waiting, func(c *call) bool { return c.kind == publishing })
}

func (m *model) cancel(i int) {
	m.answer(m.waiting[i], context.Canceled)
	m.waiting = slices.Delete(m.waiting, i, i+1)
}

func (m *model) admit(c *call) {
	m.sequence++
	m.publishes++
	c.event.sequence, c.event.admitted = m.sequence, time.Now()
	for _, s := range c.panicked {
		if !s.stopped {
			c.tally.failed++
			m.lose(c, s, c.event, &s.counts.Failed, errAbrupt)
		}
	}
	for _, s := range c.selected {
		if s.stopped {
			continue
		}
		if s.mode == ModeSync {
			s.busy = s.once
			c.remaining = append(c.remaining, s)
		} else {
			m.offer(s, c)
		}
		if s.once {
			s.stop(nil)
		}
	}
	m.resumePublish(c)
}

func (m *model) offer(s *modelSub, c *call) {
	if s.full() {
		for len(s.queue) > 0 && s.stale(s.queue[0]) {
			m.claim(c, s)
		}
	}
	if s.full() {
		c.tally.dropped++
		if s.policy != DropOldest {
			m.lose(c, s, c.event, &s.counts.Dropped, ErrQueueFull)
			if s.policy == Disconnect {
				s.stop(ErrQueueFull)
			}
			return
		}
		m.lose(c, s, s.queue[0], &s.counts.Dropped, ErrQueueFull)
		s.queue = s.queue[1:]
	}
	c.tally.queued++
	s.queue = append(s.queue, c.event)
	s.ready = true
}

func (s *modelSub) stale(e modelEvent) bool { return s.maxAge > 0 && time.Since(e.admitted) > s.maxAge }

func (m *model) claim(c *call, s *modelSub) (e modelEvent, fresh bool) {
	e, s.queue = s.queue[0], s.queue[1:]
	if s.stale(e) {
		m.lose(c, s, e, &s.counts.Expired, ErrExpired)
		return e, false
	}
	return e, true
}

func (m *model) resumePublish(c *call) {
	if len(c.remaining) == 0 {
		m.publishes--
		m.lines = append(m.lines, c.untold...)
		m.answer(c, nil)
		return
	}
	m.begin(c.remaining[0], c.event, c)
	c.remaining = c.remaining[1:]
}

func (m *model) drain(c *call) {
	switch {
	case c.sub.mode != ModeBuffered:
		m.answer(c, ErrInvalid)
	case c.sub.busy:
		m.answer(c, ErrAlreadyDraining)
	default:
		c.sub.busy = true
		m.resumeDrain(c)
	}
}

func (m *model) resumeDrain(c *call) {
	s := c.sub
	for c.budget > 0 && len(s.queue) > 0 {
		c.budget--
		if e, fresh := m.claim(c, s); fresh {
			m.begin(s, e, c)
			return
		}
		c.drained.expired++
	}
	s.busy = false
	s.ready = s.ready || len(s.queue) > 0
	c.drained.remaining = len(s.queue)
	m.answer(c, nil)
}

// finish ends a turn as a handler that returned err.
func (m *model) finish(t *turn, err error) {
	m.turns = slices.DeleteFunc(m.turns, func(other *turn) bool { return other == t })
	s, c := t.sub, t.owner
	succeeded, failed := 1, 0
	if err != nil {
		succeeded, failed = 0, 1
		m.lose(c, s, t.event, &s.counts.Failed, err)
	} else if s.mode != ModeSync {
		s.counts.Succeeded++
	}
	switch s.mode {
	case ModeSync:
		s.busy = false
		c.tally.succeeded += succeeded
		c.tally.failed += failed
		m.resumePublish(c)
	case ModeBuffered:
		c.drained.succeeded += succeeded
		c.drained.failed += failed
		m.resumeDrain(c)
	case ModeAsync:
		s.busy = false
	}
}
