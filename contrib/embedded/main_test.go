package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

// roles are what the child processes of these tests can be.
var roles = map[string]proctest.Role{proctest.NodeRole: runNode}

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	proctest.Main(roles)
	goleak.VerifyTestMain(m)
}

func runNode(args []string) error {
	opts, err := server.ProcessConfigFile(args[0])
	if err != nil {
		return err
	}
	s, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	if s.Start(); !s.ReadyForConnections(patience) {
		return errors.New("the node did not start")
	}
	fmt.Println("ready")
	s.WaitForShutdown()
	return nil
}

// patience bounds what should take far less. Only a failing test waits it out.
const patience = 2 * time.Minute

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// soakEnd returns when the long form of a test may stop, and whether that form was asked for.
func soakEnd(t testing.TB) (time.Time, bool) {
	setting := os.Getenv("EVENTBUS_SOAK")
	if setting == "" {
		return time.Time{}, false
	}
	return time.Now().Add(must(time.ParseDuration(setting))(t)), true
}

// must(f())(t) is f's result, or fails the test with its error.
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		if err != nil {
			t.Helper()
			t.Fatal(err)
		}
		return v
	}
}

func closeLater(t testing.TB, e *stream.Engine) *stream.Engine {
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func openDir(t testing.TB, dir string, opts ...embedded.Option) *stream.Engine {
	t.Helper()
	return closeLater(t, must(embedded.Open(dir, opts...))(t))
}

func newEngine(t testing.TB, conn *nats.Conn, opts ...natsengine.Option) *stream.Engine {
	t.Helper()
	return closeLater(t, must(natsengine.New(conn, opts...))(t))
}

func dialOptions(opts ...nats.Option) []nats.Option {
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	return append([]nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.Timeout(patience), quiet}, opts...)
}

func dial(t testing.TB, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	conn := must(nats.Connect(url, dialOptions(opts...)...))(t)
	t.Cleanup(conn.Close)
	return conn
}

func plainClient(t testing.TB, conn *nats.Conn) jetstream.JetStream {
	return must(jetstream.New(conn))(t)
}

// startServer runs a lone server in this process, on loopback.
func startServer(t testing.TB, changes ...func(*server.Options)) *server.Server {
	t.Helper()
	opts := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}
	for _, change := range changes {
		change(opts)
	}
	s := must(server.NewServer(opts))(t)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	require.True(t, s.ReadyForConnections(patience))
	return s
}

func onDir(dir string) func(*server.Options) { return func(o *server.Options) { o.StoreDir = dir } }

func openStream[T any](t testing.TB, e *stream.Engine, name string, c stream.Config[T]) *stream.Stream[T] {
	t.Helper()
	return must(stream.Open(patient(t), e, name, c))(t)
}

func openGroup[T any](t testing.TB, s *stream.Stream[T], name string) *stream.Group[T] {
	t.Helper()
	return must(s.Group(patient(t), name, stream.GroupConfig[T]{}))(t)
}

func readAll[T any](t testing.TB, s *stream.Stream[T]) (records []stream.Record[T]) {
	t.Helper()
	for r, err := range s.Read(patient(t), stream.Oldest(), stream.UntilEnd()) {
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

// take polls and commits n records as a member of its own.
func take[T any](t testing.TB, g *stream.Group[T], n int) (records []stream.Record[T]) {
	t.Helper()
	ctx := patient(t)
	m := must(g.Join(ctx))(t)
	for len(records) < n {
		for _, r := range must(m.Poll(ctx, n-len(records)))(t) {
			require.NoError(t, m.Commit(ctx, r.Position))
			records = append(records, r)
		}
	}
	require.NoError(t, m.Leave(ctx))
	return records
}

func values[T any](records []stream.Record[T]) (vs []T) {
	for _, r := range records {
		vs = append(vs, r.Value)
	}
	return vs
}

// numbered returns messages with the values from up to, but not including, to.
func numbered(from, to int) (ms []stream.Message[int]) {
	for n := from; n < to; n++ {
		ms = append(ms, stream.Message[int]{Value: n})
	}
	return ms
}

// identified gives each message its value for an ID.
func identified(ms []stream.Message[int]) []stream.Message[int] {
	for i := range ms {
		ms[i].ID = strconv.Itoa(ms[i].Value)
	}
	return ms
}

// partitionStream returns the JetStream stream of a partition, found as
// docs/storage-format.md tells any client to.
func partitionStream(t testing.TB, conn *nats.Conn, name string, partition int) jetstream.Stream {
	t.Helper()
	return must(plainClient(t, conn).Stream(patient(t), fmt.Sprintf("eventbus_%s_%d", catalogRecord(t, conn, name)["id"], partition)))(t)
}
