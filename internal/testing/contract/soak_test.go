package contract_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	. "github.com/eventbus/eventbus"
)

// TestSoakCountsAddUpAndNothingIsLeft runs short lives of a bus, back to back, on real time.
// In each, subscribers come and go, handlers publish, fail and block, and the bus ends mid-flight.
// Now and then a life is a rush instead, in which every publisher must get its turns.
func TestSoakCountsAddUpAndNothingIsLeft(t *testing.T) {
	duration := 2 * time.Second
	if setting := os.Getenv("EVENTBUS_SOAK"); setting != "" {
		var err error
		duration, err = time.ParseDuration(setting)
		require.NoError(t, err, "EVENTBUS_SOAK")
	}

	goroutines, heap := goleak.IgnoreCurrent(), liveHeap()
	var lives int
	var events uint64
	var counts Counts
	for start := time.Now(); time.Since(start) < duration && !t.Failed(); lives++ {
		stats := newStorm(t).run()
		events += admittedBy(stats)
		counts = sum(counts, stats.Counts)
		if lives%32 == 0 {
			rush(t)
		}
		goleak.VerifyNone(t, goroutines)
	}
	growth := liveHeap() - heap
	assert.Less(t, growth, int64(4<<20), "bytes left on the heap")
	t.Logf("%d buses, %d events, %+v; the heap grew by %d bytes", lives, events, counts, growth)
}

// hangAfter is far longer than a storm takes on a busy machine.
const hangAfter = 2 * time.Minute

// A storm is one life of a bus. An event's payload is how many more follow-ups it may cause.
type storm struct {
	*assert.Assertions
	bus     *Bus
	topics  []*Topic[int]
	indexes []*RangeIndex[int, bool, int]
	clients tape[*client]
	crew    sync.WaitGroup
	length  uint64        // the sequence number at which the bus should end
	ripe    chan struct{} // closed at that number

	// What the reports of publishes said.
	admitted, sequenceSum, offered, called atomic.Uint64
	// What OnFailure was told.
	failed, refused, evicted, abandoned, expired atomic.Uint64
}

// A client is a subscription with its own record of what its handler did.
type client struct {
	sub               *Subscription
	plan              plan
	succeeded, failed atomic.Uint64
	stopped           atomic.Bool // its Shutdown has returned nil
	last              uint64      // the latest sequence; unguarded, as a queue's handlers take turns
}

func pick[T any](choices ...T) T { return choices[rand.IntN(len(choices))] }

func oneIn(n int) bool { return rand.IntN(n) == 0 }

func moment() time.Duration { return 1 + rand.N(300*time.Microsecond) }

func newStorm(t *testing.T) *storm {
	s := &storm{Assertions: assert.New(t), length: 1 + rand.Uint64N(pick[uint64](20, 300, 3000)), ripe: make(chan struct{})}
	opts := []Option{OnFailure(s.count)}
	if oneIn(4) {
		opts = append(opts, WithHooks(Hooks{Handle: func(ctx context.Context, d Delivery) (context.Context, func(error)) {
			return context.WithValue(ctx, key("delivery"), d), func(error) {}
		}}))
	}
	s.bus = New(opts...)
	for _, name := range machineTopics {
		topic, err := NewTopic[int](s.bus, name)
		require.NoError(t, err)
		s.topics = append(s.topics, topic)
		s.indexes = append(s.indexes, NewRangeIndex(topic, func(v int) (bool, int) { return even(v), v }))
	}
	return s
}

func (s *storm) count(_ context.Context, failure *Failure) {
	switch {
	case errors.Is(failure, ErrClosed):
		s.abandoned.Add(1)
	case errors.Is(failure, ErrQueueFull) && failure.Name == DropOldest.String():
		s.evicted.Add(1)
	case errors.Is(failure, ErrQueueFull):
		s.refused.Add(1)
	case errors.Is(failure, ErrExpired):
		s.expired.Add(1)
	default:
		s.failed.Add(1)
	}
}

func (s *storm) expect(err error, allowed ...error) {
	if err != nil && !slices.ContainsFunc(allowed, func(cause error) bool { return errors.Is(err, cause) }) {
		s.NoError(err)
	}
}

func (s *storm) run() Stats {
	watchdog := time.AfterFunc(hangAfter, func() {
		debug.SetTraceback("all")
		panic("the bus hangs")
	})
	defer watchdog.Stop()

	for range 1 + rand.IntN(8) {
		s.join()
	}
	for range 1 + rand.IntN(6) {
		s.crew.Go(func() {
			for !errors.Is(s.publish(context.Background(), rand.IntN(4)), ErrClosed) {
				if oneIn(8) {
					runtime.Gosched()
				}
			}
		})
	}
	s.crew.Go(s.watch)
	<-s.ripe
	s.end()
	s.crew.Wait()
	return s.audit()
}

func (s *storm) publish(ctx context.Context, v int) error {
	if oneIn(8) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, moment())
		defer cancel()
	}
	report, err := pick(s.topics...).Publish(ctx, v)
	if err != nil {
		s.expect(err, ErrClosed, ErrWouldDeadlock, context.DeadlineExceeded, context.Canceled)
		return err
	}
	s.admitted.Add(1)
	s.sequenceSum.Add(report.Sequence)
	s.offered.Add(uint64(report.Queued + report.Dropped))
	s.called.Add(uint64(report.Succeeded + report.Failed))
	if report.Sequence == s.length {
		close(s.ripe)
	}
	return nil
}

