// Package memory is the stream driver that keeps everything in this process.
package memory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/eventbus/eventbus/internal/driver"
)

// A Driver is a store in memory. The zero value is empty and ready for use.
type Driver struct {
	mu      sync.Mutex
	streams map[string]*stream
	closed  bool
}

// Traits implements [driver.Driver]. MaxData is what the NATS engines allow by
// default, so that a program tested in memory meets the same limit.
func (d *Driver) Traits() driver.Traits {
	return driver.Traits{Local: true, Exclusive: true, MaxData: 959 << 10, MaxEvents: 100_000}
}

// Create implements [driver.Driver].
func (d *Driver) Create(_ context.Context, name string, settings driver.Settings) (driver.Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, driver.ErrClosed
	}
	if d.streams == nil {
		d.streams = map[string]*stream{}
	}
	if d.streams[name] == nil {
		d.streams[name] = newStream(settings)
	}
	return d.streams[name], nil
}

// Open implements [driver.Driver].
func (d *Driver) Open(_ context.Context, name string) (driver.Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.findLocked(name)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (d *Driver) findLocked(name string) (*stream, error) {
	switch {
	case d.closed:
		return nil, driver.ErrClosed
	case d.streams[name] == nil:
		return nil, driver.ErrNotFound
	}
	return d.streams[name], nil
}

// List implements [driver.Driver].
func (d *Driver) List(context.Context) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, driver.ErrClosed
	}
	return slices.Collect(maps.Keys(d.streams)), nil
}

// Delete implements [driver.Driver].
func (d *Driver) Delete(_ context.Context, name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.findLocked(name)
	if err != nil {
		return err
	}
	delete(d.streams, name)
	s.end(driver.ErrNotFound)
	return nil
}

// Close implements [driver.Driver].
func (d *Driver) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.streams {
		s.end(driver.ErrClosed)
	}
	d.streams, d.closed = nil, true
	return nil
}

type stream struct {
	settings atomic.Pointer[driver.Settings]
	logs     []*log
	table    table
}

func newStream(settings driver.Settings) *stream {
	s := &stream{logs: make([]*log, settings.Partitions)}
	s.settings.Store(&settings)
	s.table.life, s.table.end = context.WithCancelCause(context.Background())
	for p := range s.logs {
		s.logs[p] = &log{settings: &s.settings}
	}
	return s
}

// end makes every later call return err, and frees what the stream holds even
// if handles to it remain.
func (s *stream) end(err error) {
	s.table.end(err)
	s.table.cells.Clear()
	for _, l := range s.logs {
		l.end(err)
	}
}

func (s *stream) Settings(context.Context) (driver.Settings, error) {
	return *s.settings.Load(), s.table.err()
}

// Configure holds every log still while it checks them. It leaves it to each to
// shed entries the next time it is used.
func (s *stream) Configure(_ context.Context, change func(driver.Settings) (driver.Settings, error)) error {
	for _, l := range s.logs {
		l.mu.Lock()
		defer l.mu.Unlock()
		if err := l.refreshLocked(); err != nil {
			return err
		}
	}
	settings, err := change(*s.settings.Load())
	if err != nil {
		return err
	}
	for _, l := range s.logs {
		if settings.OnFull != driver.DropOldest && l.next-l.first > uint64(settings.MaxEvents) {
			return driver.ErrFull
		}
	}
	s.settings.Store(&settings)
	return s.table.err()
}

func (s *stream) Log(partition int) driver.Log { return s.logs[partition] }

func (s *stream) Table() driver.Table { return &s.table }
