package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/eventbus/eventbus/contrib/gateway/internal/schema"
	"github.com/eventbus/eventbus/stream"
)

// Where the gateway keeps its own settings in the metadata of streams and
// groups. They are part of the stored format.
const (
	ownKeyPrefix = "gateway."
	schemaKey    = "gateway.schema"
	filterKey    = "gateway.filter"
)

// webhookKey is how eventbusd marks the group of a webhook, which takes no filter.
const webhookKey = "eventbusd.webhook"

// trustTime is how long a gateway goes by a schema or a group's filter before it
// looks whether another gateway has changed it.
const trustTime = 500 * time.Millisecond

// A catalog finds the streams that a gateway exposes.
type catalog struct {
	engine   *stream.Engine  // nil if there are none
	only     map[string]bool // nil for all
	limit    int
	creating *semaphore.Weighted // makes counting and creating one step, on this gateway
	schemas  *schema.Checker

	mu     sync.Mutex
	opened map[string]*openStream
}

// An openStream is a stream with what the gateway derives from it. It goes
// stale when the schema changes, or when the stream is deleted, and then gives
// [stream.ErrNotFound].
type openStream struct {
	*stream.Stream[[]byte]
	inTurn   *stream.Stream[[]byte]
	settings stream.Settings
	epoch    string
	schema   string              // its text, by which the compiled form is found; "" if there is none
	creating *semaphore.Weighted // of groups, as the catalog's is of streams

	checking *semaphore.Weighted       // lets one request at a time ask the store for the schema
	checked  atomic.Pointer[time.Time] // when the store was last asked, and had this one
}

type rawCodec struct{}

func (rawCodec) Marshal(b []byte) ([]byte, error)   { return b, nil }
func (rawCodec) Unmarshal(b []byte) ([]byte, error) { return b, nil }

func openRaw(ctx context.Context, e *stream.Engine, name string) (*stream.Stream[[]byte], error) {
	return stream.Open(ctx, e, name, stream.Config[[]byte]{Codec: rawCodec{}, MustExist: true})
}

func (c *catalog) expose(e *stream.Engine, names []string) {
	c.engine, c.creating, c.opened = e, semaphore.NewWeighted(1), map[string]*openStream{}
	c.schemas = schema.NewChecker()
	if len(names) > 0 {
		c.only = map[string]bool{}
	}
	for _, name := range names {
		c.only[name] = true
	}
}

func (c *catalog) exposes(name string) bool {
	return c.engine != nil && (c.only == nil || c.only[name])
}

func (c *catalog) check(name string) error {
	if !c.exposes(name) {
		return notFound.because("the gateway exposes no stream %q", name)
	}
	return nil
}

func (c *catalog) names(ctx context.Context) ([]string, error) {
	if c.engine == nil {
		return nil, nil
	}
	names, err := c.engine.Streams(ctx)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !c.exposes(name) }), err
}

// open returns the stream that has the name now.
func (c *catalog) open(ctx context.Context, name string) (*openStream, error) {
	if err := c.check(name); err != nil {
		return nil, err
	}
	asked := time.Now()
	raw, err := openRaw(ctx, c.engine, name)
	if errors.Is(err, stream.ErrNotFound) {
		c.forget(name)
		return nil, notFound.because("there is no stream %q; PUT creates one", name)
	}
	if err != nil {
		return nil, err
	}
	settings := raw.Settings()
	s := &openStream{Stream: raw, inTurn: raw.WithRouter(stream.RoundRobin()), settings: settings, epoch: epochOf(settings), creating: semaphore.NewWeighted(1)}
	s.schema, s.checking = settings.Metadata[schemaKey], semaphore.NewWeighted(1)
	s.checked.Store(&asked)

	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.opened[name]; known != nil && known.epoch == s.epoch && known.schema == s.schema {
		// Appends stay with the known handle, which has the turn of round-robin.
		s.creating = known.creating
		return s, nil
	}
	if len(c.opened) >= 2*c.limit {
		clear(c.opened) // others have deleted many of them
	}
	c.opened[name] = s
	return s, nil
}

// withPresentSchema returns s, or a newer handle if the store has had another
// schema for it since before trustTime ago.
func (c *catalog) withPresentSchema(ctx context.Context, s *openStream) (*openStream, error) {
	since := time.Now().Add(-trustTime)
	if s.checked.Load().After(since) {
		return s, nil
	}
	if err := s.checking.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.checking.Release(1)
	if newer := c.known(s.Name()); newer != nil && newer.checked.Load().After(since) {
		return newer, nil
	}
	asked := time.Now()
	settings, err := c.engine.Settings(ctx, s.Name())
	if err != nil {
		return nil, err
	}
	if settings.Metadata[schemaKey] != s.schema {
		return c.open(ctx, s.Name())
	}
	s.checked.Store(&asked)
	return s, nil
}

// known returns nil if the stream has not been opened.
func (c *catalog) known(name string) *openStream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.opened[name]
}

func (c *catalog) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.opened, name)
}

// use calls f with the named stream, and spares the store a look-up if it can.
// When f finds the stream gone or breaks its schema, the name may have passed
// to another stream or schema, and then f is called again with that one.
func (c *catalog) use(ctx context.Context, name string, f func(*openStream) error) error {
	known := c.known(name)
	var refused error
	if known != nil {
		switch err := f(known); {
		case errors.Is(err, stream.ErrNotFound):
			c.forget(name)
		case invalidEvent.is(err):
			refused = err
		default:
			return err
		}
	}
	s, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	if refused != nil && s.schema == known.schema {
		return refused
	}
	return f(s)
}
