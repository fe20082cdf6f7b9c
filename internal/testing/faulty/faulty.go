// Package faulty puts an unreliable network in front of a stream driver, for tests.
package faulty

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// ErrInjected is every fault's error. It does not tell whether the call happened.
var ErrInjected = errors.New("injected fault")

// Faults say how a [Link] misbehaves. The zero value is a perfect network.
type Faults struct {
	Delay     time.Duration // the longest delay of a request, and of a reply
	Fail      float64       // the share of requests that never arrive
	LoseReply float64       // the share of calls that happen and then fail
	// Before, if set, is called ahead of each request with the name of the
	// method and any table key. It may block, and its error fails the request.
	Before func(method, key string) error
}

// A Link is one process's connection to a store that others may share. It is a
// driver that is neither local nor exclusive, and closing it leaves the store open.
type Link struct {
	store  driver.Driver
	closed context.Context
	close  context.CancelFunc

	mu      sync.Mutex
	faults  Faults
	random  *rand.Rand
	resumed chan struct{} // nil unless the link is stalled
}

// NewLink returns a link without faults. The seed decides those that are set later.
func NewLink(store driver.Driver, seed uint64) *Link {
	l := &Link{store: store, random: rand.New(rand.NewPCG(seed, 0))}
	l.closed, l.close = context.WithCancel(context.Background())
	return l
}

// Set changes the faults of later calls.
func (l *Link) Set(f Faults) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = f
}

// Stall holds every request and reply until Resume.
func (l *Link) Stall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resumed == nil {
		l.resumed = make(chan struct{})
	}
}

// Resume ends a stall.
func (l *Link) Resume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resumed != nil {
		close(l.resumed)
		l.resumed = nil
	}
}

// travel carries a request or a reply across the link.
func (l *Link) travel(ctx context.Context, reply bool) error {
	l.mu.Lock()
	loss := l.faults.Fail
	if reply {
		loss = l.faults.LoseReply
	}
	lost := l.random.Float64() < loss
	delay := time.Duration(l.random.Int64N(int64(l.faults.Delay) + 1))
	resumed := l.resumed
	l.mu.Unlock()

	if resumed != nil {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
	}
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	if lost && ctx.Err() == nil {
		return ErrInjected
	}
	return ctx.Err()
}

// call runs f on the far side of the link.
func call[T any](ctx context.Context, l *Link, method, key string, f func(context.Context) (T, error)) (none T, err error) {
	if l.closed.Err() != nil {
		return none, driver.ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.closed, cancel)()
	defer func() {
		if err != nil && l.closed.Err() != nil {
			err = driver.ErrClosed
		}
	}()

	l.mu.Lock()
	before := l.faults.Before
	l.mu.Unlock()
	if before != nil {
		if err := before(method, key); err != nil {
			return none, err
		}
	}
	if err := l.travel(ctx, false); err != nil {
		return none, err
	}
	result, err := f(ctx)
	if err := l.travel(ctx, true); err != nil {
		return none, err
	}
	return result, err
}

func do(ctx context.Context, l *Link, method, key string, f func(context.Context) error) error {
	_, err := call(ctx, l, method, key, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx) })
	return err
}

// Traits implements [driver.Driver].
func (l *Link) Traits() driver.Traits {
	t := l.store.Traits()
	t.Local, t.Exclusive = false, false
	return t
}

// Create implements [driver.Driver].
func (l *Link) Create(ctx context.Context, name string, settings driver.Settings) (driver.Stream, error) {
	s, err := call(ctx, l, "Create", "", func(ctx context.Context) (driver.Stream, error) { return l.store.Create(ctx, name, settings) })
	return stream{l, s}, err
}

// Open implements [driver.Driver].
func (l *Link) Open(ctx context.Context, name string) (driver.Stream, error) {
	s, err := call(ctx, l, "Open", "", func(ctx context.Context) (driver.Stream, error) { return l.store.Open(ctx, name) })
	return stream{l, s}, err
}

// List implements [driver.Driver].
func (l *Link) List(ctx context.Context) ([]string, error) {
	return call(ctx, l, "List", "", l.store.List)
}

// Delete implements [driver.Driver].
func (l *Link) Delete(ctx context.Context, name string) error {
	return do(ctx, l, "Delete", "", func(ctx context.Context) error { return l.store.Delete(ctx, name) })
}

