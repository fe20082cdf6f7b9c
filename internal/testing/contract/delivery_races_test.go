package contract_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

// A revision is one of a series of events with a key. Each key has one publisher, which counts from 1.
type revision struct{ key, version int }

func (r revision) id() int { return r.key }

const revisers, revisedKeys = 3, 6

// revise publishes the next revision of each key in turn, with several publishers, until told says to stop.
func revise(topicOf func(key int) *Topic[revision], told func(revision, Report, error) (goOn bool)) (wait func()) {
	var publishers sync.WaitGroup
	for p := range revisers {
		publishers.Go(func() {
			for version := 1; ; version++ {
				for k := p; k < revisedKeys; k += revisers {
					r := revision{k, version}
					if report, err := topicOf(k).Publish(context.Background(), r); !told(r, report, err) {
						return
					}
				}
				runtime.Gosched()
			}
		})
	}
	return publishers.Wait
}

// within waits for c, and fails where a test would otherwise hang.
func (f *fixture) within(c <-chan struct{}, what string) {
	select {
	case <-c:
	case <-time.After(hangAfter):
		f.Fail("timed out waiting for " + what)
	}
}

// A follower checks that it gets each revision of its keys from some point on.
type follower struct {
	f           *fixture
	skips       bool // it coalesces
	mu          sync.Mutex
	first, last map[int]int
	missing     int // keys that have yet to move on from their first revision
	caughtUp    chan struct{}
}

func (w *follower) handle(_ context.Context, r revision) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch last := w.last[r.key]; {
	case last == 0:
		w.first[r.key] = r.version
	case r.version <= last || r.version > last+1 && !w.skips:
		w.f.Failf("a gap or a repeat", "key %d: version %d after %d", r.key, r.version, last)
	case last == w.first[r.key]:
		if w.missing--; w.missing == 0 {
			close(w.caughtUp)
		}
	}
	w.last[r.key] = r.version
	return nil
}

func TestSubscribersThatJoinABusyTableSeeNoGapAndNoRepeat(t *testing.T) {
	type tables = [2]*Table[revision, int] // of the even keys and the odd ones
	yielding := func(r revision) bool {
		runtime.Gosched()
		return r.key != 4
	}
	sources := map[string]struct {
		of   func(tables) Source[revision]
		keys []int
	}{
		"table":     {func(x tables) Source[revision] { return x[0] }, []int{0, 2, 4}},
		"predicate": {func(x tables) Source[revision] { return x[0].Where(yielding) }, []int{0, 2}},
		"equal":     {func(x tables) Source[revision] { return x[1].Equal(3) }, []int{3}},
		"merge":     {func(x tables) Source[revision] { return Merge(x[0].Equal(2), x[0], x[1]).Where(yielding) }, []int{0, 1, 2, 3, 5}},
	}
	deliveries := []options{
		{Async(1), OnFull(Block)},
		{Async(2), OnFull(Block), Workers(3), Key(revision.id)},
		{Async(2), OnFull(Block), Coalesce(), Key(revision.id)},
	}
	for name, source := range sources {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			topics := [2]*Topic[revision]{topicOf[revision](f, "even"), topicOf[revision](f, "odd")}
			x := tables{NewTable(topics[0], revision.id, nil), NewTable(topics[1], revision.id, nil)}
			current := func(k int) int {
				r, _ := x[k%2].Get(k)
				return r.version
			}
			// This one makes publishers wait, and slows them between choosing recipients and admission.
			subscribeTo(f, Merge[revision](topics[0], topics[1]).Where(yielding), func(context.Context, revision) error {
				runtime.Gosched()
				return nil
			}, Async(1), OnFull(Block))
			wait := revise(func(k int) *Topic[revision] { return topics[k%2] }, func(_ revision, _ Report, err error) bool { return err == nil })

			var joiners sync.WaitGroup
			for i, opts := range deliveries {
				joiners.Go(func() {
					for n := 0; n < 60 && !t.Failed(); n++ {
						w := &follower{f: f, skips: i == 2, first: map[int]int{}, last: map[int]int{}, missing: len(source.keys), caughtUp: make(chan struct{})}
						sub, err := source.of(x).Subscribe(w.handle, opts...)
						f.NoError(err)
						latest := map[int]int{}
						for _, k := range source.keys {
							latest[k] = current(k)
						}
						f.within(w.caughtUp, "later events")
						f.NoError(sub.Shutdown(f.ctx))
						for k, first := range w.first {
							if !w.skips {
								f.LessOrEqual(first, max(latest[k], 1), "key %d began after Subscribe returned", k)
							}
						}
						f.Len(w.first, len(source.keys))
					}
				})
			}
			joiners.Wait()
			f.NoError(f.bus.Shutdown(f.ctx))
			wait()
			f.Empty(f.failures.take())
		})
	}
}

