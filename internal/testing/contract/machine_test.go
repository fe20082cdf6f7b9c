package contract_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/eventbus/eventbus"
)

// TestTheBusAgreesWithAPlainModel takes the place of the scheduler. Every handler parks as it
// starts. Each step makes one parked handler, or a new goroutine outside, do one thing, and
// lets the bubble come to rest. What happened meanwhile must be what the model foretold.
func TestTheBusAgreesWithAPlainModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newMachine()
			defer m.stop()
			for range rapid.IntRange(1, 4).Draw(t, "subscriptions") {
				m.subscribe(t)
			}
			actions := map[string]func(*rapid.T){"": m.compare}
			for name, action := range map[string]struct {
				do     func(*rapid.T)
				weight int
			}{
				"publish": {m.publish, 12}, "line up": {m.lineUp, 4}, "finish": {m.finish, 8}, "drain": {m.drain, 4},
				"subscribe": {m.subscribe, 2}, "unsubscribe": {m.unsubscribe, 1}, "ready": {m.ready, 1},
				"sleep": {m.sleep, 2}, "cancel": {m.cancel, 1}, "flush": {m.flush, 1}, "stop one": {m.stopOne, 1},
			} {
				for i := range action.weight {
					actions[fmt.Sprint(name, " ", i)] = action.do
				}
			}
			t.Repeat(actions)
			t.Repeat(actions)
			m.end(t)
			t.Repeat(actions)
		})
	})
}

var machineTopics = []string{"a.x", "a.y", "b"}

// A station is a real topic with its indexes.
type station struct {
	topic  *Topic[message]
	byKey  *Index[message, int]
	bySize *RangeIndex[message, int, int]
}

// A cue tells a parked handler what to do next: act and stay, or end.
type cue struct {
	act func(context.Context)
	end Handler[int]
}

type seat struct{ sub, event int }

// A machine drives a real bus and the model in step.
type machine struct {
	model
	bus      *Bus
	stations map[string]station
	real     []*Subscription
	seen     tape[string]
	parked   sync.Map // seat → chan cue
	cancels  map[int]context.CancelFunc
	lastID   int
	stopped  chan struct{}
}

func newMachine() *machine {
	m := &machine{stations: map[string]station{}, cancels: map[int]context.CancelFunc{}, stopped: make(chan struct{})}
	m.bus = New(OnFailure(func(_ context.Context, f *Failure) {
		number, _ := strconv.Atoi(f.Name)
		m.seen.add(lostEvent(number, f.Value.(message), f.Topic, f.Sequence, f.Err))
	}))
	return m
}

func (m *machine) stop() {
	close(m.stopped)
	for _, cancel := range m.cancels {
		cancel()
	}
	_ = m.bus.Close() // it cannot fail
	synctest.Wait()
}

// station draws a topic. It is made on first use, so that patterns meet future topics.
func (m *machine) station(t *rapid.T) station {
	name := rapid.SampledFrom(machineTopics).Draw(t, "topic")
	if _, made := m.stations[name]; !made {
		if m.refusing() {
			t.Skip("too late for a topic")
		}
		topic, err := NewTopic[message](m.bus, name)
		require.NoError(t, err)
		m.stations[name] = station{
			topic,
			NewIndex(topic, func(e message) int { return e.key }),
			NewRangeIndex(topic, func(e message) (int, int) { return e.key, e.size }),
		}
	}
	return m.stations[name]
}

func (m *machine) handler(sub int) Handler[message] {
	return func(ctx context.Context, e message) error {
		cues := make(chan cue)
		m.parked.Store(seat{sub, e.id}, cues)
		m.seen.add(started(sub, e))
		if got := ctx.Value(key("event")); got != e.id && e.size > 0 {
			m.seen.add(fmt.Sprintf("event %d has the context of event %v", e.id, got))
		}
		for {
			select {
			case c := <-cues:
				if c.end != nil {
					return c.end(ctx, 1)
				}
				c.act(ctx)
			case <-m.stopped:
				return nil
			}
		}
	}
}

func (m *machine) cue(t *turn, c cue) {
	cues, _ := m.parked.Load(seat{t.sub.number, t.event.id})
	cues.(chan cue) <- c
}

func (m *machine) freeTurns() []*turn {
	return slices.DeleteFunc(slices.Clone(m.turns), func(t *turn) bool { return t.busy })
}

