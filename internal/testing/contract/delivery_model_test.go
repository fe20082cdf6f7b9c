package contract_test

import (
	"context"
	"slices"

	. "github.com/eventbus/eventbus"
)

// This is a plain model of a queue with any delivery options. delivery_machine_test.go runs a bus beside it.
// Time passes in ticks of a second.

const (
	lingerTicks  = 2
	maxAgeTicks  = 3
	timeoutTicks = 2
	maxAttempts  = 2
)

// An event of the model is a number that no other has. Its tens digit is its key. A last digit of 0
// removes that key from a table, and one of 9 makes a subscription's Key panic.
func tensDigit(v int) int { return v / 10 % 10 }

func keyOrPanic(v int) int {
	if v%10 == 9 {
		panic(errBoom)
	}
	return tensDigit(v)
}

// A deliverySpec is the options of a subscription.
type deliverySpec struct {
	async, channel                               bool
	capacity, workers, batch                     int
	policy                                       Overflow
	keyed, coalesce, once, aged, linger, timeout bool
	retry                                        bool
}

type queuedEvent struct {
	value, admitted int
	kept, lingers   bool
}

type runningCall struct {
	events          []int
	attempt, starts int
}

type queueModel struct {
	deliverySpec
	now *int

	line                 []queuedEvent
	running              []*runningCall
	lingerEnds           int
	budget               int // of the Drain that is running
	sealed, unsubscribed bool

	offered, calls int
	counts         Counts
	failures       map[int]error
}

func (m *queueModel) keyOf(v int) int {
	if !m.keyed {
		return 0
	}
	return tensDigit(v)
}

func (m *queueModel) keyFails(v int) bool { return m.keyed && v%10 == 9 }

func (m *queueModel) ended() bool { return m.sealed && len(m.line) == 0 && len(m.running) == 0 }

// firstLater is the index of the first event that is not a kept one.
func (m *queueModel) firstLater() (i int) {
	for i < len(m.line) && m.line[i].kept {
		i++
	}
	return i
}

func (m *queueModel) full() bool { return len(m.line)-m.firstLater() >= m.capacity }

// replaces returns the index of the event that v would replace, or -1.
func (m *queueModel) replaces(v int) int {
	return slices.IndexFunc(m.line, func(e queuedEvent) bool { return m.coalesce && !e.kept && m.keyOf(e.value) == m.keyOf(v) })
}

func (m *queueModel) blocks(v int) bool {
	return m.policy == Block && !m.keyFails(v) && m.full() && m.replaces(v) < 0
}

func (m *queueModel) stale(e queuedEvent) bool {
	return m.aged && !e.kept && *m.now-e.admitted > maxAgeTicks
}

func (m *queueModel) lose(v int, count *uint64, cause error) {
	m.line = slices.DeleteFunc(m.line, func(e queuedEvent) bool { return e.value == v })
	m.failures[v] = cause
	*count++
}

// expireStalest expires the event that has waited longest, if it is stale.
func (m *queueModel) expireStalest() bool {
	later := m.line[m.firstLater():]
	if len(later) == 0 {
		return false
	}
	e := slices.MinFunc(later, func(a, b queuedEvent) int { return a.value - b.value })
	if m.stale(e) {
		m.lose(e.value, &m.counts.Expired, ErrExpired)
	}
	return m.stale(e)
}

