package stream

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/eventbus/eventbus/internal/driver"
)

// An Engine holds streams.
type Engine struct {
	driver driver.Driver
	traits driver.Traits
	logger *slog.Logger // nil means the default at the time of logging
	hooks  engineHooks
	closed chan struct{}

	claims        sync.Map // cursor key → the running *partitionClaim that was started last
	rotations     sync.Map // stream name → *rotation
	letterBatches letterBatches
	reportedLoss  reportedLoss
	rosters       sharedRosters
	suspects      suspectCalls
	pollBudget    pollBudget

	mu       sync.Mutex
	sessions map[string]*session // by lease
	closing  bool
}

// An Option configures an [Engine].
type Option func(*Engine)

// WithLogger sets where the engine reports failed handlers, dead letters, lost
// events and trouble with its store. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(e *Engine) { e.logger = l } }

// WithHooks adds hooks. It may be given more than once; the first is outermost.
func WithHooks(h Hooks) Option { return func(e *Engine) { e.hooks.add(h) } }

// NewEngine returns an engine that owns d. It serves the engines in this
// repository: the driver interface is internal, and may change in any release.
func NewEngine(d driver.Driver, opts ...Option) *Engine {
	if d == nil {
		return new(Engine)
	}
	e := &Engine{driver: d, traits: d.Traits(), closed: make(chan struct{}), sessions: map[string]*session{}}
	e.reportedLoss.byStream = map[string]map[groupID][]uint64{}
	for _, opt := range opts {
		if opt != nil {
			opt(e)
		}
	}
	e.hooks.start(e)
	return e
}

// Streams returns the names of the engine's streams, sorted.
func (e *Engine) Streams(ctx context.Context) ([]string, error) {
	if e.unmade() {
		return nil, errNoEngine
	}
	if err := checkContext(ctx); err != nil {
		return nil, err
	}
	names, err := e.driver.List(ctx)
	slices.Sort(names)
	return names, err
}

// Delete removes a stream with its events, groups and dead letters. Its
// readers and members end with [ErrNotFound].
func (e *Engine) Delete(ctx context.Context, name string) (err error) {
	if e.unmade() {
		return errNoEngine
	}
	defer annotate(&err, name, "delete")
	if err := checkName(ctx, name); err != nil {
		return err
	}
	defer e.reportedLoss.keepOnly(name, nil)
	defer e.rotations.Delete(name)
	return e.driver.Delete(ctx, name)
}

// Close stops the engine's members as if their contexts had ended, waits for
// them, and releases the store. From then on calls return [ErrClosed], as do
// those that were waiting. Close may be repeated.
func (e *Engine) Close() error {
	if e.unmade() {
		return errNoEngine
	}
	e.mu.Lock()
	repeated := e.closing
	e.closing = true
	sessions := slices.Collect(maps.Values(e.sessions))
	e.mu.Unlock()
	if repeated {
		<-e.closed
		return nil
	}

	defer close(e.closed)
	for _, s := range sessions {
		s.stop(ErrClosed)
	}
	for _, s := range sessions {
		<-s.done
	}
	e.warnOfUnhandled()
	e.hooks.stop()
	return e.driver.Close()
}

func (e *Engine) register(s *session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closing {
		return ErrClosed
	}
	e.sessions[s.membership.Lease] = s
	return nil
}

func (e *Engine) unregister(s *session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sessions, s.membership.Lease)
}

// claim returns the claim that this engine runs on a cursor, or nil.
func (e *Engine) claim(cursorKey string) *partitionClaim {
	found, _ := e.claims.Load(cursorKey)
	pc, _ := found.(*partitionClaim)
	return pc
}

// fate tells what the engine knows of a lease without watching it.
func (e *Engine) fate(lease string) (alive, dead bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	alive = e.sessions[lease] != nil
	return alive, !alive && e.traits.Exclusive
}

func (e *Engine) log() *slog.Logger {
	if e.logger == nil {
		return slog.Default()
	}
	return e.logger
}

// each calls f for 0 to n-1 and returns the first error. The calls overlap if
// each costs a round trip.
func (e *Engine) each(n int, f func(i int) error) error {
	if e.inMemory() || n == 1 {
		for i := range n {
			if err := f(i); err != nil {
				return err
			}
		}
		return nil
	}

	const inFlight = 64
	var wg sync.WaitGroup
	slots, errs := make(chan struct{}, inFlight), make([]error, n)
	for i := range n {
		slots <- struct{}{}
		wg.Go(func() {
			errs[i] = f(i)
			<-slots
		})
	}
	wg.Wait()
	return firstError(errs...)
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func checkContext(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	return ctx.Err()
}