// actor draws who acts next: a parked handler, or nil for someone outside.
func (m *machine) actor(t *rapid.T) *turn {
	actors := append(m.freeTurns(), nil)
	return actors[len(actors)-1-pickIndex(t, len(actors))]
}

// act has the actor run do, and waits for all that follows.
func (m *machine) act(actor *turn, do func(context.Context)) {
	if actor == nil {
		go do(context.Background())
	} else {
		m.cue(actor, cue{act: do})
	}
	synctest.Wait()
}

// issue makes a call on both sides.
func (m *machine) issue(c *call, do func(context.Context) (any, error)) {
	m.lastID++
	c.id = m.lastID
	m.call(c)
	m.act(c.caller, func(ctx context.Context) {
		result, err := do(ctx)
		m.seen.add(returned(c.id, result, err))
	})
}

var (
	keys  = rapid.IntRange(0, 1)
	sizes = rapid.IntRange(0, 3)
)

func (m *machine) publish(t *rapid.T) {
	topic := m.station(t).topic
	e := message{id: m.lastID + 1, key: keys.Draw(t, "key"), size: sizes.Draw(t, "size")}
	m.publishFrom(t, m.actor(t), topic, e)
}

// lineUp publishes the like of a waiting event, which chance alone would seldom do.
func (m *machine) lineUp(t *rapid.T) {
	waiter := m.waiting[pickIndex(t, len(m.waiting))]
	if waiter.kind != publishing {
		t.Skip("not a publish")
	}
	e := waiter.event.message
	e.id = m.lastID + 1
	m.publishFrom(t, nil, m.stations[waiter.event.topic].topic, e)
}

func (m *machine) publishFrom(t *rapid.T, actor *turn, topic *Topic[message], e message) {
	c := &call{kind: publishing, caller: actor, event: modelEvent{message: e, topic: topic.Name()}}
	m.choose(c)
	m.requireOneOutcome(t, c)
	waits := len(c.blockers()) > 0
	m.issue(c, func(ctx context.Context) (any, error) {
		if e.size > 0 { // the rest keep the context as it is, which the bus may treat specially
			ctx = context.WithValue(ctx, key("event"), e.id)
		}
		if waits {
			ctx, m.cancels[c.id] = context.WithCancel(ctx)
		}
		report, err := topic.Publish(ctx, e)
		return published{report.Sequence, tallyOf(report)}, err
	})
}

// requireOneOutcome skips a publish whose fate would depend on a race, or on how long room is held.
// Publishers may compete only by standing in one line; liveness_test.go has those that need different queues.
func (m *machine) requireOneOutcome(t *rapid.T, c *call) {
	if m.refuses(c) || m.waitsForItself(c, c.blockers()) {
		return
	}
	for _, waiter := range m.waiting {
		if c.caller == nil && c.linesUpBehind(waiter) {
			continue
		}
		for _, s := range waiter.selected {
			if s.policy == Block && slices.Contains(c.selected, s) {
				t.Skip("two publishers would compete for one queue")
			}
		}
	}
}

// linesUpBehind reports whether both publishes have the same recipients, none of which can turn an event away.
func (c *call) linesUpBehind(waiter *call) bool {
	return slices.Equal(c.selected, waiter.selected) &&
		!slices.ContainsFunc(c.selected, func(s *modelSub) bool { return s.once || s.mode != ModeSync && s.policy != Block })
}

func (m *machine) drain(t *rapid.T) {
	s := m.subs[pickIndex(t, len(m.subs))]
	budget := rapid.IntRange(1, 4).Draw(t, "budget")
	m.issue(&call{kind: draining, caller: m.actor(t), sub: s, budget: budget}, func(ctx context.Context) (any, error) {
		report, err := m.bus.Drain(ctx, m.real[s.number].ID(), budget)
		return drainedOf(report), err
	})
}

// waitingActor draws an actor for Flush or Shutdown. A Buffered handler that waits for Async
// queues could be waited for by them in turn, so that case has scenarios of its own.
func (m *machine) waitingActor(t *rapid.T, refusedUnder ...Mode) *turn {
	c := call{caller: m.actor(t)}
	if !c.within(func(t *turn) bool { return slices.Contains(refusedUnder, t.sub.mode) }) &&
		c.within(func(t *turn) bool { return t.sub.mode == ModeBuffered }) {
		return nil
	}
	return c.caller
}

