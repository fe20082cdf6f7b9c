package eventbus

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// A Bus carries events from topics to subscriptions. Make one with [New].
// It is safe for concurrent use, as are its topics, indexes and subscriptions.
type Bus struct {
	onFailure func(context.Context, *Failure)
	logger    *slog.Logger // nil for the default logger of the moment
	hooks     hookChains
	epoch     time.Time
	number    caller // unique among buses, and never 0

	mu        sync.Mutex
	sequence  uint64 // of the last event admitted
	fills     uint64 // how often a queue that asked for Block has filled up, or begun to hold room
	totals    totals
	scopes    scopeSlabs
	drains    drainPool
	lifecycle lifecycle
	registry  registry
	scheduler scheduler
	draining  queueSet // the Buffered queues that are being drained
	waiters   waitList
	waits     waitGraph
}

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
	b := &Bus{epoch: time.Now(), number: newBusNumber(), registry: newRegistry()}
	b.hooks.publish.OnPanic, b.hooks.handle.OnPanic = b.logHookPanic, b.logHookPanic
	b.scheduler.init(b)
	b.waiters.bus = b
	for _, opt := range opts {
		if opt != nil {
			opt(b)
		}
	}
	return b
}

func (b *Bus) valid() bool { return b != nil && b.number != nobody }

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

// now reads the monotonic clock.
func (b *Bus) now() time.Duration { return time.Since(b.epoch) }
