package contract_test

import (
	"context"
	"errors"
	"flag"
	"log"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	. "github.com/eventbus/eventbus"
)

func TestMain(m *testing.M) {
	// These are defaults: the command line is parsed later, and overrides them.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// maxDepth is how many publishes may nest.
const maxDepth = 32

var errBoom = errors.New("boom")

func ignore[T any](context.Context, T) error { return nil }
func fail(context.Context, int) error        { return errBoom }
func explode(context.Context, int) error     { panic("kaboom") }
func even(v int) bool                        { return v%2 == 0 }
func itself[T any](v T) T                    { return v }

// A tape records values from any goroutine.
type tape[T any] struct {
	mu     sync.Mutex
	values []T
}

func (r *tape[T]) add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values = append(r.values, v)
}

func (r *tape[T]) handle(_ context.Context, v T) error {
	r.add(v)
	return nil
}

// take returns what was recorded since the last take.
func (r *tape[T]) take() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	values := r.values
	r.values = nil
	return values
}

// note returns a handler that records mark, whatever the event.
func note[T, M any](r *tape[M], mark M) Handler[T] {
	return func(context.Context, T) error {
		r.add(mark)
		return nil
	}
}

// A fixture is a fresh bus with one topic, "numbers", and a record of its failures.
type fixture struct {
	*assert.Assertions
	t        *testing.T
	ctx      context.Context
	bus      *Bus
	topic    *Topic[int]
	failures tape[*Failure]
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Assertions: assert.New(t), t: t, ctx: context.Background()}
	f.rebuild(f.recordFailures())
	return f
}

// scenario runs body in a bubble, so it also fails if a goroutine outlives it.
func scenario(t *testing.T, body func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { body(newFixture(t)) })
}

// scenarios runs body once for each named case.
func scenarios[C any](t *testing.T, cases map[string]C, body func(*fixture, C)) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { scenario(t, func(f *fixture) { body(f, c) }) })
	}
}

type options = []SubscribeOption

var (
	everyMode   = map[string]options{"sync": nil, "buffered": {Buffered(64)}, "async": {Async(64)}}
	queuedModes = map[string]func(int) SubscribeOption{"buffered": Buffered, "async": Async}
)

// rebuild replaces the bus with one that has exactly these options.
func (f *fixture) rebuild(opts ...Option) {
	bus := New(opts...)
	f.t.Cleanup(func() { f.NoError(bus.Close()) })
	f.bus = bus
	f.topic = topicOf[int](f, "numbers")
}

func (f *fixture) recordFailures() Option {
	return OnFailure(func(_ context.Context, failure *Failure) { f.failures.add(failure) })
}

func topicOf[T any](f *fixture, name string) *Topic[T] {
	f.t.Helper()
	topic, err := NewTopic[T](f.bus, name)
	require.NoError(f.t, err)
	return topic
}

func subscribeTo[T any](f *fixture, s Source[T], h Handler[T], opts ...SubscribeOption) *Subscription {
	f.t.Helper()
	sub, err := s.Subscribe(h, opts...)
	require.NoError(f.t, err)
	return sub
}

// record subscribes a tape to s.
func record[T any](f *fixture, s Source[T], opts ...SubscribeOption) (*tape[T], *Subscription) {
	f.t.Helper()
	got := new(tape[T])
	return got, subscribeTo(f, s, got.handle, opts...)
}

// publishTo publishes each value, and returns the last report.
func publishTo[T any](f *fixture, topic *Topic[T], values ...T) (report Report) {
	f.t.Helper()
	for _, v := range values {
		var err error
		report, err = topic.Publish(f.ctx, v)
		f.NoError(err)
	}
	return report
}

func (f *fixture) subscribe(h Handler[int], opts ...SubscribeOption) *Subscription {
	f.t.Helper()
	return subscribeTo(f, f.topic, h, opts...)
}

func (f *fixture) publish(values ...int) Report {
	f.t.Helper()
	return publishTo(f, f.topic, values...)
}

// forward returns a handler that publishes its event to another topic.
func forward[T any](to *Topic[T]) Handler[T] {
	return func(ctx context.Context, v T) error { return errOf(to.Publish(ctx, v)) }
}

func errOf[T any](_ T, err error) error { return err }

func (f *fixture) drain(sub *Subscription, budget int) DrainReport {
	f.t.Helper()
	report, err := f.bus.Drain(f.ctx, sub.ID(), budget)
	f.NoError(err)
	return report
}

const everything = 1 << 30

