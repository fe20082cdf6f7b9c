package embedded_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

// doomed is the node that these tests freeze or cut off.
const doomed = 0

// A failover is a stream whose clients and leaders are all on the doomed node.
type failover struct {
	t       *testing.T
	cluster *proctest.Cluster
	writer  *stream.Stream[int]

	handled, followed chan int // by a group, and by a client that only reads
}

func startFailover(t *testing.T) *failover {
	f := &failover{t: t, cluster: proctest.StartProxiedCluster(t), handled: make(chan int, 100), followed: make(chan int, 100)}
	f.writer = f.open(doomed)
	group, follower := openGroup(t, f.writer, "g"), f.open(doomed)
	moveLeaders(t, dial(t, f.cluster.URL()), proctest.NodeName(doomed))

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		_ = group.Consume(t.Context(), func(_ context.Context, r stream.Record[int]) error {
			f.handled <- r.Value
			return nil
		})
	})
	running.Go(func() {
		for r, err := range follower.Read(t.Context(), stream.Oldest()) {
			if err == nil {
				f.followed <- r.Value
			}
		}
	})
	f.passOn(0)
	return f
}

// connect connects to a node with the default options, but for the order of the nodes.
func (f *failover) connect(node int, opts ...nats.Option) *nats.Conn {
	conn := must(nats.Connect(f.cluster.URLFrom(node), append(opts, nats.DontRandomize())...))(f.t)
	f.t.Cleanup(conn.Close)
	return conn
}

func (f *failover) open(node int, opts ...nats.Option) *stream.Stream[int] {
	return openStream(f.t, newEngine(f.t, f.connect(node, opts...)), "s", stream.Config[int]{})
}

// moveLeaders makes a node the leader of every JetStream stream.
func moveLeaders(t *testing.T, conn *nats.Conn, node string) {
	js, request := plainClient(t, conn), fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, node)
	for name := range js.StreamNames(patient(t)).Name() {
		eventually(t, node+" leads "+name, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			s, err := js.Stream(ctx, name)
			if err == nil && s.CachedInfo().Cluster.Leader == node {
				return true
			}
			_, _ = conn.RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+name, request)
			return false
		})
	}
}

// passOn appends v, and waits until the group and the follower have it.
func (f *failover) passOn(v int) {
	ctx := patient(f.t)
	must(f.writer.Append(ctx, v))(f.t)
	for who, values := range map[string]chan int{"group": f.handled, "follower": f.followed} {
		for got := -1; got != v; {
			select {
			case got = <-values:
			case <-ctx.Done():
				f.t.Fatalf("the %s did not get event %d", who, v)
			}
		}
	}
}

// resume waits until work goes on after a fault. Only the long form holds that to
// 15 seconds, since a loaded machine makes for split votes and further elections.
func (f *failover) resume(fault time.Time) {
	f.passOn(2)
	outage := time.Since(fault).Round(time.Millisecond)
	f.t.Logf("work resumed after %v", outage)
	if _, long := soakEnd(f.t); long {
		assert.Less(f.t, outage, 15*time.Second)
	}
	stored := values(readAll(f.t, f.writer))
	assert.Equal(f.t, slices.Compact(slices.Clone(stored)), stored, "nothing is stored twice")
}

// These mostly wait for elections, so they run together in the place of one parallel test.
func TestSoakNodesFail(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range map[string]func(*testing.T){
		"clients leave a silent node":                          testSilentNode,
		"clients leave an isolated node and do not believe it": testIsolatedNode,
		"without a quorum an append fails at its deadline":     testNoQuorum,
	} {
		running.Go(func() { t.Run(name, test) })
	}
}

func testSilentNode(t *testing.T) {
	f := startFailover(t)
	// These are more than a socket holds, and a write that blocks locks the connection.
	const partitions = 8
	bulk := backlog{partitions: partitions}.open(t, newEngine(t, f.connect(doomed)), "bulk")
	f.cluster.Nodes[doomed].Freeze()
	fault := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), nats.DefaultFlusherTimeout) // which a blocked write would wait out
	defer cancel()
	var appending sync.WaitGroup
	defer appending.Wait()
	for range partitions {
		appending.Go(func() {
			_, err := bulk.Append(ctx, make([]byte, 900<<10))
			assert.NoError(t, err)
			t.Logf("a large append took %v", time.Since(fault).Round(time.Millisecond))
		})
	}
	f.resume(fault)
}

func testIsolatedNode(t *testing.T) {
	f := startFailover(t)
	majority, stranded := f.open(doomed+1), f.open(doomed, nats.NoReconnect())
	f.cluster.Isolate(doomed)
	fault := time.Now()

	// The majority has moved on, and the old leader has yet to step down.
	next := stream.Position{Offset: must(majority.Append(patient(t), 1))(t).Offset + 1}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	var asking sync.WaitGroup
	defer asking.Wait()
	newcomer := f.connect(doomed)
	asking.Go(func() {
		if e, err := natsengine.New(newcomer); assert.NoError(t, err, "starting on the isolated node") {
			assert.NoError(t, e.Close())
		}
	})
	asking.Go(func() {
		ends, err := stranded.Positions(ctx, stream.Newest())
		assert.ErrorIs(t, err, context.DeadlineExceeded, "it gave %v for the end, which is %v", ends, next)
	})
	asking.Go(func() {
		var last error
		for _, last = range stranded.Read(ctx, stream.From(next), stream.UntilEnd()) { // Only the last matters.
		}
		assert.ErrorIs(t, last, context.DeadlineExceeded, "a read ended at the old leader's end")
	})
	f.resume(fault)
}

func testNoQuorum(t *testing.T) {
	cluster := proctest.StartCluster(t)
	s := openStream(t, newEngine(t, dial(t, cluster.URL())), "s", stream.Config[int]{})
	must(s.Append(patient(t), 0))(t)

	cluster.Nodes[0].Kill()
	cluster.Nodes[1].Kill()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := s.AppendMessages(ctx, identified(numbered(1, 4))...)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Error(t, ctx.Err(), "it gave up early")

	cluster.Restart(0)
	must(s.AppendMessages(patient(t), identified(numbered(1, 4))...))(t)
	assert.Equal(t, []int{0, 1, 2, 3}, values(readAll(t, s)), "a repeat with the same IDs settles it")
}
