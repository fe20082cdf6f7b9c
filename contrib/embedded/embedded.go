// Package embedded keeps streams in a directory, where they survive a restart,
// a crash and a power cut, with no server to run.
//
// It starts a NATS server inside the process, with no socket and no signal
// handler, and puts [natsengine] on it. So the data is in the same format as on
// a cluster, and [Export] moves it to one.
//
// An append returns once its event has been synced to disk. Appends that are
// concurrent, or passed together to AppendMessages, share their syncs.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/natsconfig"
	"github.com/eventbus/eventbus/stream"
)

// ErrLocked means that the directory is open in another engine, in this process or another.
var ErrLocked = errors.New("the directory is in use by another engine")

// An Option configures [Open]. A nil Option is ignored.
type Option func(*config)

type config struct {
	noSync bool
	engine []stream.Option
}

func configure(opts []Option) (c config) {
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	return c
}

// WithoutSync acknowledges a write once the operating system has it, which
// makes a lone append many times faster. Nothing is lost if the process is
// killed. If the machine crashes or loses power, the events and commits of the
// last two minutes may be, and their offsets are then given out again.
func WithoutSync() Option {
	return func(c *config) { c.noSync = true }
}

// WithEngineOptions passes on the options that every engine takes, such as
// [stream.WithLogger].
func WithEngineOptions(opts ...stream.Option) Option {
	return func(c *config) { c.engine = append(c.engine, opts...) }
}

// Open returns an engine on dir, which it creates if need be. The directory is
// locked until the engine is closed or the process ends; meanwhile another Open
// gets [ErrLocked].
//
// Open fails if the directory cannot be written, holds a newer format, or holds
// events that the server could not load.
func Open(dir string, opts ...Option) (*stream.Engine, error) {
	c := configure(opts)
	h, err := startHost(dir, c)
	if err != nil {
		return nil, fmt.Errorf("embedded: open %s: %w", dir, err)
	}
	engine, err := natsengine.New(h.conn, natsengine.WithReplicas(1), natsengine.WithEngineOptions(c.engine...), func(c *natsconfig.Config) {
		c.Fault, c.LoadLog = h.log.fault, h.loadLog
		c.Wrap = func(d driver.Driver) driver.Driver { return hostedDriver{d, d.(driver.Archiver), h} }
	})
	if err != nil {
		return nil, fmt.Errorf("embedded: open %s: %w", dir, errors.Join(err, h.close()))
	}
	return engine, nil
}

// Export copies the streams in dir, which must not be open, to the server or
// cluster at conn, as [natsengine.Copy] does. Groups carry on there from their
// positions. The streams keep the default prefix. The server at conn must be
// nats-server 2.15 or later.
func Export(ctx context.Context, dir string, conn *nats.Conn, opts ...natsengine.Option) error {
	var h *host
	_, err := os.Stat(filepath.Join(dir, streamsDir))
	if errors.Is(err, os.ErrNotExist) { // A mistyped name must not pass for an empty store.
		err = fmt.Errorf("%w: no engine has stored anything there", stream.ErrNotFound)
	}
	if err == nil {
		h, err = startHost(dir, config{})
	}
	if err == nil {
		err = errors.Join(natsengine.Copy(ctx, h.conn, conn, opts...), h.close())
	}
	if err != nil {
		return fmt.Errorf("embedded: export %s: %w", dir, err)
	}
	return nil
}

// A hostedDriver is a driver that has a server to itself.
type hostedDriver struct {
	driver.Driver
	driver.Archiver
	host *host
}

func (d hostedDriver) Traits() driver.Traits {
	traits := d.Driver.Traits()
	traits.Exclusive = true
	return traits
}

func (d hostedDriver) Close() error { return errors.Join(d.Driver.Close(), d.host.close()) }
