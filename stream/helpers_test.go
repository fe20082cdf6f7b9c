package stream_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	quiet   = stream.WithLogger(slog.New(slog.DiscardHandler))
	errBoom = errors.New("boom")
)

type (
	config      = stream.Config[int]
	groupConfig = stream.GroupConfig[int]
	record      = stream.Record[int]
)

func closeLater(t testing.TB, e *stream.Engine) *stream.Engine {
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

func newMemory(t testing.TB, opts ...stream.Option) *stream.Engine {
	return closeLater(t, stream.Memory(append([]stream.Option{quiet}, opts...)...))
}

// A process is one of several engines on a store, with the test's stream and group open.
type process struct {
	link   *faulty.Link
	engine *stream.Engine
	stream *stream.Stream[int]
	group  *stream.Group[int]
}

func newProcess(t testing.TB, store driver.Driver, seed uint64, c config, gc groupConfig) *process {
	p := &process{link: faulty.NewLink(store, seed)}
	p.engine = closeLater(t, stream.NewEngine(p.link, quiet))
	p.stream = open(t, p.engine, c)
	p.group = group(t, p.stream, gc)
	return p
}

func open[T any](t testing.TB, e *stream.Engine, c stream.Config[T]) *stream.Stream[T] {
	t.Helper()
	s, err := stream.Open(t.Context(), e, "s", c)
	require.NoError(t, err)
	return s
}

func group[T any](t testing.TB, s *stream.Stream[T], c stream.GroupConfig[T]) *stream.Group[T] {
	t.Helper()
	g, err := s.Group(t.Context(), "g", c)
	require.NoError(t, err)
	return g
}

func join(t testing.TB, g *stream.Group[int], opts ...stream.MemberOption) *stream.Member[int] {
	t.Helper()
	m, err := g.Join(t.Context(), opts...)
	require.NoError(t, err)
	return m
}

func poll(t testing.TB, m *stream.Member[int]) record {
	t.Helper()
	records, err := m.Poll(t.Context(), 1)
	require.NoError(t, err)
	return records[0]
}

// holdingBothPartitions returns a member that has polled a record from each of two partitions.
func holdingBothPartitions(t testing.TB, s *stream.Stream[int], g *stream.Group[int]) (*stream.Member[int], []stream.Position) {
	appendTo(t, s, 0, 0)
	appendTo(t, s, 1, 1)
	m := join(t, g)
	return m, []stream.Position{poll(t, m).Position, poll(t, m).Position}
}

// consume starts a member. Stop ends it and checks that it returned nil.
func consume[T any](t testing.TB, g *stream.Group[T], h eventbus.Handler[stream.Record[T]]) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- g.Consume(ctx, h) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func succeed(context.Context, record) error { return nil }

// to returns a router that always picks one partition.
func to(partition int) func(string, int) int { return func(string, int) int { return partition } }

func appendTo(t testing.TB, s *stream.Stream[int], partition int, values ...int) {
	t.Helper()
	for _, v := range values {
		_, err := s.WithRouter(to(partition)).Append(t.Context(), v)
		require.NoError(t, err)
	}
}

func groupStats[T any](t testing.TB, s *stream.Stream[T]) stream.GroupStats {
	t.Helper()
	stats, err := s.Stats(t.Context())
	require.NoError(t, err)
	return stats.Groups[0]
}

func at(partition int, offset uint64) stream.Position {
	return stream.Position{Partition: partition, Offset: offset}
}

// soakTime returns how long the long form of a test should run, or 0 for the short form.
func soakTime(t *testing.T) time.Duration {
	value := os.Getenv("EVENTBUS_SOAK")
	if value == "" {
		return 0
	}
	d, err := time.ParseDuration(value)
	require.NoError(t, err)
	return d
}
