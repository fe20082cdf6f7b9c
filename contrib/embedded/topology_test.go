package embedded_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

func TestNilOptionsAreIgnored(t *testing.T) {
	t.Parallel()
	dir, conn := t.TempDir(), dial(t, startServer(t).ClientURL())
	e := openDir(t, dir, nil, embedded.WithEngineOptions(nil))
	must(openStream(t, e, "s", stream.Config[int]{}).Append(patient(t), 1))(t)
	require.NoError(t, e.Close())
	require.NoError(t, embedded.Export(patient(t), dir, conn, nil))
	assert.Len(t, readAll(t, openStream(t, newEngine(t, conn, nil), "s", stream.Config[int]{})), 1)
}

func refusalOf(conn *nats.Conn, opts ...natsengine.Option) error {
	e, err := natsengine.New(conn, opts...)
	if err == nil {
		return e.Close()
	}
	return err
}

// checkWorks appends and handles an event, and returns how many replicas hold it.
func checkWorks(t *testing.T, e *stream.Engine, holder *nats.Conn) (replicas int) {
	s := openStream(t, e, "works", stream.Config[int]{})
	must(s.Append(patient(t), 7))(t)
	assert.Equal(t, []int{7}, values(take(t, openGroup(t, s, "g"), 1)))
	return partitionStream(t, holder, "works", 0).CachedInfo().Config.Replicas
}

func TestBadLimitsAndDomainsAreRefused(t *testing.T) {
	t.Parallel()
	conn := dial(t, startServer(t).ClientURL())
	for _, opt := range []natsengine.Option{
		natsengine.WithMaxBytes(-1), natsengine.WithMaxBytes(512),
		natsengine.WithDomain("a.b"), natsengine.WithDomain("hub "), natsengine.WithDomain(">"), natsengine.WithDomain("hub\r\n"),
	} {
		assert.ErrorIs(t, refusalOf(conn, opt), stream.ErrInvalid)
	}
}

func dialAccountThatRequiresMaxBytes(t *testing.T) *nats.Conn {
	file := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(file, []byte(`accounts { app {
		jetstream { max_file: 64M, max_bytes_required: true }
		users: [{user: app, password: app}]
	}}`), 0o600))
	s := startServer(t, func(o *server.Options) { require.NoError(t, o.ProcessConfigFile(file)) })
	return dial(t, s.ClientURL(), nats.UserInfo("app", "app"))
}

func TestAnAccountMayRequireMaxBytes(t *testing.T) {
	t.Parallel()
	ctx, conn, limit := patient(t), dialAccountThatRequiresMaxBytes(t), natsengine.WithMaxBytes(2<<20)
	assert.ErrorContains(t, refusalOf(conn), "WithMaxBytes")
	assert.ErrorContains(t, refusalOf(conn, natsengine.WithMaxBytes(1<<30)), "lower WithMaxBytes")
	assert.NoError(t, refusalOf(conn, natsengine.WithPrefix("large"), natsengine.WithMaxBytes(24<<20)), "one replica fits, and three would not")
	checkWorks(t, newEngine(t, conn, limit), conn)
	_, err := stream.Open(ctx, newEngine(t, conn), "new", stream.Config[int]{})
	assert.ErrorContains(t, err, "WithMaxBytes")

	dir, raw := t.TempDir(), stream.Config[[]byte]{Codec: rawCodec{}}
	local := openDir(t, dir, embedded.WithoutSync())
	appendNoise(t, openStream(t, local, "large", raw), 5)
	require.NoError(t, local.Close())
	assert.ErrorContains(t, embedded.Export(ctx, dir, conn, limit), "raise WithMaxBytes")
	require.NoError(t, embedded.Export(ctx, dir, conn, natsengine.WithMaxBytes(4<<20)))
	assert.Len(t, readAll(t, openStream(t, newEngine(t, conn), "large", raw)), 5)
}

// A logWatch signals when a line with its text is logged.
type logWatch struct {
	text string
	seen func()
}

func (w logWatch) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.seen()
	}
	return len(line), nil
}

func TestADeadLetterAtMaxBytesWaitsAndPushesNothingOut(t *testing.T) {
	t.Parallel()
	ctx := patient(t)
	untilRefused, refused := context.WithCancel(ctx)
	defer refused()
	logger := slog.New(slog.NewTextHandler(logWatch{"maximum bytes", refused}, nil))
	e := newEngine(t, dialAccountThatRequiresMaxBytes(t), natsengine.WithMaxBytes(2<<20), natsengine.WithEngineOptions(stream.WithLogger(logger)))
	s := openStream(t, e, "s", stream.Config[[]byte]{Codec: rawCodec{}, OnFull: stream.DropOldest})
	g := openGroup(t, s, "g")
	m := must(g.Join(ctx))(t)
	failNext := func(patience context.Context) error {
		appendNoise(t, s, 1)
		return m.Fail(patience, must(m.Poll(ctx, 1))(t)[0].Position, stream.Permanent(assert.AnError))
	}
	letters := func() (offsets []uint64) {
		for letter, err := range g.DeadLetters(ctx) {
			require.NoError(t, err)
			offsets = append(offsets, letter.Offset)
		}
		return offsets
	}
	for range 3 {
		require.NoError(t, failNext(ctx))
	}
	require.Error(t, failNext(untilRefused))
	assert.Equal(t, []uint64{0, 1, 2}, letters())

	must(g.Discard(ctx, stream.Position{Offset: 1}))(t)
	eventually(t, "the letter has taken the room", func() bool { return slices.Equal(letters(), []uint64{0, 2, 3}) })
}