func (m *machine) flush(t *rapid.T) {
	m.issue(&call{kind: flushing, caller: m.waitingActor(t, ModeAsync)}, func(ctx context.Context) (any, error) {
		return nil, m.bus.Flush(ctx)
	})
}

// stopOne shuts a subscription down. A handler does so only if it need not wait, or is refused at once:
// cycles of waits have scenarios of their own.
func (m *machine) stopOne(t *rapid.T) {
	s := m.subs[pickIndex(t, len(m.subs))]
	c := &call{kind: stopping, caller: m.actor(t), sub: s}
	if s.mode != ModeBuffered && !c.within(func(t *turn) bool { return t.holdsUp(s) }) {
		c.caller = nil
	}
	m.issue(c, func(ctx context.Context) (any, error) { return nil, m.real[s.number].Shutdown(ctx) })
}

func (m *machine) end(t *rapid.T) {
	if rapid.Bool().Draw(t, "close") {
		m.close()
		m.act(m.actor(t), func(context.Context) { _ = m.bus.Close() })
		return
	}
	m.issue(&call{kind: shuttingDown, caller: m.waitingActor(t, ModeAsync, ModeSync)}, func(ctx context.Context) (any, error) {
		return nil, m.bus.Shutdown(ctx)
	})
}

func (m *machine) cancel(t *rapid.T) {
	i := pickIndex(t, len(m.waiting))
	if m.waiting[i].kind != publishing {
		t.Skip("not a publish")
	}
	m.cancels[m.waiting[i].id]()
	m.model.cancel(i)
}

func (m *machine) finish(t *rapid.T) {
	free := m.freeTurns()
	turn := free[pickIndex(t, len(free))]
	endings := []struct {
		how Handler[int]
		err error
	}{{ignore[int], nil}, {fail, errBoom}, {explode, errAbrupt}, {exitOnOne, errAbrupt}}
	if turn.owner != nil {
		endings = endings[:3] // a Goexit would take the caller with it
	}
	ending := endings[pickIndex(t, len(endings))]
	m.model.finish(turn, ending.err)
	m.cue(turn, cue{end: ending.how})
}

func (m *machine) unsubscribe(t *rapid.T) {
	i := pickIndex(t, len(m.subs))
	m.model.unsubscribe(m.subs[i])
	m.act(m.actor(t), func(context.Context) { m.real[i].Unsubscribe() })
}

func (m *machine) sleep(*rapid.T) { time.Sleep(time.Second) }

func (m *machine) ready(t *rapid.T) {
	for i, s := range m.subs {
		if s.mode == ModeBuffered && !signalled(m.real[i].Ready()) && len(s.queue) > 0 {
			require.False(t, s.ready, "sub %d lacks its token", i)
		}
		s.ready = false
	}
}

func (m *machine) subscribe(t *rapid.T) {
	if m.publisherWaits() {
		t.Skip("a publish that has begun may or may not see a new subscription")
	}
	p, opts := drawDelivery(t)
	opts = append(opts, Named(strconv.Itoa(len(m.subs))))
	var subscribe subscriber
	p.pattern, p.judge, subscribe = m.drawSelection(t)

	var sub *Subscription
	var err error
	m.act(m.actor(t), func(context.Context) { sub, err = subscribe(m.handler(len(m.subs)), opts...) })
	require.ErrorIs(t, err, m.model.subscribe(p))
	if err == nil {
		m.real = append(m.real, sub)
	}
}

func drawDelivery(t *rapid.T) (p plan, opts options) {
	if p.once = rapid.IntRange(0, 7).Draw(t, "once") == 5; p.once {
		opts = append(opts, Once())
	}
	if p.mode = rapid.SampledFrom([]Mode{ModeAsync, ModeBuffered, ModeSync}).Draw(t, "mode"); p.mode == ModeSync {
		return p, opts
	}
	p.capacity = rapid.IntRange(1, 3).Draw(t, "capacity")
	p.policy = rapid.SampledFrom([]Overflow{Block, DropOldest, DropNewest, Disconnect}).Draw(t, "policy")
	opts = append(opts, queuedModes[p.mode.String()](p.capacity), OnFull(p.policy))
	if p.policy != Block && rapid.Bool().Draw(t, "ages") {
		p.maxAge = 1500 * time.Millisecond
		opts = append(opts, MaxAge(p.maxAge))
	}
	return p, opts
}

type subscriber = func(Handler[message], ...SubscribeOption) (*Subscription, error)

