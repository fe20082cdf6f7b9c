package contract_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/eventbus/eventbus"
)

func TestEverySourceAndDeliveryOptionAgreesWithTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newDeliveryMachine(t)
			defer m.stop()
			steps := []func(){
				m.publish, m.publish, m.publish, m.publish, m.publish, m.publish, m.publish, m.publish,
				m.advance, m.advance, m.advance, m.advance, m.tick, m.tick, m.tick, m.subscribe, m.subscribe, m.end,
			}
			m.subscribe()
			for range rapid.IntRange(25, 60).Draw(t, "steps") {
				steps[m.below(len(steps))]()
				m.check()
			}
			m.finish()
		})
	})
}

// A deliveryMachine does the same to a bus and to models of its queues, and compares them after each step.
type deliveryMachine struct {
	t      *rapid.T
	ctx    context.Context
	stop   func()
	bus    *Bus
	topics [2]*Topic[int]
	tables [2]*Table[int, int]
	states [2]*State[int]
	subs   []*modelledSubscription

	now, serial int
	kept        [2][]int // by each table
	last        [2]int   // in each state, or 0
	closed      bool

	mu       sync.Mutex
	failures map[string]map[int][]error // by the subscription's name, and the event
}

type modelledSubscription struct {
	queueModel
	name    string
	selects func(topic, v int) bool
	sub     *Subscription
	out     <-chan int
	expire  func() // the context of its Shutdown

	// Guarded by the machine's mutex.
	called  int
	results map[int]chan func() error // of the running calls, by their first events
	handed  map[int][]int
}

func newDeliveryMachine(t *rapid.T) *deliveryMachine {
	m := &deliveryMachine{t: t, failures: map[string]map[int][]error{}}
	m.bus = New(OnFailure(func(_ context.Context, f *Failure) {
		m.mu.Lock()
		defer m.mu.Unlock()
		v := f.Value.(int)
		m.failures[f.Name][v] = append(m.failures[f.Name][v], f.Err)
	}))
	for i := range m.topics {
		m.topics[i] = MustTopic[int](m.bus, fmt.Sprint("topic", i))
		m.tables[i], m.states[i] = NewTable(m.topics[i], tensDigit, endsInZero), NewState(m.topics[i])
	}
	ctx, cancel := context.WithCancel(context.Background())
	m.ctx, m.stop = ctx, func() {
		cancel()
		_ = m.bus.Shutdown(ctx)
	}
	return m
}

// below draws evenly, where rapid's ranges prefer small numbers.
func (m *deliveryMachine) below(n int) int {
	return int(rapid.Uint32().Draw(m.t, "choice") * 2654435761 >> 8 % uint32(n))
}

func (m *deliveryMachine) onceIn(n int) bool { return m.below(n) == n-1 }

// drawSource returns a source, what it selects, and the kept events that it begins with.
func (m *deliveryMachine) drawSource(depth int) (_ Source[int], selects func(topic, v int) bool, kept []int, keeps bool) {
	i, k := m.below(2), m.below(3)
	ofTopic := func(topic, _ int) bool { return topic == i }
	ofKey := func(topic, v int) bool { return topic == i && tensDigit(v) == k }
	switch m.below(5 + 3*min(depth, 1)) {
	case 0:
		return m.topics[i], ofTopic, nil, false
	case 1:
		return NewIndex(m.topics[i], tensDigit).Equal(k), ofKey, nil, false
	case 2:
		return m.tables[i], ofTopic, slices.Clone(m.kept[i]), true
	case 3:
		return m.tables[i].Equal(k), ofKey, slices.DeleteFunc(slices.Clone(m.kept[i]), func(v int) bool { return !ofKey(i, v) }), true
	case 4:
		return m.states[i], ofTopic, slices.DeleteFunc([]int{m.last[i]}, func(v int) bool { return v == 0 }), true
	case 5:
		s, inner, kept, keeps := m.drawSource(depth - 1)
		keep := func(v int) bool { return v%10 != 1 }
		selects = func(topic, v int) bool { return inner(topic, v) && keep(v) }
		return OfType[int](OfType[any](s.Where(keep))), selects, slices.DeleteFunc(kept, func(v int) bool { return !keep(v) }), keeps
	}
	a, inA, keptA, keepsA := m.drawSource(depth - 1)
	b, inB, keptB, keepsB := m.drawSource(depth - 1)
	kept = slices.Compact(slices.Sorted(slices.Values(append(keptA, keptB...))))
	return Merge(a, b), func(topic, v int) bool { return inA(topic, v) || inB(topic, v) }, kept, keepsA || keepsB
}

