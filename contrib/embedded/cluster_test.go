package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

const (
	workers = "workers"
	session = 2 * time.Second
)

func init() { roles["consumer"], roles["poller"] = runConsumer, runPoller }

func joinWorkers(url string) (*stream.Group[step], error) {
	conn, err := nats.Connect(url, dialOptions()...)
	if err != nil {
		return nil, err
	}
	e, err := natsengine.New(conn)
	if err != nil {
		return nil, err
	}
	s, err := openWork(context.Background(), e)
	if err != nil {
		return nil, err
	}
	return s.Group(context.Background(), workers, stream.GroupConfig[step]{SessionTimeout: session})
}

func runConsumer(args []string) error {
	g, err := joinWorkers(args[0])
	if err != nil {
		return err
	}
	return g.Consume(context.Background(), printHandled(workers))
}

// runPoller is a member that, for as long as a file exists, holds back its commit but stays alive.
func runPoller(args []string) error {
	ctx, holdFile := context.Background(), args[1]
	g, err := joinWorkers(args[0])
	if err != nil {
		return err
	}
	m, err := g.Join(ctx)
	if err != nil {
		return err
	}
	fmt.Println("member", m.ID())
	holding := func() bool {
		_, err := os.Stat(holdFile)
		return err == nil
	}
	for {
		records, err := m.Poll(ctx, 1000)
		if err != nil {
			return err
		}
		var through []stream.Position
		for _, r := range records {
			sight(r.Value, r.Position).print(workers)
			through = append(through, r.Position)
		}
		held := holding()
		if held {
			fmt.Println("holding")
		}
		for ; holding(); time.Sleep(10 * time.Millisecond) {
			_ = m.Commit(ctx)
		}
		if err = m.Commit(ctx, through...); err != nil && !errors.Is(err, stream.ErrNotOwner) {
			return err
		}
		if held {
			fmt.Println("refused", err != nil)
		}
	}
}

// A siege is a cluster under steady load, with the means to hurt it.
type siege struct {
	t        testing.TB
	cluster  *proctest.Cluster
	conn     *nats.Conn
	work     *stream.Stream[step]
	holdFile string
	poller   *proctest.Process
	members  []*proctest.Process // all that there have been; the last is a live consumer

	stop    atomic.Bool
	writers sync.WaitGroup
	mu      sync.Mutex
	acked   []sighting
	latest  [workPartitions]int64 // when each partition last acknowledged
}

func startSiege(t testing.TB) *siege {
	s := &siege{t: t, cluster: proctest.StartCluster(t), holdFile: filepath.Join(t.TempDir(), "hold")}
	s.conn = dial(t, s.cluster.URL())
	s.work = must(openWork(patient(t), newEngine(t, s.conn)))(t)
	must(s.work.Group(patient(t), workers, stream.GroupConfig[step]{SessionTimeout: session}))(t)
	s.poller = proctest.Start(t, "poller", s.cluster.URL(), s.holdFile)
	s.members = append(s.members, s.poller)
	s.addConsumer()
	s.addConsumer()

	// Two keys for each partition: one appended singly, and one in batches.
	var keys [workPartitions]int
	for n, started := 0, 0; started < 2*workPartitions; n++ {
		key := fmt.Sprint("k", n)
		if p := stream.ByKey(key, workPartitions); keys[p] < 2 {
			size := 1 + 4*keys[p]
			s.writers.Go(func() { assert.NoError(t, writeSteps(t.Context(), s.work, key, size, s.noteAcks)) })
			keys[p]++
			started++
		}
	}
	t.Cleanup(s.writers.Wait)
	s.awaitHealth()
	return s
}

func (s *siege) addConsumer() {
	s.members = append(s.members, proctest.Start(s.t, "consumer", s.cluster.URL()))
}

func (s *siege) noteAcks(acks []sighting) (more bool) {
	s.mu.Lock()
	s.acked = append(s.acked, acks...)
	for _, a := range acks {
		s.latest[a.Partition] = a.at
	}
	s.mu.Unlock()
	time.Sleep(50 * time.Millisecond) // Seven processes share the machine.
	return !s.stop.Load()
}

// awaitWrites returns how long it took until every partition had taken new appends.
func (s *siege) awaitWrites() time.Duration {
	start := time.Now()
	// An acknowledgement just after the fault may be for a write from before it.
	const inFlight = 200 * time.Millisecond
	eventually(s.t, "every partition takes writes", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.Min(s.latest[:]) > start.Add(inFlight).UnixNano()
	})
	return time.Since(start)
}

// shares returns how many partitions each member owns.
func (s *siege) shares() map[string]int {
	shares := map[string]int{}
	for _, p := range groupStats(s.t, s.work, workers).Positions {
		shares[p.Owner]++
	}
	return shares
}

func (s *siege) awaitHealth() {
	s.awaitWrites()
	eventually(s.t, "three members share the partitions", func() bool {
		shares := s.shares()
		return len(shares) == 3 && shares[""] == 0
	})
}

func (s *siege) leaderOf(partition int) (node int) {
	eventually(s.t, "the partition has a leader", func() bool {
		leader := partitionStream(s.t, s.conn, "work", partition).CachedInfo().Cluster.Leader
		node = slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return proctest.NodeName(i) == leader })
		return node >= 0
	})
	return node
}