func TestAPartitionAtMaxBytesLetsGoOfHandledEventsOnly(t *testing.T) {
	t.Parallel()
	e := newEngine(t, dialAccountThatRequiresMaxBytes(t), natsengine.WithMaxBytes(2<<20))
	s := openStream(t, e, "s", stream.Config[[]byte]{Codec: rawCodec{}})
	g := openGroup(t, s, "g")
	acked, err := appendUntilRefused(patient(t), s, 30)
	require.ErrorIs(t, err, stream.ErrFull)
	assert.Len(t, readAll(t, s), acked)

	take(t, g, acked)
	appendNoise(t, s, 3)
	assert.Zero(t, take(t, g, 3)[0].Lost)
}

func asHub(domain string) func(*server.Options) {
	return func(o *server.Options) {
		o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = domain, "127.0.0.1", server.RANDOM_PORT
	}
}

// dialLeaf connects to a new leaf node of hub, which has JetStream only if it has a domain.
func dialLeaf(t *testing.T, hub *server.Server, name, domain string) *nats.Conn {
	address := &url.URL{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", must(hub.Varz(nil))(t).LeafNode.Port)}
	leaf := startServer(t, func(o *server.Options) {
		o.ServerName, o.JetStream, o.JetStreamDomain = name, domain != "", domain
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{address}}}
	})
	eventually(t, "the leaf is linked", func() bool { return leaf.NumLeafNodes() == 1 })
	return dial(t, leaf.ClientURL())
}

func TestANamedLeafNodeIsNoCluster(t *testing.T) {
	t.Parallel()
	conn := dialLeaf(t, startServer(t, asHub("hub")), "edge", "edge")
	assert.Equal(t, 1, checkWorks(t, newEngine(t, conn), conn))
	assert.NoError(t, refusalOf(conn), "with a catalog too")
	assert.ErrorContains(t, refusalOf(conn, natsengine.WithReplicas(3)), "WithReplicas")
}

func TestALeafNodeReachesItsHubsDomain(t *testing.T) {
	t.Parallel()
	hub, dir, inHub := startServer(t, asHub("hub")), t.TempDir(), natsengine.WithDomain("hub")
	conn := dialLeaf(t, hub, "edge", "")
	misspelt := make(chan error)
	go func() { misspelt <- refusalOf(conn, natsengine.WithDomain("hbu")) }()
	assert.ErrorContains(t, refusalOf(conn), "WithDomain")
	assert.ErrorContains(t, <-misspelt, `domain "hbu"`)

	e := newEngine(t, conn, inHub)
	assert.Equal(t, 1, checkWorks(t, e, dial(t, hub.ClientURL())))
	fillDir(t, dir)
	require.NoError(t, embedded.Export(patient(t), dir, conn, inHub))
	assert.Len(t, readAll(t, openStream(t, e, "s", stream.Config[string]{})), 3)
}

func TestCopyRefusesADomainThatHearsTheSourcesWrites(t *testing.T) {
	t.Parallel()
	conn := dialLeaf(t, startServer(t, asHub("hub")), "edge", "edge")
	checkWorks(t, newEngine(t, conn), conn)
	assert.ErrorContains(t, natsengine.Copy(patient(t), conn, conn, natsengine.WithDomain("hub")), "linked")
}

// startNodes runs a cluster in this process. Each node is a hub too.
func startNodes(t *testing.T, n int) (nodes []*server.Server) {
	var routes []*url.URL
	for i := range n {
		nodes = append(nodes, startServer(t, asHub("hub"), func(o *server.Options) {
			o.ServerName, o.Routes = fmt.Sprint("n", i), routes
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT}
			if i == 0 { // JetStream insists on a route, and the first node knows none but to itself.
				l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
				require.NoError(t, l.Close())
				o.Cluster.Port = l.Addr().(*net.TCPAddr).Port
				routes = []*url.URL{{Scheme: "nats", Host: l.Addr().String()}}
				o.Routes = routes
			}
		}))
	}
	eventually(t, "the nodes know each other", func() bool {
		return slices.ContainsFunc(nodes, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == n })
	})
	return nodes
}

func TestTwoNodesNeedToBeToldTheirReplicas(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2)
	conn := dial(t, nodes[0].ClientURL()+","+nodes[1].ClientURL())
	err := refusalOf(conn)
	assert.ErrorContains(t, err, "WithReplicas")
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, 2, checkWorks(t, newEngine(t, conn, natsengine.WithReplicas(2)), conn))
}

func TestALoneLeafNodeGetsItsHubsThreeReplicas(t *testing.T) {
	t.Parallel()
	hub := startNodes(t, 3)[0]
	e := newEngine(t, dialLeaf(t, hub, "", ""), natsengine.WithDomain("hub"))
	assert.Equal(t, 3, checkWorks(t, e, dial(t, hub.ClientURL())))
}
