package embedded_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

// pretendServer greets a client as the given version, and then only answers pings.
func pretendServer(version string) nats.Option {
	return nats.InProcessServer(inProcess(func() (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			fmt.Fprintf(ours, `INFO {"version":%q,"max_payload":1048576,"headers":true}`+"\r\n", version)
			for lines := bufio.NewScanner(ours); lines.Scan(); {
				if lines.Text() == "PING" {
					fmt.Fprint(ours, "PONG\r\n")
				}
			}
		}()
		return theirs, nil
	}))
}

func TestNewSaysWhatItNeeds(t *testing.T) {
	t.Parallel()
	refusal := func(conn *nats.Conn, opts ...natsengine.Option) error {
		_, err := natsengine.New(conn, opts...)
		return err
	}
	on := func(change func(*server.Options)) *nats.Conn { return dial(t, startServer(t, change).ClientURL()) }

	for _, version := range []string{"2.9.25", "2.13.0-beta", "1.99.0"} {
		assert.ErrorContains(t, refusal(dial(t, "", pretendServer(version))), version+"; nats-server 2.14 or later is needed")
	}
	assert.ErrorContains(t, refusal(on(func(o *server.Options) { o.JetStream = false })), "JetStream is not enabled")
	assert.ErrorContains(t, refusal(on(func(o *server.Options) { o.MaxPayload = 1 << 16 })), "max_payload")

	conn := on(func(*server.Options) {})
	assert.ErrorContains(t, refusal(conn, natsengine.WithReplicas(3)), "need a cluster")
	assert.ErrorIs(t, refusal(nil), stream.ErrInvalid)
	for _, opt := range []natsengine.Option{
		natsengine.WithReplicas(-1), natsengine.WithReplicas(6),
		natsengine.WithPrefix(""), natsengine.WithPrefix("a.b"), natsengine.WithPrefix("a_b"), natsengine.WithPrefix("Caps"),
	} {
		assert.ErrorIs(t, refusal(conn, opt), stream.ErrInvalid)
	}
	conn.Close()
	assert.ErrorIs(t, refusal(conn), stream.ErrClosed)
}

func TestPrefixesKeepEnginesApart(t *testing.T) {
	t.Parallel()
	conn := dial(t, startServer(t).ClientURL())
	open := func(prefix string) *stream.Stream[int] {
		return openStream(t, newEngine(t, conn, natsengine.WithPrefix(prefix)), "s", stream.Config[int]{})
	}
	must(open("a").Append(patient(t), 1))(t)
	assert.Empty(t, readAll(t, open("a-b")))
	assert.Len(t, readAll(t, open("a")), 1)
}

func jetStreamStreams(t *testing.T, conn *nats.Conn) int {
	return must(plainClient(t, conn).AccountInfo(patient(t)))(t).Streams
}

func TestNothingIsLeftOnTheServer(t *testing.T) {
	t.Parallel()
	ctx, conn := patient(t), dial(t, startServer(t).ClientURL())
	var racers sync.WaitGroup
	for range 4 {
		e := newEngine(t, conn)
		racers.Go(func() {
			_, err := stream.Open(ctx, e, "s", stream.Config[int]{Partitions: 2})
			assert.NoError(t, err)
		})
	}
	racers.Wait()
	assert.Equal(t, 4, jetStreamStreams(t, conn), "the catalog, one table and two partitions")

	e := newEngine(t, conn)
	s := openStream(t, e, "s", stream.Config[int]{})
	must(s.AppendMessages(ctx, numbered(0, 4)...))(t)
	take(t, openGroup(t, s, "g"), 4)
	readAll(t, s)
	eventually(t, "the readers' consumers are gone", func() bool { return must(plainClient(t, conn).AccountInfo(ctx))(t).Consumers == 0 })

	require.NoError(t, e.Delete(ctx, "s"))
	assert.Equal(t, 1, jetStreamStreams(t, conn))
	eventually(t, "the catalog is empty", func() bool {
		return must(plainClient(t, conn).Stream(ctx, "eventbus_catalog"))(t).CachedInfo().State.Msgs == 0
	})
}