func (s *siege) killLeader(partition int) (outage time.Duration) {
	node := s.leaderOf(partition)
	s.cluster.Nodes[node].Kill()
	outage = s.awaitWrites()
	s.cluster.Restart(node)
	return outage
}

func (s *siege) killConsumer() {
	victim := s.members[len(s.members)-1]
	victim.Await(workers, len(victim.Lines(workers))+1)
	victim.Kill()
	s.addConsumer()
	s.members[len(s.members)-1].Await(workers, 1)
}

func (s *siege) freezePoller() {
	round := len(s.poller.Lines("refused")) + 1
	require.NoError(s.t, os.WriteFile(s.holdFile, nil, 0o600))
	s.poller.Await("holding", round)
	s.poller.Freeze()
	id := s.poller.Await("member", 1)
	eventually(s.t, "the frozen member has lost its partitions", func() bool {
		shares := s.shares()
		return shares[id] == 0 && shares[""] == 0
	})
	require.NoError(s.t, os.Remove(s.holdFile))
	s.poller.Thaw()
	assert.Equal(s.t, "true", s.poller.Await("refused", round), "whether the stale owner's commit was refused")
}

func (s *siege) restartEveryNode(stop func(*proctest.Process)) {
	for i, node := range s.cluster.Nodes {
		stop(node)
		s.cluster.Restart(i)
		s.awaitWrites()
	}
}

func (s *siege) audit() {
	s.stop.Store(true)
	s.writers.Wait()
	eventually(s.t, "the group has caught up", func() bool { return groupStats(s.t, s.work, workers).Lag == 0 })
	for _, member := range s.members {
		member.Kill()
		require.Empty(s.t, member.Lines("error:"))
	}
	stored := auditLog(s.t, s.work, s.acked)
	require.Equal(s.t, len(s.acked), len(stored))
	auditGroup(s.t, stored, sightings(s.t, workers, s.members...))
}

func TestSoakAClusterUnderFaultsLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	end, long := soakEnd(t)
	s := startSiege(t)
	for round := 0; round == 0 || time.Now().Before(end) && !t.Failed(); round++ {
		t.Logf("writes resumed %v after the kill of a leader", s.killLeader(round%workPartitions).Round(time.Millisecond))
		s.awaitHealth()
		s.killConsumer()
		s.awaitHealth()
		s.freezePoller()
		s.awaitHealth()
		// A node that is asked to stop hands its leaderships over, which saves the short form three elections.
		if long && round%2 == 1 {
			s.restartEveryNode((*proctest.Process).Kill)
		} else {
			s.restartEveryNode((*proctest.Process).Interrupt)
		}
		s.awaitHealth()
	}
	s.audit()
}

// The outage lasts until the last partition that the killed node led takes writes again.
func BenchmarkFailover(b *testing.B) {
	s := startSiege(b)
	var outages []time.Duration
	for b.Loop() {
		outages = append(outages, s.killLeader(len(outages)%workPartitions))
		s.awaitHealth()
	}
	s.audit()
	slices.Sort(outages)
	b.ReportMetric(outages[len(outages)/2].Seconds(), "median-s")
	b.ReportMetric(slices.Max(outages).Seconds(), "max-s")
	b.ReportMetric(0, "ns/op")
}

func TestMovingToAClusterKeepsEventsAndGroups(t *testing.T) {
	t.Parallel()
	ctx, dir, cluster := patient(t), t.TempDir(), proctest.StartCluster(t)
	writeSample(t, dir)
	conn := dial(t, cluster.URL())
	require.NoError(t, must(moveToCluster(ctx, dir, conn))(t).Close())
	e := closeLater(t, must(moveToCluster(ctx, dir, conn))(t)) // Doing it again changes nothing.
	checkSample(t, e)
	assert.Len(t, partitionStream(t, conn, "ticks", 0).CachedInfo().Cluster.Replicas, 2, "followers")

	t.Run("and so does a backup of the cluster", func(t *testing.T) {
		backupDir := t.TempDir()
		backup := startServer(t, onDir(backupDir))
		require.NoError(t, natsengine.Copy(ctx, conn, dial(t, backup.ClientURL())))
		backup.Shutdown()
		for _, name := range []string{sampleName, "ticks"} {
			restored := openDir(t, backupDir)
			assert.Equal(t, must(e.Stats(ctx, name))(t), must(restored.Stats(ctx, name))(t))
			require.NoError(t, restored.Close())
		}
	})
	t.Run("and new partitions spread over the nodes", func(t *testing.T) { testPartitionsSpread(t, conn) })
}

func testPartitionsSpread(t *testing.T, conn *nats.Conn) {
	openStream(t, newEngine(t, conn), "s", stream.Config[int]{Partitions: 12})
	leaders := map[string]bool{}
	for p := range 12 {
		info := partitionStream(t, conn, "s", p).CachedInfo()
		assert.Equal(t, 3, info.Config.Replicas)
		leaders[info.Cluster.Leader] = true
	}
	assert.Greater(t, len(leaders), 1)
}