// drawSelection returns a selection twice: as the model judges it, and as the bus is asked for it.
// Before them comes the pattern of its topics.
func (m *machine) drawSelection(t *rapid.T) (string, func(string, message) verdict, subscriber) {
	st, k, bound := m.station(t), keys.Draw(t, "key"), sizes.Draw(t, "bound")
	pattern := st.topic.Name()
	keep := func(message) bool { return true }
	// A predicate's verdict on each size; nil for no predicate.
	var verdicts []verdict
	if rapid.Bool().Draw(t, "where") {
		verdicts = rapid.SliceOfN(rapid.SampledFrom([]verdict{selects, selects, rejects, panics}), 4, 4).Draw(t, "verdicts")
	}

	var subscribe subscriber
	switch rapid.SampledFrom([]string{"topic", "match", "oftype", "equal", "at least", "at most"}).Draw(t, "source") {
	case "topic":
		subscribe = narrow(st.topic, itself, verdicts)
	case "match":
		pattern = rapid.SampledFrom([]string{">", "a.*", "*", "*.x"}).Draw(t, "pattern")
		subscribe = narrow(Match[message](m.bus, pattern), func(e Event[message]) message { return e.Value }, verdicts)
	case "oftype":
		subscribe = narrow(OfType[any](st.topic), func(e any) message { return e.(message) }, verdicts)
	case "equal":
		keep = func(e message) bool { return e.key == k }
		subscribe = narrow(st.byKey.Equal(k), itself, verdicts)
	case "at least":
		keep = func(e message) bool { return e.key == k && e.size >= bound }
		subscribe = narrow(st.bySize.AtLeast(k, bound), itself, verdicts)
	case "at most":
		keep = func(e message) bool { return e.key == k && e.size <= bound }
		subscribe = narrow(st.bySize.AtMost(k, bound), itself, verdicts)
	}
	return pattern, func(topic string, e message) verdict {
		switch {
		case !naiveMatch(pattern, topic) || !keep(e):
			return rejects
		case verdicts == nil:
			return selects
		}
		return verdicts[e.size]
	}, subscribe
}

// narrow puts the verdicts on a source whose events hold messages.
func narrow[T any](s Source[T], unwrap func(T) message, verdicts []verdict) subscriber {
	if verdicts != nil {
		s = s.Where(func(v T) bool {
			if verdicts[unwrap(v).size] == panics {
				panic("picky")
			}
			return verdicts[unwrap(v).size] == selects
		})
	}
	return func(h Handler[message], opts ...SubscribeOption) (*Subscription, error) {
		return s.Subscribe(func(ctx context.Context, v T) error { return h(ctx, unwrap(v)) }, opts...)
	}
}

// compare checks all that can be seen of the bus against the model.
func (m *machine) compare(t *rapid.T) {
	synctest.Wait()
	m.settle()
	seen := m.seen.take()
	slices.Sort(seen)
	slices.Sort(m.lines)
	if !slices.Equal(m.lines, seen) {
		t.Fatalf("the model says\n\t%s\nand the bus\n\t%s", strings.Join(m.lines, "\n\t"), strings.Join(seen, "\n\t"))
	}
	m.lines = nil

	type state struct {
		depth  int
		counts Counts
		done   bool
		err    error
	}
	var whole state
	for i, s := range m.subs {
		want := state{len(s.queue), s.counts, s.done(), nil}
		if want.done {
			want.err = s.why
		}
		sub, stats := m.real[i], m.real[i].Stats()
		if got := (state{stats.Depth, stats.Counts, signalled(sub.Done()), causeOf(sub.Err())}); got != want {
			t.Fatalf("sub %d is %+v, and should be %+v", i, got, want)
		}
		if want := m.waitingFor(s); stats.Waiting != want {
			t.Fatalf("%d publishers wait for sub %d, and %d should", stats.Waiting, i, want)
		}
		whole.depth += want.depth
		whole.counts = sum(whole.counts, want.counts)
	}
	stats := m.bus.Stats()
	if got := (state{depth: stats.Depth, counts: stats.Counts}); got != whole {
		t.Fatalf("the bus is %+v, and should be %+v", got, whole)
	}
}

func sum(a, b Counts) Counts {
	return Counts{
		Succeeded: a.Succeeded + b.Succeeded,
		Failed:    a.Failed + b.Failed,
		Dropped:   a.Dropped + b.Dropped,
		Expired:   a.Expired + b.Expired,
		Discarded: a.Discarded + b.Discarded,
	}
}