func TestAStreamDeletedOnTheServerEndsItsMember(t *testing.T) {
	t.Parallel()
	ctx, conn := patient(t), dial(t, startServer(t).ClientURL())
	e := newEngine(t, conn)
	s := openStream(t, e, "s", stream.Config[int]{})
	must(s.Append(ctx, 0))(t)
	name := partitionStream(t, conn, "s", 0).CachedInfo().Config.Name
	err := openGroup(t, s, "g").Consume(ctx, func(context.Context, stream.Record[int]) error {
		return plainClient(t, conn).DeleteStream(ctx, name)
	})
	assert.ErrorIs(t, err, stream.ErrNotFound)
	assert.ErrorContains(t, err, name)
	_, err = s.Append(ctx, 1)
	assert.ErrorIs(t, err, stream.ErrNotFound)

	require.NoError(t, e.Delete(ctx, "s"), "what is left can be deleted")
	assert.Empty(t, readAll(t, openStream(t, e, "s", stream.Config[int]{})))
}

func TestAMessageThatTheServerLostShowsAsLost(t *testing.T) {
	t.Parallel()
	ctx, conn := patient(t), dial(t, startServer(t).ClientURL())
	s := openStream(t, newEngine(t, conn), "s", stream.Config[int]{})
	g := openGroup(t, s, "g")
	must(s.AppendMessages(ctx, numbered(0, 6)...))(t)
	for _, offset := range []uint64{1, 2, 5} {
		require.NoError(t, partitionStream(t, conn, "s", 0).DeleteMsg(ctx, offset+1))
	}
	assert.Equal(t, []int{0, 3, 4}, values(readAll(t, s)), "a read ends although its last event is gone")

	must(s.Append(ctx, 6))(t)
	lost := map[int]uint64{}
	for _, r := range take(t, g, 4) {
		lost[r.Value] = r.Lost
	}
	assert.Equal(t, map[int]uint64{0: 0, 3: 2, 4: 0, 6: 1}, lost)
}

func TestAPayloadThatNoLongerDecodesBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	ctx, dir := patient(t), t.TempDir()
	before := openDir(t, dir)
	old := openStream(t, before, "s", stream.Config[any]{Codec: printCodec{}})
	must(old.AppendMessages(ctx, stream.Message[any]{Value: "twelve"}, stream.Message[any]{Value: 13}))(t)
	require.NoError(t, before.Close())

	g := openGroup(t, openStream(t, openDir(t, dir), "s", stream.Config[int]{}), "g")
	assert.Equal(t, []int{13}, values(take(t, g, 1)))
	var raw []string
	for letter, err := range g.DeadLetters(ctx) {
		require.NoError(t, err)
		raw = append(raw, string(letter.Raw))
	}
	assert.Equal(t, []string{"twelve"}, raw)
}

type printCodec struct{}

func (printCodec) Marshal(v any) ([]byte, error)   { return fmt.Append(nil, v), nil }
func (printCodec) Unmarshal(b []byte) (any, error) { return string(b), nil }

func TestTheLargestEventFitsEvenAsADeadLetterAndALargerIsRefused(t *testing.T) {
	t.Parallel()
	const largest = 959 << 10
	ctx := patient(t)
	s := openStream(t, openDir(t, t.TempDir()), "s", stream.Config[[]byte]{Codec: rawCodec{}})
	_, err := s.Append(ctx, make([]byte, largest+1))
	require.ErrorIs(t, err, stream.ErrTooLarge)

	awkward := strings.Repeat("\xff", 1024)
	m := stream.Message[[]byte]{Key: awkward, ID: awkward, Headers: map[string]string{"": strings.Repeat(awkward, 16)}, Value: make([]byte, largest)}
	must(s.AppendMessages(ctx, m, stream.Message[[]byte]{Value: m.Value}, stream.Message[[]byte]{Value: m.Value}, stream.Message[[]byte]{Value: m.Value}))(t)
	require.Len(t, readAll(t, s), 4)

	g := openGroup(t, s, "g")
	member := must(g.Join(ctx))(t)
	require.NoError(t, member.Fail(ctx, must(member.Poll(ctx, 1))(t)[0].Position, stream.Permanent(errors.New(awkward))))
	assert.Equal(t, 1, must(g.Redrive(ctx, func(_ context.Context, r stream.Record[[]byte]) error {
		r.Time = m.Time
		assert.True(t, assert.ObjectsAreEqual(m, r.Message))
		return nil
	}))(t))
}

func TestAServerOutOfSpaceRefusesAppendsUntilAStreamIsDeleted(t *testing.T) {
	t.Parallel()
	ctx := patient(t)
	e := newEngine(t, dial(t, startServer(t, func(o *server.Options) { o.JetStreamMaxStore = 1 << 20 }).ClientURL()))
	s := openStream(t, e, "s", stream.Config[[]byte]{Codec: rawCodec{}})
	acked, err := appendUntilRefused(ctx, s, 1)
	assert.ErrorContains(t, err, "disk space")
	assert.NotErrorIs(t, err, stream.ErrFull, "trimming would not help")
	assert.Len(t, readAll(t, s), acked)

	require.NoError(t, e.Delete(ctx, "s"))
	must(openStream(t, e, "s", stream.Config[int]{}).Append(ctx, 0))(t)
}