// watch reads the stats and adds subscribers, until the bus refuses them.
func (s *storm) watch() {
	for was := (Counts{}); ; time.Sleep(moment()) {
		stats := s.bus.Stats()
		s.False(fell(was, stats.Counts), "counts fell from %+v to %+v", was, stats.Counts)
		was = stats.Counts
		for sub := range s.bus.Subscriptions() {
			s.True(0 <= sub.Depth && sub.Depth <= sub.Capacity, "%+v", sub)
		}
		if signalled(s.ripe) || stats.Subscriptions < 12 && !s.join() {
			return
		}
	}
}

// join adds a random subscription, with a goroutine that drains it and may end it.
func (s *storm) join() bool {
	c := &client{plan: plan{mode: pick(ModeSync, ModeBuffered, ModeAsync), once: oneIn(10)}}
	var opts options
	if c.plan.once {
		opts = append(opts, Once())
	}
	if c.plan.mode != ModeSync {
		c.plan.policy = pick(DropNewest, DropOldest, Disconnect, Block, Block)
		opts = append(opts, queuedModes[c.plan.mode.String()](pick(1, 2, 7, 100)), OnFull(c.plan.policy), Named(c.plan.policy.String()))
		if c.plan.policy != Block && oneIn(2) {
			opts = append(opts, MaxAge(moment()))
		}
	}

	var err error
	if oneIn(2) {
		c.sub, err = Match[int](s.bus, pick(">", "a.*", "b")).Subscribe(func(ctx context.Context, e Event[int]) error {
			if c.plan.mode != ModeSync {
				s.Greater(e.Sequence, c.last)
				c.last = e.Sequence
			}
			return s.handle(ctx, c, e.Value)
		}, opts...)
	} else {
		topic, index := pick(s.topics...), pick(s.indexes...)
		c.sub, err = pick[Source[int]](topic, topic.Where(even), index.AtLeast(oneIn(2), 1), index.AtMost(oneIn(2), 2)).
			Subscribe(func(ctx context.Context, v int) error { return s.handle(ctx, c, v) }, opts...)
	}
	if err != nil {
		s.expect(err, ErrClosed)
		return false
	}

	s.clients.add(c)
	if c.plan.mode == ModeBuffered {
		s.crew.Go(func() { s.expect(pump(s.bus, c.sub, pick(1, 5, everything)), ErrClosed, ErrQueueFull) })
	}
	s.crew.Go(func() {
		select {
		case <-time.After(100 * moment()):
			s.leave(c)
		case <-c.sub.Done():
		}
		<-c.sub.Done()
	})
	return true
}

// leave ends a subscription in one of its ways.
func (s *storm) leave(c *client) {
	if oneIn(3) {
		c.sub.Unsubscribe()
		if oneIn(2) {
			return
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), pick(moment(), 2*hangAfter))
	defer cancel()
	err := c.sub.Shutdown(ctx)
	s.expect(err, context.DeadlineExceeded)
	c.stopped.Store(err == nil && c.plan.mode != ModeBuffered)
}

func (s *storm) handle(ctx context.Context, c *client, v int) error {
	defer func() { s.False(c.stopped.Load(), "a handler ran after its Shutdown") }()
	if v > 0 && oneIn(3) {
		_ = s.publish(ctx, v-1) // it checks its own error
	}
	switch roll := rand.IntN(200); {
	case roll == 0:
		time.Sleep(moment())
	case roll < 10:
		runtime.Gosched()
	case roll < 20:
		c.failed.Add(1)
		return errBoom
	case roll == 20:
		c.failed.Add(1)
		panic("kaboom")
	case roll == 21 && c.plan.mode == ModeAsync:
		c.failed.Add(1)
		runtime.Goexit()
	}
	c.succeeded.Add(1)
	return nil
}

// end stops the bus in one of its ways, or in two at once.
func (s *storm) end() {
	together(1+rand.IntN(2), func(int) {
		ctx, cancel := context.WithTimeout(context.Background(), pick(moment(), 2*hangAfter))
		defer cancel()
		if oneIn(4) {
			s.NoError(s.bus.Close())
			s.expect(s.bus.Flush(ctx), context.DeadlineExceeded)
		} else {
			s.expect(s.bus.Shutdown(ctx), context.DeadlineExceeded)
		}
	})
}

// audit checks that publishers, handlers, OnFailure and the stats all tell the same story.
func (s *storm) audit() Stats {
	s.NoError(s.bus.Shutdown(context.Background()))
	var counts Counts
	var settled, called uint64
	for _, c := range s.clients.take() {
		stats := c.sub.Stats()
		counts = sum(counts, stats.Counts)
		s.Zero(stats.Depth)
		s.Equal(c.failed.Load(), stats.Failed)
		calls := c.succeeded.Load() + c.failed.Load()
		s.False(c.plan.once && (calls > 1 || total(stats.Counts) > 1), "Once got more: %+v", stats)
		if c.plan.mode == ModeSync {
			called += calls
			continue
		}
		s.Equal(c.succeeded.Load(), stats.Succeeded)
		settled += total(stats.Counts)
	}

	stats, n := s.bus.Stats(), s.admitted.Load()
	s.Equal(Stats{Topics: stats.Topics, Counts: counts}, stats)
	s.Equal(n, admittedBy(stats))
	s.Equal(n*(n+1)/2, s.sequenceSum.Load(), "sequences have holes or repeats")
	s.Equal(s.called.Load(), called)
	s.Equal(s.offered.Load()-s.evicted.Load(), settled) // an eviction is reported as queued and as dropped
	s.Equal(
		[]uint64{counts.Failed, counts.Dropped, counts.Expired},
		[]uint64{s.failed.Load(), s.refused.Load() + s.evicted.Load() + s.abandoned.Load(), s.expired.Load()},
	)
	return stats
}
