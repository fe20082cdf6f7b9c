package natsengine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/natsconfig"
)

// A store is the driver. Its catalog maps each stream's name to a record, which
// leads to the JetStream streams that hold its logs and its table.
type store struct {
	*client
	root     namespace
	replicas int
	maxBytes int64                // of each JetStream stream that it creates; 0 for no limit
	loadLog  natsconfig.LogLoader // nil unless the server is embedded
	life     lifetime
	catalog  *table

	mu      sync.Mutex
	streams map[string]*storedStream // by ID, so that all who open a stream share its appenders
	workers sync.WaitGroup
}

func newStore(c *client, config natsconfig.Config) *store {
	root := namespace(config.Prefix)
	s := &store{client: c, root: root, replicas: config.Replicas, maxBytes: config.MaxBytes, loadLog: config.LoadLog}
	s.life, s.streams = newLifetime(context.Background()), map[string]*storedStream{}
	s.catalog = &table{remote{client: c, namespace: root.catalog(), life: s.life}}
	return s
}

func (s *store) Traits() driver.Traits {
	const tableHeaders = 1 << 10
	return driver.Traits{MaxData: maxMessage - driver.Overhead - tableHeaders, MaxEvents: 1_000_000}
}

func (s *store) Open(ctx context.Context, name string) (driver.Stream, error) {
	l, err := s.lookUp(ctx, name)
	if err != nil {
		return nil, err
	}
	return s.handle(l), nil
}

func (s *store) handle(l listing) *storedStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[l.id] == nil {
		s.streams[l.id] = newStoredStream(s, l)
	}
	return s.streams[l.id]
}

// forget ends the calls on a stream that has been deleted.
func (s *store) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if deleted := s.streams[id]; deleted != nil {
		deleted.life.end(errDeleted)
		delete(s.streams, id)
	}
}

// Create builds the parts under a fresh ID and lists them last. So a listed
// stream is always whole, and a part that goes missing is reported instead of
// being quietly made anew.
func (s *store) Create(ctx context.Context, name string, settings driver.Settings) (driver.Stream, error) {
	ctx, release := s.life.bound(ctx)
	defer release()
	if existing, err := s.Open(ctx, name); !errors.Is(err, driver.ErrNotFound) {
		return existing, err
	}
	ours := listing{name: name, id: randomToken(), settings: settings}
	err := inParallel(s.parts(ours), func(part jetstream.StreamConfig) error { return s.createPart(ctx, part) })
	if err != nil {
		s.abandon(ours)
		return nil, err
	}
	for {
		err := s.putListing(ctx, ours)
		if err == nil {
			return s.handle(ours), nil
		}
		if !errors.Is(err, driver.ErrConflict) {
			if errors.Is(err, driver.ErrNotFound) { // Otherwise the listing may have been written.
				s.abandon(ours)
			}
			return nil, err
		}
		winner, err := s.lookUp(ctx, name)
		switch {
		case errors.Is(err, driver.ErrNotFound):
			continue
		case err != nil:
			return nil, err
		case winner.id != ours.id:
			s.abandon(ours)
		}
		return s.handle(winner), nil
	}
}

// abandon removes, if it can do so soon, parts that no listing leads to.
func (s *store) abandon(l listing) {
	ctx, cancel := context.WithTimeout(s.life.ctx, firstTimeout+time.Duration(l.settings.Partitions)*20*time.Millisecond)
	defer cancel()
	_ = s.removeParts(ctx, l) // What stays behind is in nobody's way.
}

// Delete removes the listing last, so that it can be repeated after a failure,
// and so that it frees space before it needs any.
func (s *store) Delete(ctx context.Context, name string) error {
	ctx, release := s.life.bound(ctx)
	defer release()
	target, err := s.lookUp(ctx, name)
	if err != nil {
		return err
	}
	defer s.forget(target.id)
	if err := s.removeParts(ctx, target); err != nil {
		return fmt.Errorf("the stream may be partly deleted; delete it again: %w", err)
	}
	for l := target; l.id == target.id; {
		if err := s.catalog.Delete(ctx, catalogKey(name), l.revision); !errors.Is(err, driver.ErrConflict) {
			return err
		}
		if l, err = s.lookUp(ctx, name); err != nil && !errors.Is(err, driver.ErrNotFound) {
			return err
		}
	}
	return nil
}

// spawn runs work on a goroutine that Close waits for. After Close it does nothing.
func (s *store) spawn(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.err() == nil {
		s.workers.Go(work)
	}
}

func (s *store) Close() error {
	s.mu.Lock()
	s.life.end(driver.ErrClosed)
	s.mu.Unlock()
	s.workers.Wait()
	return nil
}
