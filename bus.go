package eventbus

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/roster"
)

// A Bus carries events from topics to subscriptions. Make one with [New].
// It is safe for concurrent use, as are its topics, indexes and subscriptions.
type Bus struct {
	onFailure func(context.Context, *Failure)
	logger    *slog.Logger // nil for the default logger of the moment
	hooks     hookChain
	epoch     time.Time
	number    caller // unique among buses
	worker    func() // work, bound to the bus

	async       context.Context // the cancellation of Async handlers
	cancelAsync context.CancelCauseFunc
	refusing    chan struct{} // closed when the bus leaves stateOpen
	closed      chan struct{} // closed when it reaches stateClosed

	state    atomic.Int32  // written under mu
	finished atomic.Uint64 // how many of the started publishes have returned

	mu         sync.Mutex
	sequence   uint64
	started    uint64 // publishes that went on to run user code, or to wait
	fills      uint64 // how often a queue that asked for Block has filled up
	depth      int    // of all queues together
	bareScopes slab[bareScope]
	counts     Counts

	topics   []*topic
	byName   map[string]*topic
	watchers roster.List[*watcher]

	subscriptions roster.List[*listing]
	buffered      map[SubscriptionID]*queue
	funcNames     map[uintptr]string
	issued        idCounter

	drains      []*drain // those under way, in no order, and then spent ones to use again
	draining    int      // how many are under way
	working     int      // Async queues that are busy
	waiting     lineup
	spare       int // workers that were started and have yet to run
	asyncScopes slab[scope]
	stalls      map[*queue]map[*stall]bool // by what they hold up
	idle        signal                     // working has reached 0
	settled     signal                     // a publish has finished since the bus left stateOpen
}

const (
	stateOpen = iota
	stateShuttingDown
	stateClosed
)

// An Option configures a [Bus]. One that another package makes, for metrics say, may keep the bus that
// it is called with.
type Option func(*Bus)

// OnFailure sets the function that is told of every failed, dropped or expired event, in place of
// the log. It is the outlet for dead letters. A bus has one: given twice, the later stands.
//
// It runs on the goroutine that found the failure, so it may run concurrently, and it counts as a
// handler. A publish calls it after its sync handlers. Its context has the values of the event's
// publisher and the cancellation of the publish or drain, so it may be done already.
//
// Its panics are logged. So are the failures of any event that it publishes on this bus with that
// context, or that follows from one there. With a fresh context they come back to it, perhaps for ever.
func OnFailure(f func(context.Context, *Failure)) Option {
	return func(b *Bus) { b.onFailure = f }
}

// WithLogger sets where the bus logs. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(b *Bus) { b.logger = l }
}

// New makes a bus. It starts no goroutine, and one that is no longer needed can simply be dropped.
func New(opts ...Option) *Bus {
	b := &Bus{
		epoch:     time.Now(),
		number:    caller(busCount.Add(1)) * callerBus,
		refusing:  make(chan struct{}),
		closed:    make(chan struct{}),
		byName:    map[string]*topic{},
		buffered:  map[SubscriptionID]*queue{},
		stalls:    map[*queue]map[*stall]bool{},
		funcNames: map[uintptr]string{},
	}
	b.worker = b.work
	b.async, b.cancelAsync = context.WithCancelCause(context.Background())
	for _, opt := range opts {
		if opt != nil {
			opt(b)
		}
	}
	return b
}

func (b *Bus) valid() bool { return b != nil && b.closed != nil }

// check vets the receiver and the context of a method.
func (b *Bus) check(ctx context.Context) error {
	switch {
	case !b.valid():
		return errNoBus
	case ctx == nil:
		return errNilContext
	}
	return nil
}

func (b *Bus) open() bool { return b.state.Load() == stateOpen }

// now reads the monotonic clock.
func (b *Bus) now() time.Duration { return time.Since(b.epoch) }
