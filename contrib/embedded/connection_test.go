package embedded_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// A link is a client's way to its server, which a test can impair and cut.
type link struct {
	mu      sync.Mutex
	current *wire
}

type wire struct {
	net.Conn
	deaf, mute atomic.Bool
	swallowed  atomic.Bool
}

func (l *link) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = &wire{Conn: conn}
	return l.current, nil
}

func (l *link) wire() *wire {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

func (w *wire) Read(p []byte) (int, error) {
	for {
		if n, err := w.Conn.Read(p); err != nil || !w.deaf.Load() {
			return n, err
		}
		w.swallowed.Store(true)
	}
}

func (w *wire) Write(p []byte) (int, error) {
	if w.mute.Load() {
		w.swallowed.Store(true)
		return len(p), nil
	}
	return w.Conn.Write(p)
}

// A frail is a stream that is reached over a link, beside a sound view of its one partition.
type frail struct {
	*stream.Stream[int]
	link      *link
	partition jetstream.Stream
}

func openFrail(t *testing.T) frail {
	url, l := startServer(t).ClientURL(), &link{}
	// The window is over long before any retry, so the server's deduplication cannot be what helps.
	s := openStream(t, newEngine(t, dial(t, url, nats.SetCustomDialer(l))), "s", stream.Config[int]{DedupeWindow: 100 * time.Millisecond})
	return frail{s, l, partitionStream(t, dial(t, url), "s", 0)}
}

func (f frail) awaitStored(t *testing.T, n int) {
	eventually(t, "the server has the events", func() bool { return must(f.partition.Info(patient(t)))(t).State.LastSeq >= uint64(n) })
}

// appendAside starts an append, and returns a function that waits for its result.
func (f frail) appendAside(ctx context.Context, ms []stream.Message[int]) func() ([]stream.Receipt, error) {
	result := sync.OnceValues(func() ([]stream.Receipt, error) { return f.AppendMessages(ctx, ms...) })
	go result() //nolint:errcheck // The caller gets the same result.
	return result
}

func TestALostRequestOrReplyStoresNothingTwice(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		messages    []stream.Message[int]
		loseRequest bool
	}{
		"reply to one":              {messages: numbered(0, 1)},
		"reply to one with an ID":   {messages: identified(numbered(0, 1))},
		"reply to a batch":          {messages: numbered(0, 500)},
		"reply to a batch with IDs": {messages: identified(numbered(0, 500))},
		"request of one":            {messages: numbered(0, 1), loseRequest: true},
		"request of a batch":        {messages: numbered(0, 500), loseRequest: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := openFrail(t)
			w := f.link.wire()
			w.deaf.Store(!c.loseRequest)
			w.mute.Store(c.loseRequest)
			result := f.appendAside(patient(t), c.messages)
			if c.loseRequest {
				eventually(t, "the request is lost", w.swallowed.Load)
			} else {
				f.awaitStored(t, len(c.messages))
			}
			require.NoError(t, w.Close())

			for i, r := range must(result())(t) {
				require.Equal(t, stream.Receipt{Position: stream.Position{Offset: uint64(i)}}, r)
			}
			assert.EqualValues(t, len(c.messages), must(f.Append(patient(t), -1))(t).Offset)
			assert.Len(t, readAll(t, f.Stream), len(c.messages)+1)
		})
	}
}

func TestALostReplyToEventsAlreadyTrimmedIsAnErrorAndNotARepeat(t *testing.T) {
	t.Parallel()
	f := openFrail(t)
	w := f.link.wire()
	w.deaf.Store(true)
	result := f.appendAside(patient(t), numbered(0, 1))
	f.awaitStored(t, 1)
	require.NoError(t, f.partition.Purge(patient(t)))
	require.NoError(t, w.Close())

	_, err := result()
	assert.ErrorContains(t, err, "may have been stored")
	assert.EqualValues(t, 1, must(f.Append(patient(t), 1))(t).Offset)
}