// A ledger checks that no event has two outcomes, and that the events of a key never overlap or go back.
type ledger struct {
	f       *fixture
	keyed   bool
	busy    [revisedKeys]atomic.Bool
	running atomic.Int32

	mu       sync.Mutex
	last     [revisedKeys]int // that was handed to the handler
	offered  [revisedKeys]int // the last that was
	attempts map[revision]int
	settled  map[revision]bool
	count    int // of the offered
}

func (l *ledger) settle(r revision) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settled[r] {
		l.f.Failf("two outcomes", "%+v", r)
	}
	l.settled[r] = true
}

func (l *ledger) handle(_ context.Context, r revision) error {
	if overlaps := l.busy[r.key].Swap(true) && l.keyed; overlaps || l.running.Add(1) > 3 {
		l.f.Failf("too many calls at once", "%+v", r)
	}
	defer l.running.Add(-1)
	defer l.busy[r.key].Store(false)
	l.mu.Lock()
	if l.keyed && r.version < l.last[r.key] {
		l.f.Failf("out of order", "%+v after version %d", r, l.last[r.key])
	}
	l.last[r.key] = r.version
	l.attempts[r]++
	fails := l.attempts[r] <= (r.key+r.version)%4
	l.mu.Unlock()
	if runtime.Gosched(); fails {
		return errBoom
	}
	l.settle(r)
	return nil
}

func TestOverloadedWorkersKeepOrderAndAccountForEveryEvent(t *testing.T) {
	byKey := Key(revision.id)
	deliveries := map[string]struct {
		opts            options
		keyed, lossless bool
	}{
		"block":            {options{byKey, OnFull(Block)}, true, true},
		"coalesce":         {options{byKey, OnFull(Block), Coalesce()}, true, true},
		"coalesce, linger": {options{byKey, OnFull(Block), Coalesce(), Linger(50 * time.Microsecond)}, true, true},
		"drop newest":      {options{byKey, MaxAge(50 * time.Microsecond)}, true, false},
		"drop oldest":      {options{byKey, OnFull(DropOldest), Coalesce()}, true, false},
		"no key":           {options{OnFull(DropOldest)}, false, false},
	}
	for name, d := range deliveries {
		for ending, shutDown := range eitherShutdown {
			t.Run(name+"/"+ending, func(t *testing.T) {
				f := newFixture(t)
				for round := 0; round < 8 && !t.Failed(); round++ {
					l := &ledger{f: f, keyed: d.keyed, attempts: map[revision]int{}, settled: map[revision]bool{}}
					f.rebuild(OnFailure(func(_ context.Context, failure *Failure) { l.settle(failure.Value.(revision)) }))
					topic := topicOf[revision](f, "revisions")
					sub := subscribeTo(f, topic, l.handle, append(options{Async(3), Workers(3), Retry(3, 0)}, d.opts...)...)
					underway := make(chan struct{})
					wait := revise(func(int) *Topic[revision] { return topic }, func(r revision, report Report, _ error) bool {
						if report.Queued+report.Dropped == 0 {
							return false
						}
						l.mu.Lock()
						defer l.mu.Unlock()
						if l.offered[r.key], l.count = r.version, l.count+1; l.count == 150 {
							close(underway)
						}
						return true
					})
					f.within(underway, "publishers")

					inTime := even(round)
					if inTime {
						f.NoError(shutDown(f.ctx, f, sub))
					} else {
						_ = shutDown(cancelled(), f, sub)
					}
					wait()
					f.within(sub.Done(), "the end")
					counts := sub.Stats().Counts
					f.EqualValues(l.count, allSix(counts))
					f.EqualValues(l.count, uint64(len(l.settled))+counts.Superseded)
					if inTime && d.lossless {
						f.Zero(counts.Dropped)
						f.Equal(l.offered, l.last, "each key ends on its last revision")
					}
				}
			})
		}
	}
}

func TestAChannelThatIsCancelledUnderLoadCountsWhatWasReceived(t *testing.T) {
	f := newFixture(t)
	for round := 0; round < 60 && !t.Failed(); round++ {
		topic := topicOf[revision](f, fmt.Sprint("round", round))
		opts := options{OnFull(Block)}
		if even(round) {
			opts = append(opts, Key(revision.id), Coalesce())
		}
		c, sub, stop := channelOf(f, topic, 4, opts...)
		var offered, received atomic.Uint64
		wait := revise(func(int) *Topic[revision] { return topic }, func(_ revision, report Report, _ error) bool {
			offered.Add(uint64(report.Queued))
			return report.Queued == 1
		})
		var last [revisedKeys]int
		for r := range c {
			f.Greater(r.version, last[r.key])
			if last[r.key] = r.version; received.Add(1) == uint64(1+round) {
				go stop()
			}
		}
		wait()
		f.Equal(received.Load(), sub.Stats().Succeeded)
		f.Equal(offered.Load(), allSix(sub.Stats().Counts))
	}
}
