package natsengine

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// A store is the driver. Its catalog maps each stream's name to a record, which
// leads to the JetStream streams that hold its logs and its table.
type store struct {
	*client
	root     namespace
	replicas int
	life     lifetime
	catalog  *table

	mu      sync.Mutex
	streams map[string]*storedStream // by ID, so that all who open a stream share its appenders
	workers sync.WaitGroup
}

func newStore(c *client, root namespace, replicas int) *store {
	s := &store{client: c, root: root, replicas: replicas, life: newLifetime(context.Background()), streams: map[string]*storedStream{}}
	s.catalog = &table{remote{client: c, namespace: root.catalog(), life: s.life}}
	return s
}

// checkCatalog refuses a catalog that is not ours to read, and returns its replicas.
func (s *store) checkCatalog(ctx context.Context) (replicas int, err error) {
	i, err := s.catalog.info(ctx, infoRequest{})
	if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(i.Config.Metadata[formatKey])
	if err != nil {
		return 0, fmt.Errorf("JetStream stream %s belongs to something else: choose another prefix", i.Config.Name)
	}
	return i.Config.Replicas, checkFormat(version)
}

// ensureCatalog creates the catalog, and keeps it as safe as the streams that it will name.
func (s *store) ensureCatalog(ctx context.Context) error {
	return s.retry(ctx, s.api, func(ctx context.Context) error {
		replicas, err := s.checkCatalog(ctx)
		switch {
		case code(err) == codeNoStream:
			config := tableConfig(s.catalog.namespace, "eventbus catalog", s.replicas)
			if err = s.ask(ctx, "STREAM.CREATE."+config.Name, config, nil); code(err) == codeNameInUse {
				return errNoLeader // Another engine is creating it: look again.
			}
		case err == nil && replicas < s.replicas:
			err = s.catalog.reconfigure(ctx, func(c *jetstream.StreamConfig) { c.Replicas = s.replicas })
		}
		return err
	})
}

func (s *store) Traits() driver.Traits {
	const tableHeaders = 1 << 10
	return driver.Traits{MaxData: maxMessage - driver.Overhead - tableHeaders, MaxEvents: 1_000_000}
}

// A listing is what the catalog says of a name.
type listing struct {
	name     string
	id       string
	settings driver.Settings
	revision uint64
}

func catalogKey(name string) string { return catalogKeys.EncodeToString([]byte(name)) }

func (s *store) lookUp(ctx context.Context, name string) (listing, error) {
	item, err := s.catalog.Get(ctx, catalogKey(name))
	if err != nil {
		return listing{}, err
	}
	if item.Revision == 0 {
		return listing{}, driver.ErrNotFound
	}
	id, settings, err := decodeRecord(item.Data)
	return listing{name, id, settings, item.Revision}, err
}

// enter writes a listing, if its name is still at its revision.
func (s *store) enter(ctx context.Context, l listing) error {
	data, err := encodeRecord(l.id, l.settings)
	if err == nil {
		_, err = s.catalog.Swap(ctx, catalogKey(l.name), driver.Item{Revision: l.revision, Data: data})
	}
	return err
}

// parts returns the JetStream streams of a listing, the table first.
func (s *store) parts(l listing) []jetstream.StreamConfig {
	n := s.root.child(l.id)
	parts := []jetstream.StreamConfig{tableConfig(n.table(), fmt.Sprintf("eventbus stream %q, groups", l.name), s.replicas)}
	for p := range l.settings.Partitions {
		parts = append(parts, logConfig(n.log(p), fmt.Sprintf("eventbus stream %q, partition %d", l.name, p), s.replicas, l.settings))
	}
	return parts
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
	err := inParallel(s.parts(ours), func(part jetstream.StreamConfig) error {
		return s.call(ctx, "STREAM.CREATE."+part.Name, part, nil)
	})
	if err != nil {
		s.abandon(ours)
		return nil, err
	}
	for {
		err := s.enter(ctx, ours)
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

func (s *store) removeParts(ctx context.Context, l listing) error {
	return inParallel(s.parts(l), func(part jetstream.StreamConfig) error {
		if err := s.call(ctx, "STREAM.DELETE."+part.Name, nil, nil); code(err) != codeNoStream {
			return err
		}
		return nil
	})
}

// Delete removes the listing last, so that it can be repeated after a failure,
// and so that it frees space before it needs any.
func (s *store) Delete(ctx context.Context, name string) error {
	ctx, release := s.life.bound(ctx)
	defer release()
	doomed, err := s.lookUp(ctx, name)
	if err != nil {
		return err
	}
	defer s.forget(doomed.id)
	if err := s.removeParts(ctx, doomed); err != nil {
		return fmt.Errorf("the stream may be partly deleted; delete it again: %w", err)
	}
	for l := doomed; l.id == doomed.id; {
		if err := s.catalog.Delete(ctx, catalogKey(name), l.revision); !errors.Is(err, driver.ErrConflict) {
			return err
		}
		if l, err = s.lookUp(ctx, name); err != nil && !errors.Is(err, driver.ErrNotFound) {
			return err
		}
	}
	return nil
}

func (s *store) List(ctx context.Context) ([]string, error) {
	keys, err := s.catalog.Keys(ctx, "")
	if err != nil {
		return nil, err
	}
	var names []string
	for _, key := range keys {
		item, err := s.catalog.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		if name, err := catalogKeys.DecodeString(key); err == nil && item.Revision != 0 {
			names = append(names, string(name))
		}
	}
	return names, nil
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

// inParallel calls f for each item, a few at a time, and stops at the first error.
func inParallel[T any](items []T, f func(T) error) error {
	const width = 8
	results := make(chan error, len(items))
	var first error
	for started, running := 0, 0; ; running-- {
		for ; first == nil && started < len(items) && running < width; started, running = started+1, running+1 {
			item := items[started]
			go func() { results <- f(item) }()
		}
		if running == 0 {
			return first
		}
		if err := <-results; first == nil {
			first = err
		}
	}
}