// drawSpec draws options that go together.
func (m *deliveryMachine) drawSpec(keeps bool) (d deliverySpec) {
	kind := m.below(5)
	d.async, d.channel = kind < 3, kind == 3
	d.capacity, d.policy, d.coalesce = 1+m.below(4), Overflow(m.below(4)), m.onceIn(2)
	d.aged, d.timeout = d.policy != Block && m.onceIn(2), !d.channel && m.onceIn(4)
	d.linger, d.retry = d.async && m.onceIn(3), d.async && m.onceIn(3)
	if !d.channel && m.onceIn(3) {
		d.batch = 1 + m.below(4)
	} else if d.async && !m.onceIn(3) {
		d.workers = 1 + m.below(3)
	}
	d.keyed = d.workers > 0 && (keeps || d.coalesce) || (d.workers > 0 || d.coalesce) && !m.onceIn(3)
	if d.coalesce && !d.keyed {
		d.capacity = 1
	}
	d.once = d.workers == 0 && d.batch == 0 && !d.coalesce && !d.linger && m.onceIn(4)
	return d
}

func (d deliverySpec) options(name string) options {
	opts := options{Named(name), OnFull(d.policy)}
	for _, o := range []struct {
		wanted bool
		option SubscribeOption
	}{
		{d.async, Async(d.capacity)}, {!d.async && !d.channel, Buffered(d.capacity)},
		{d.workers > 0, Workers(d.workers)}, {d.keyed, Key(keyOrPanic)}, {d.coalesce, Coalesce()}, {d.once, Once()},
		{d.aged, MaxAge(maxAgeTicks * time.Second)}, {d.linger, Linger(lingerTicks * time.Second)},
		{d.timeout, HandlerTimeout(timeoutTicks * time.Second)}, {d.retry, Retry(maxAttempts, 0)},
	} {
		if o.wanted {
			opts = append(opts, o.option)
		}
	}
	return opts
}

func (m *deliveryMachine) subscribe() {
	if m.closed || len(m.subs) == 6 {
		return
	}
	source, selects, kept, keeps := m.drawSource(2)
	s := &modelledSubscription{
		queueModel: queueModel{deliverySpec: m.drawSpec(keeps), now: &m.now, failures: map[int]error{}},
		name:       fmt.Sprint("sub", len(m.subs)), selects: selects,
		results: map[int]chan func() error{}, handed: map[int][]int{},
	}
	m.t.Logf("subscribe %s %+v, kept %v", s.name, s.deliverySpec, kept)
	m.failures[s.name] = map[int][]error{}
	handle := func(ctx context.Context, events []int) error { return m.handle(ctx, s, events) }
	var err error
	switch opts := s.options(s.name); {
	case s.channel:
		s.out, s.sub, err = Chan(m.ctx, source, s.capacity, opts...)
	case s.batch > 0:
		s.sub, err = SubscribeBatch(source, s.batch, handle, opts...)
	default:
		s.sub, err = source.Subscribe(func(ctx context.Context, v int) error { return handle(ctx, []int{v}) }, opts...)
	}
	require.NoError(m.t, err)
	for _, v := range kept {
		if !s.sealed {
			s.offer(v, true)
		}
	}
	if s.batch > 0 && len(s.line) >= s.batch {
		s.hurry()
	}
	m.subs = append(m.subs, s)
	m.check()
}

// handle is every handler. It waits to be told how to end.
func (m *deliveryMachine) handle(ctx context.Context, s *modelledSubscription, events []int) error {
	first, result := events[0], make(chan func() error)
	m.mu.Lock()
	s.called++
	s.results[first], s.handed[first] = result, slices.Clone(events)
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(s.handed, first)
	}()
	select {
	case end := <-result:
		return end()
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-m.ctx.Done():
		return nil
	}
}

// publish never waits: its context has ended, so it is refused where it would have to.
func (m *deliveryMachine) publish() {
	m.serial++
	i, v := m.below(2), m.serial*100+m.below(4)*10+m.below(10)
	m.t.Logf("publish %d to topic %d", v, i)
	report, err := m.topics[i].Publish(cancelled(), v)
	takers := slices.DeleteFunc(slices.Clone(m.subs), func(s *modelledSubscription) bool { return s.sealed || !s.selects(i, v) })
	switch {
	case m.closed:
		require.ErrorIs(m.t, err, ErrClosed)
		return
	case slices.ContainsFunc(takers, func(s *modelledSubscription) bool { return s.blocks(v) }):
		require.ErrorIs(m.t, err, context.Canceled)
		return
	}
	require.NoError(m.t, err)
	var want tally
	for _, s := range takers {
		part := s.offer(v, false)
		want.failed, want.queued, want.dropped = want.failed+part.failed, want.queued+part.queued, want.dropped+part.dropped
	}
	require.Equal(m.t, want, tallyOf(report))
	m.last[i], m.kept[i] = v, slices.DeleteFunc(m.kept[i], func(old int) bool { return tensDigit(old) == tensDigit(v) })
	if !endsInZero(v) {
		m.kept[i] = append(m.kept[i], v)
	}
	require.True(m.t, slices.Equal(m.kept[i], keptIn(m.tables[i])))
}

func (m *deliveryMachine) advance() { m.advanceOne(m.subs[m.below(len(m.subs))]) }