// appendUntilRefused appends 10 KB events, size at a time, and gives up after 20 MB.
func appendUntilRefused(ctx context.Context, s *stream.Stream[[]byte], size int) (acked int, err error) {
	messages := make([]stream.Message[[]byte], size)
	for i := range messages {
		messages[i].Value = make([]byte, 10_000)
	}
	for err == nil && acked < 2000 {
		var receipts []stream.Receipt
		receipts, err = s.AppendMessages(ctx, messages...)
		acked += len(receipts)
	}
	return acked, err
}

func TestBatchesShrinkToWhatTheServerTakes(t *testing.T) {
	t.Parallel()
	conn := dial(t, startServer(t, func(o *server.Options) { o.JetStreamLimits.MaxBatchSize = 100 }).ClientURL())
	s := openStream(t, newEngine(t, conn), "s", stream.Config[int]{})
	must(s.AppendMessages(patient(t), identified(numbered(200, 201))...))(t)
	receipts := must(s.AppendMessages(patient(t), identified(numbered(0, 600))...))(t)
	stored := values(readAll(t, s))
	require.Len(t, stored, 600)
	for n, r := range receipts {
		require.Equal(t, []any{n, n == 200}, []any{stored[r.Offset], r.Duplicate})
	}
}

func TestConcurrentAppendsShareTheirWrites(t *testing.T) {
	t.Parallel()
	const appends = 500
	ctx, conn := patient(t), dial(t, startServer(t, func(o *server.Options) { o.SyncAlways = true }).ClientURL())
	s := openStream(t, newEngine(t, conn), "s", stream.Config[int]{})
	var writers sync.WaitGroup
	offsets := make([]uint64, appends)
	for n := range appends {
		writers.Go(func() {
			r, err := s.Append(ctx, n)
			assert.NoError(t, err)
			offsets[n] = r.Offset
		})
	}
	writers.Wait()

	stored, writes := values(readAll(t, s)), 0
	partition := partitionStream(t, conn, "s", 0)
	for n, offset := range offsets {
		require.Equal(t, n, stored[offset])
		if must(partition.GetMsg(ctx, offset+1))(t).Header.Get(jetstream.ExpectedLastSubjSeqHeader) != "" {
			writes++
		}
	}
	assert.Positive(t, writes)
	assert.Less(t, writes, appends/2)
}

// More callers than the server queues requests for.
func TestACrowdOfCallersIsServedInTurn(t *testing.T) {
	t.Parallel()
	const queue = 200
	ctx := patient(t)
	conn := dial(t, startServer(t, func(o *server.Options) { o.JetStreamRequestQueueLimit, o.JetStreamInfoQueueLimit = queue, queue }).ClientURL())
	e := newEngine(t, conn)
	openStream(t, e, "s", stream.Config[int]{})
	requests := must(conn.SubscribeSync("$JS.API.STREAM.MSG.GET.eventbus_catalog"))(t)
	var callers sync.WaitGroup
	for range 10 * queue {
		callers.Go(func() {
			_, err := stream.Open(ctx, e, "missing", stream.Config[int]{MustExist: true})
			assert.ErrorIs(t, err, stream.ErrNotFound)
		})
	}
	callers.Wait()
	sent, _, err := requests.Pending()
	require.NoError(t, err)
	assert.InDelta(t, 10*queue, sent, 2*queue, "requests, repeats included")
}

func TestTheExampleWorkerBillsItsRides(t *testing.T) {
	t.Parallel()
	worker := filepath.Join(t.TempDir(), "worker.exe")
	out, err := exec.Command("go", "build", "-o", worker, "github.com/eventbus/eventbus/contrib/natsengine/examples/worker").CombinedOutput()
	require.NoError(t, err, "%s", out)
	cmd := exec.CommandContext(patient(t), worker, startServer(t).ClientURL())
	lines := bufio.NewScanner(must(cmd.StdoutPipe())(t))
	require.NoError(t, cmd.Start())
	var billed []string
	for len(billed) < 3 && lines.Scan() {
		billed = append(billed, strings.Fields(lines.Text())[1])
	}
	require.NoError(t, cmd.Process.Kill())
	_ = cmd.Wait() // It reports the kill.
	assert.ElementsMatch(t, []string{"ada", "grace", "edsger"}, billed)
}
