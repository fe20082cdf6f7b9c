package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus"
)

const (
	queueSize     = 1024
	maxPublishers = 2
	maxTopics     = 2
)

// small is the 32-byte payload.
type small struct{ publisher, amount, price, account uint64 }

// large is the 1 KB payload.
type large struct {
	small
	_ [1024 - 32]byte
}

// A payload is what the generic harness must know of a payload type. The
// handlers are written for the concrete types, as a user's would be.
type payload[P any] struct {
	from    func(publisher int) P
	handler func(counter) eventbus.Handler[P]
}

var (
	smallPayload = payload[small]{
		from: func(publisher int) small { return small{uint64(publisher), 1, 250, 7} },
		handler: func(c counter) eventbus.Handler[small] {
			return func(_ context.Context, v small) error { c[v.publisher].add(v.amount); return nil }
		},
	}
	largePayload = payload[large]{
		from: func(publisher int) large { return large{small: smallPayload.from(publisher)} },
		handler: func(c counter) eventbus.Handler[large] {
			return func(_ context.Context, v large) error { c[v.publisher].add(v.amount); return nil }
		},
	}
)

// A counter belongs to one subscriber, and has a lane for each publisher. It is
// a slice because the nil check on a pointer to an array reads the first lane,
// and so would share its cache line among publishers.
type counter []lane

// A lane counts one publisher's events at one subscriber. It is atomic, as some
// contenders run a handler concurrently with itself, and padded, so that no two
// lanes share a cache line or the line that is fetched with it.
type lane struct {
	got   atomic.Uint64
	want  uint64
	tally *tally
	_     [128 - 24]byte
}

func (l *lane) add(amount uint64) {
	if l.got.Add(amount) == l.want {
		l.tally.laneDone()
	}
}

var errCount = errors.New("wrong count")

// A tally knows what every subscriber is owed, and when all have had it.
type tally struct {
	counters []counter
	pending  atomic.Int64 // lanes that are still short
	done     chan bool    // true when no lane is short, false when patience runs out
	watchdog *time.Timer
}

// newTally returns a tally that gives up waiting once patience has passed, unless it is closed first.
func newTally(subscribers int, patience time.Duration) *tally {
	t := &tally{done: make(chan bool, 2)}
	lanes := make(counter, subscribers*maxPublishers)
	for i := range lanes {
		lanes[i].tally = t
	}
	t.counters = slices.Collect(slices.Chunk(lanes, maxPublishers))
	// One timer for the whole turn keeps a select out of every round trip.
	t.watchdog = time.AfterFunc(patience, func() { t.done <- false })
	return t
}

// expect notes that a subscriber is owed n more events. None may be in flight.
func (t *tally) expect(subscriber, publisher, n int) {
	t.counters[subscriber][publisher].want += uint64(n)
	t.pending.Add(1)
}

func (t *tally) laneDone() {
	if t.pending.Add(-1) == 0 {
		t.done <- true
	}
}

// wait returns when the last expected event has been handled.
func (t *tally) wait() error {
	if <-t.done {
		return nil
	}
	return errors.Join(errors.New("tired of waiting"), t.verify())
}

// verify checks that nobody had too few events, or too many.
func (t *tally) verify() error {
	for i := range t.counters {
		for p := range t.counters[i] {
			if l := &t.counters[i][p]; l.got.Load() != l.want {
				return fmt.Errorf("%w: subscriber %d handled %d events of publisher %d, want %d", errCount, i, l.got.Load(), p, l.want)
			}
		}
	}
	return nil
}

// close stops the watchdog and verifies the final counts.
func (t *tally) close() error {
	t.watchdog.Stop()
	return t.verify()
}
