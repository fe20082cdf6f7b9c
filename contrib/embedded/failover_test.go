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

// open connects to a node with the default options, but for the order of the nodes.
func (f *failover) open(node int, opts ...nats.Option) *stream.Stream[int] {
	conn := must(nats.Connect(f.cluster.URLFrom(node), append(opts, nats.DontRandomize())...))(f.t)
	f.t.Cleanup(conn.Close)
	return openStream(f.t, newEngine(f.t, conn), "s", stream.Config[int]{})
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

func TestSoakClientsLeaveASilentNode(t *testing.T) {
	t.Parallel()
	f := startFailover(t)
	f.cluster.Nodes[doomed].Freeze()
	f.resume(time.Now())
}

func TestSoakClientsLeaveAnIsolatedNodeAndDoNotBelieveIt(t *testing.T) {
	t.Parallel()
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
	asking.Go(func() {
		ends, err := stranded.Positions(ctx, stream.Newest())
		assert.ErrorIs(t, err, context.DeadlineExceeded, "it gave %v for the end, which is %v", ends, next)
	})
	asking.Go(func() {
		var last error
		for _, last = range stranded.Read(ctx, stream.From(next), stream.UntilEnd()) { //nolint:revive // Only the last matters.
		}
		assert.ErrorIs(t, last, context.DeadlineExceeded, "a read ended at the old leader's end")
	})
	f.resume(fault)

	ends := must(f.open(doomed).Positions(patient(t), stream.Newest()))(t)
	require.Equal(t, []stream.Position{{Offset: 3}}, ends, "as an engine that starts on the isolated node sees them")
}