func TestAnAbandonedAppendDoesNotPassForTheNext(t *testing.T) {
	t.Parallel()
	f := openFrail(t)
	w := f.link.wire()
	w.deaf.Store(true)
	ctx, abandon := context.WithCancel(t.Context())
	result := f.appendAside(ctx, numbered(0, 1))
	f.awaitStored(t, 1)
	abandon()
	_, err := result()
	require.ErrorIs(t, err, context.Canceled)

	w.mute.Store(true)
	result = f.appendAside(patient(t), numbered(1, 2))
	require.NoError(t, w.Close())
	assert.EqualValues(t, 1, must(result())(t)[0].Offset)
	assert.Equal(t, []int{0, 1}, values(readAll(t, f.Stream)))
}

func TestDeliveriesLostOnTheWayAreFetchedAgain(t *testing.T) {
	t.Parallel()
	url, l := startServer(t).ClientURL(), &link{}
	writer := openStream(t, newEngine(t, dial(t, url)), "s", stream.Config[int]{})
	reader := openStream(t, newEngine(t, dial(t, url, nats.SetCustomDialer(l))), "s", stream.Config[int]{})
	must(writer.Append(patient(t), 0))(t)
	next := 0
	for r, err := range reader.Read(patient(t), stream.Oldest()) {
		require.NoError(t, err)
		require.Equal(t, []any{next, uint64(0)}, []any{r.Value, r.Lost})
		if next++; next == 10 {
			break
		}
		if next == 1 {
			w := l.wire()
			w.deaf.Store(true)
			must(writer.AppendMessages(patient(t), numbered(1, 5)...))(t)
			eventually(t, "deliveries are lost", w.swallowed.Load)
			require.NoError(t, w.Close())
			eventually(t, "the reader is back", func() bool { return l.wire() != w })
			must(writer.AppendMessages(patient(t), numbered(5, 10)...))(t)
		}
	}
}

func TestAGroupAndAWriterOutlastARestartOfTheirServer(t *testing.T) {
	t.Parallel()
	ctx, dir := patient(t), t.TempDir()
	first := startServer(t, onDir(dir))
	var current atomic.Pointer[server.Server]
	current.Store(first)
	conn := dial(t, "", nats.InProcessServer(inProcess(func() (net.Conn, error) { return current.Load().InProcessConn() })))
	f := frail{Stream: openStream(t, newEngine(t, conn), "s", stream.Config[int]{})}
	m := must(openGroup(t, f.Stream, "g").Join(ctx))(t)
	must(f.Append(ctx, 0))(t)
	require.NoError(t, m.Commit(ctx, must(m.Poll(ctx, 1))(t)[0].Position))

	first.Shutdown()
	eventually(t, "the client notices", conn.IsReconnecting)
	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	_, err := f.Append(brief, -1)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	result := f.appendAside(ctx, numbered(1, 2))
	current.Store(startServer(t, onDir(dir)))

	assert.EqualValues(t, 1, must(result())(t)[0].Offset, "the append that gave up must not be sent later")
	assert.Equal(t, []int{1}, values(must(m.Poll(ctx, 1))(t)))
	require.NoError(t, m.Leave(ctx))
}

type inProcess func() (net.Conn, error)

func (f inProcess) InProcessConn() (net.Conn, error) { return f() }

func TestClosingTheConnectionEndsCallsAndMembers(t *testing.T) {
	t.Parallel()
	ctx, conn := patient(t), dial(t, startServer(t).ClientURL())
	s := openStream(t, newEngine(t, conn), "s", stream.Config[int]{})
	must(s.Append(ctx, 0))(t)
	assert.ErrorIs(t, openGroup(t, s, "g").Consume(ctx, func(context.Context, stream.Record[int]) error {
		conn.Close()
		return nil
	}), stream.ErrClosed)
	_, err := s.Append(ctx, 1)
	assert.ErrorIs(t, err, stream.ErrClosed)
	assert.ErrorContains(t, err, "NATS connection")
}