// advanceOne ends a running call, receives from a channel or begins a Drain.
func (m *deliveryMachine) advanceOne(s *modelledSubscription) {
	m.t.Logf("advance %s", s.name)
	if len(s.running) == 0 {
		if !s.async && !s.channel {
			budget := 1 + m.below(4)
			s.budget = budget
			go func() { _, _ = m.bus.Drain(m.ctx, s.sub.ID(), budget) }()
		}
		return
	}
	call := s.running[m.below(len(s.running))]
	if s.channel {
		got, _ := receiveOne(s.out)
		require.Equal(m.t, call.events[0], got)
		s.finish(call, nil, true)
		return
	}
	var err error
	end, kind := func() error { return err }, m.below(6)
	switch kind {
	case 1, 2:
		err = errBoom
	case 3:
		err = Permanent(errBoom)
	case 4:
		err, end = errBoom, func() error { panic(errBoom) }
	}
	m.mu.Lock()
	result := s.results[call.events[0]]
	m.mu.Unlock()
	result <- end
	s.finish(call, err, kind > 2)
}

func receiveOne(c <-chan int) (v int, closed bool) {
	select {
	case v, ok := <-c:
		return v, !ok
	default:
		return 0, false
	}
}

func (m *deliveryMachine) tick() {
	for range 1 + m.below(3) {
		m.t.Logf("tick")
		time.Sleep(time.Second)
		m.now++
		for _, s := range m.subs {
			s.tick()
		}
		m.check()
	}
}

// end flushes, or ends a subscription or the bus in some way.
func (m *deliveryMachine) end() {
	s, kind := m.subs[m.below(len(m.subs))], m.below(12)
	m.t.Logf("ending %d of %s", kind, s.name)
	switch {
	case s.expire != nil && kind < 8:
		if s.expire(); s.async {
			s.abandon()
		}
	case kind < 2:
		s.sub.Unsubscribe()
		s.unsubscribe()
	case kind < 6:
		ctx, cancel := context.WithCancel(m.ctx)
		s.expire, s.sealed = cancel, true
		go func() { _ = s.sub.Shutdown(ctx) }()
	case kind < 11:
		_ = m.bus.Flush(cancelled()) // it ends the lingering, and gives up
		for _, s := range m.subs {
			s.hurry()
		}
	default:
		m.close()
	}
}

func (m *deliveryMachine) close() {
	require.NoError(m.t, m.bus.Close())
	m.closed = true
	for _, s := range m.subs {
		s.sealed = true
	}
}

// finish settles every event, and checks that each is in exactly one count.
func (m *deliveryMachine) finish() {
	m.close()
	m.check()
	offered := 0
	for _, s := range m.subs {
		for !s.ended() {
			m.advanceOne(s)
			m.check()
		}
		require.EqualValues(m.t, s.offered, allSix(s.sub.Stats().Counts))
		offered += s.offered
	}
	require.EqualValues(m.t, offered, allSix(m.bus.Stats().Counts))
}

func allSix(c Counts) uint64 {
	return c.Succeeded + c.Failed + c.Dropped + c.Expired + c.Discarded + c.Superseded
}

func (m *deliveryMachine) check() {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	depth := 0
	for _, s := range m.subs {
		if problem := s.compare(m.failures[s.name]); problem != "" {
			m.t.Fatalf("%s: %s\nthe model has %+v", s.name, problem, s.queueModel)
		}
		depth += len(s.line)
	}
	if got := m.bus.Stats().Depth; got != depth {
		m.t.Fatalf("the bus has depth %d, and the model %d", got, depth)
	}
}

// compare brings the model to rest, and describes how the subscription differs from it.
func (s *modelledSubscription) compare(failures map[int][]error) (problem string) {
	s.run(func(eligible []queuedEvent) queuedEvent {
		expired := slices.IndexFunc(eligible, func(e queuedEvent) bool { return failures[e.value] != nil })
		if expired >= 0 {
			return eligible[expired]
		}
		return eligible[max(0, slices.IndexFunc(eligible, func(e queuedEvent) bool { return s.handed[e.value] != nil }))]
	})
	handed := map[int][]int{}
	for _, call := range s.running {
		handed[call.events[0]] = call.events
	}
	switch stats := s.sub.Stats(); {
	case !s.channel && (s.called != s.calls || !maps.EqualFunc(handed, s.handed, slices.Equal)):
		return fmt.Sprintf("after %d calls it is handling %v, not %v", s.called, s.handed, handed)
	case stats.Counts != s.counts || stats.Depth != len(s.line):
		return fmt.Sprintf("its stats are %+v", stats)
	case !maps.EqualFunc(failures, s.failures, func(got []error, want error) bool { return len(got) == 1 && errors.Is(got[0], want) }):
		return fmt.Sprintf("its failures are %v", failures)
	case signalled(s.sub.Done()) != s.ended():
		return fmt.Sprintf("its having ended is %t", !s.ended())
	case s.channel && s.ended():
		if _, closed := receiveOne(s.out); !closed {
			return "its channel is open"
		}
	}
	return ""
}