// offer gives the queue an event that its source has selected, and returns its part of the report.
func (m *queueModel) offer(v int, kept bool) (report tally) {
	m.offered++
	e := queuedEvent{value: v, admitted: *m.now, kept: kept, lingers: m.linger}
	if m.keyFails(v) {
		m.lose(v, &m.counts.Failed, errBoom)
		return tally{failed: 1}
	}
	if i := m.replaces(v); i >= 0 {
		e.lingers = m.line[i].lingers
		m.line[i] = e
		m.counts.Superseded++
		return tally{queued: 1}
	}
	for wasFull := m.full(); wasFull && m.expireStalest(); {
		continue
	}
	if m.full() && m.policy != DropOldest {
		m.lose(v, &m.counts.Dropped, ErrQueueFull)
		m.sealed = m.policy == Disconnect
		return tally{dropped: 1}
	}
	if report.queued = 1; m.full() {
		report.dropped = 1
		m.lose(m.line[m.firstLater()].value, &m.counts.Dropped, ErrQueueFull)
	}
	if !slices.ContainsFunc(m.line, func(e queuedEvent) bool { return e.lingers }) {
		m.lingerEnds = *m.now + lingerTicks
	}
	m.line, m.sealed = append(m.line, e), m.once
	if m.full() && (m.keyed || !m.coalesce) || m.batch > 0 && len(m.line) >= m.batch {
		m.hurry()
	}
	return report
}

func (m *queueModel) hurry() {
	for i := range m.line {
		m.line[i].lingers = false
	}
}

// eligible returns the events that may go next.
func (m *queueModel) eligible() (events []queuedEvent) {
	taken := map[int]bool{}
	for _, call := range m.running {
		taken[m.keyOf(call.events[0])] = m.keyed
	}
	for _, e := range m.line {
		if !e.lingers && !taken[m.keyOf(e.value)] {
			events = append(events, e)
		}
		taken[m.keyOf(e.value)] = true
	}
	if m.workers <= 1 {
		return events[:min(1, len(events))]
	}
	return events
}

// run starts every call that can start. Which of several keys goes first is the bus's choice, and choose tells it.
func (m *queueModel) run(choose func([]queuedEvent) queuedEvent) {
	if m.sealed || *m.now >= m.lingerEnds {
		m.hurry()
	}
	for len(m.running) < max(m.workers, 1) {
		if m.async || m.channel {
			m.budget = everything
		}
		next := m.eligible()
		if len(next) == 0 || m.budget == 0 {
			m.budget = 0
			return
		}
		switch e := choose(next); {
		case m.batch > 0 && m.expireStalest():
			m.budget--
		case m.batch > 0:
			m.begin(m.line[:min(m.batch, m.budget, len(m.line))]...)
		case m.stale(e):
			m.lose(e.value, &m.counts.Expired, ErrExpired)
			m.budget--
		default:
			m.begin(e)
		}
	}
}

func (m *queueModel) begin(events ...queuedEvent) {
	call := &runningCall{attempt: 1, starts: *m.now}
	for _, e := range events {
		call.events = append(call.events, e.value)
	}
	m.line = slices.DeleteFunc(m.line, func(e queuedEvent) bool { return slices.Contains(call.events, e.value) })
	m.running, m.budget = append(m.running, call), m.budget-len(call.events)
	m.calls++
}

// finish follows the return of a call. A final error is one that is not retried.
func (m *queueModel) finish(call *runningCall, err error, final bool) {
	if err != nil && !final && m.retry && call.attempt < maxAttempts && !m.unsubscribed {
		call.attempt, call.starts = call.attempt+1, *m.now
		m.calls++
		return
	}
	m.running = slices.DeleteFunc(m.running, func(other *runningCall) bool { return other == call })
	for _, v := range call.events {
		if err != nil {
			m.lose(v, &m.counts.Failed, err)
		} else {
			m.counts.Succeeded++
		}
	}
}

func (m *queueModel) tick() {
	for _, call := range slices.Clone(m.running) {
		if m.timeout && *m.now-call.starts == timeoutTicks {
			m.finish(call, context.DeadlineExceeded, false)
		}
	}
}

func (m *queueModel) unsubscribe() {
	m.counts.Discarded += uint64(len(m.line))
	if m.line, m.sealed, m.unsubscribed = nil, true, true; m.channel {
		m.counts.Discarded += uint64(len(m.running))
		m.running = nil
	}
}

// abandon follows the deadline of a shutdown of an Async queue.
func (m *queueModel) abandon() {
	for len(m.line) > 0 {
		m.lose(m.line[0].value, &m.counts.Dropped, ErrClosed)
	}
	for len(m.running) > 0 {
		m.finish(m.running[0], ErrClosed, true)
	}
}