// deliver handles all that sub holds, whatever its mode.
func (f *fixture) deliver(sub *Subscription) {
	f.t.Helper()
	if sub.Stats().Mode == ModeBuffered {
		f.drain(sub, everything)
	}
	synctest.Wait()
}

// deliverAside is deliver for a handler that will block or end its goroutine.
func (f *fixture) deliverAside(sub *Subscription) {
	if sub.Stats().Mode == ModeBuffered {
		f.startDrain(sub)
	}
	synctest.Wait()
}

// tally is the comparable part of a Report, without its sequence.
type tally struct{ succeeded, failed, queued, dropped int }

func tallyOf(r Report) tally { return tally{r.Succeeded, r.Failed, r.Queued, r.Dropped} }

// drained is the comparable part of a DrainReport.
type drained struct{ succeeded, failed, expired, remaining int }

func drainedOf(r DrainReport) drained { return drained{r.Succeeded, r.Failed, r.Expired, r.Remaining} }

func total(c Counts) uint64 { return c.Succeeded + c.Failed + c.Dropped + c.Expired + c.Discarded }

// lost checks that the failures since the last look are exactly these values, all for one cause.
func (f *fixture) lost(cause error, values ...any) {
	f.t.Helper()
	var got []any
	for _, failure := range f.failures.take() {
		f.ErrorIs(failure, cause)
		got = append(got, failure.Value)
	}
	f.Equal(values, got)
}

func (f *fixture) onlyFailure() *Failure {
	f.t.Helper()
	failures := f.failures.take()
	require.Len(f.t, failures, 1)
	return failures[0]
}

// signalled reports whether a receive from c succeeds at once.
func signalled(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (f *fixture) live(sub *Subscription) {
	f.t.Helper()
	synctest.Wait()
	f.False(signalled(sub.Done()), "Done is closed")
}

func (f *fixture) ended(sub *Subscription, why error) {
	f.t.Helper()
	synctest.Wait()
	f.True(signalled(sub.Done()), "Done is open")
	f.ErrorIs(sub.Err(), why)
}

// A gate holds handlers until the test lets them go. It opens when the test ends.
type gate struct {
	tokens chan struct{}
	once   sync.Once
}

func (f *fixture) gate() *gate {
	g := &gate{tokens: make(chan struct{})}
	f.t.Cleanup(g.open)
	return g
}

func (g *gate) hold(context.Context, int) error {
	<-g.tokens
	return nil
}

// then returns a handler that waits at the gate, and then runs h.
func (g *gate) then(h Handler[int]) Handler[int] {
	return func(ctx context.Context, v int) error {
		<-g.tokens
		return h(ctx, v)
	}
}

// pass lets one handler through, and waits for all that follows from it.
func (g *gate) pass() {
	g.tokens <- struct{}{}
	synctest.Wait()
}

func (g *gate) open() {
	g.once.Do(func() { close(g.tokens) })
	synctest.Wait()
}

// occupy makes a queued subscription's handler start on v.
func (f *fixture) occupy(sub *Subscription, v int) {
	f.t.Helper()
	f.publish(v)
	f.deliverAside(sub)
}

// A pending is a call that runs on a goroutine of its own.
type pending struct {
	done chan struct{}
	err  error
}

// start runs do until it returns or blocks.
func (f *fixture) start(do func() error) *pending {
	p := &pending{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = do()
	}()
	synctest.Wait()
	return p
}

func (f *fixture) startPublish(ctx context.Context, v int) *pending {
	return f.start(func() error { return errOf(f.topic.Publish(ctx, v)) })
}

func (f *fixture) startDrain(sub *Subscription) *pending {
	return f.start(func() error { return errOf(f.bus.Drain(f.ctx, sub.ID(), everything)) })
}

func (f *fixture) startFlush() *pending {
	return f.start(func() error { return f.bus.Flush(f.ctx) })
}

func (f *fixture) startShutdown() *pending {
	return f.start(func() error { return f.bus.Shutdown(f.ctx) })
}

func (f *fixture) waiting(p *pending) {
	f.t.Helper()
	synctest.Wait()
	require.False(f.t, signalled(p.done), "the call has returned")
}

func (f *fixture) returned(p *pending, want error) {
	f.t.Helper()
	synctest.Wait()
	require.True(f.t, signalled(p.done), "the call is still waiting")
	f.ErrorIs(p.err, want)
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// upTo returns 1, 2, …, n.
func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i + 1
	}
	return values
}

func (f *fixture) subscriptions() []SubscriptionStats { return slices.Collect(f.bus.Subscriptions()) }

// key names a context value.
type key string