// Close implements [driver.Driver]. Called ahead of the engine's Close, it is a
// crash: nothing more reaches the store.
func (l *Link) Close() error {
	l.close()
	return nil
}

type stream struct {
	link *Link
	far  driver.Stream
}

func (s stream) Settings(ctx context.Context) (driver.Settings, error) {
	return call(ctx, s.link, "Settings", "", s.far.Settings)
}

func (s stream) Configure(ctx context.Context, change func(driver.Settings) (driver.Settings, error)) error {
	return do(ctx, s.link, "Configure", "", func(ctx context.Context) error { return s.far.Configure(ctx, change) })
}

func (s stream) Log(partition int) driver.Log { return log{s.link, s.far.Log(partition)} }

func (s stream) Table() driver.Table { return table{s.link, s.far.Table()} }

type log struct {
	link *Link
	far  driver.Log
}

func (l log) Append(ctx context.Context, entries []driver.Entry) (int, error) {
	return call(ctx, l.link, "Append", "", func(ctx context.Context) (int, error) { return l.far.Append(ctx, entries) })
}

func (l log) Bounds(ctx context.Context) (driver.Bounds, error) {
	return call(ctx, l.link, "Bounds", "", l.far.Bounds)
}

func (l log) OffsetAt(ctx context.Context, t time.Time) (uint64, error) {
	return call(ctx, l.link, "OffsetAt", "", func(ctx context.Context) (uint64, error) { return l.far.OffsetAt(ctx, t) })
}

func (l log) StoredAt(ctx context.Context, offset uint64) (time.Time, error) {
	return call(ctx, l.link, "StoredAt", "", func(ctx context.Context) (time.Time, error) { return l.far.StoredAt(ctx, offset) })
}

func (l log) Trim(ctx context.Context, before uint64) error {
	return do(ctx, l.link, "Trim", "", func(ctx context.Context) error { return l.far.Trim(ctx, before) })
}

func (l log) Reader(from, until uint64) driver.Reader { return &reader{l, from, until} }

// A reader starts afresh at each call, so a lost reply costs it nothing.
type reader struct {
	log
	next, until uint64
}

func (r *reader) Next(ctx context.Context) ([]driver.Entry, error) {
	entries, err := call(ctx, r.link, "Next", "", func(ctx context.Context) ([]driver.Entry, error) {
		far := r.far.Reader(r.next, r.until)
		defer far.Close()
		entries, err := far.Next(ctx)
		return slices.Clone(entries), err
	})
	if err == nil {
		r.next = entries[len(entries)-1].Offset + 1
	}
	return entries, err
}

func (r *reader) Close() {}

type table struct {
	link *Link
	far  driver.Table
}

func (t table) Get(ctx context.Context, key string) (driver.Item, error) {
	return call(ctx, t.link, "Get", key, func(ctx context.Context) (driver.Item, error) { return t.far.Get(ctx, key) })
}

// Swap answers half of its faults as a driver would that sends the write
// again: with a conflict, if the first one arrived.
func (t table) Swap(ctx context.Context, key string, item driver.Item) (uint64, error) {
	swap := func(ctx context.Context) (uint64, error) { return t.far.Swap(ctx, key, item) }
	revision, err := call(ctx, t.link, "Swap", key, swap)
	if errors.Is(err, ErrInjected) && t.link.coin() {
		return call(ctx, t.link, "Swap", key, swap)
	}
	return revision, err
}

func (l *Link) coin() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.random.IntN(2) == 0
}

func (t table) Delete(ctx context.Context, key string, revision uint64) error {
	return do(ctx, t.link, "Delete", key, func(ctx context.Context) error { return t.far.Delete(ctx, key, revision) })
}

func (t table) Wait(ctx context.Context, key string, revision uint64) error {
	return do(ctx, t.link, "Wait", key, func(ctx context.Context) error { return t.far.Wait(ctx, key, revision) })
}

func (t table) Keys(ctx context.Context, prefix string) ([]string, error) {
	return call(ctx, t.link, "Keys", prefix, func(ctx context.Context) ([]string, error) { return t.far.Keys(ctx, prefix) })
}
