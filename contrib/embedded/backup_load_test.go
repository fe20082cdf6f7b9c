package embedded_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

const (
	bulkPartitions = 2
	bulkEventSize  = 4 << 10
	bulkBatch      = 100
)

var bulkConfig = stream.Config[[]byte]{Partitions: bulkPartitions, Codec: rawCodec{}}

// bulkEvent returns what belongs at a position. It does not compress.
func bulkEvent(p stream.Position) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], p.Offset*bulkPartitions+uint64(p.Partition))
	event := make([]byte, bulkEventSize)
	_, _ = rand.NewChaCha8(seed).Read(event)
	return event
}

// appendBulk appends n events to each partition, and moves its end past them.
func appendBulk(ctx context.Context, s *stream.Stream[[]byte], ends *[bulkPartitions]uint64, n int) error {
	for p := range bulkPartitions {
		batch := make([]stream.Message[[]byte], n)
		for i := range batch {
			batch[i].Value = bulkEvent(stream.Position{Partition: p, Offset: ends[p]})
			ends[p]++
		}
		if _, err := s.WithRouter(func(string, int) int { return p }).AppendMessages(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}

// checkBulk reads a restored stream, which must hold all that the original had before its backup.
func checkBulk(t *testing.T, e *stream.Engine, before stream.Stats) {
	s := openStream(t, e, "bulk", bulkConfig)
	var next [bulkPartitions]uint64
	for r, err := range s.Read(t.Context(), stream.Oldest(), stream.UntilEnd()) {
		require.NoError(t, err)
		if r.Offset != next[r.Partition] || !bytes.Equal(r.Value, bulkEvent(r.Position)) {
			t.Fatalf("the event at %v is wrong, or not at offset %d", r.Position, next[r.Partition])
		}
		next[r.Partition]++
	}
	g := must(s.Stats(patient(t)))(t).Groups[0]
	assert.Zero(t, g.Lost)
	for p, at := range g.Positions {
		assert.GreaterOrEqual(t, next[p], max(before.Bounds[p].Next, at.Offset))
		assert.GreaterOrEqual(t, at.Offset, before.Groups[0].Positions[p].Offset)
	}
}

// measure runs f, logs how long it took, and returns the most that the heap held meanwhile.
func measure(t *testing.T, what string, f func() error) (peak uint64) {
	runtime.GC()
	start, done := time.Now(), make(chan error, 1)
	go func() { done <- f() }()
	for {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		peak = max(peak, m.HeapAlloc)
		select {
		case err := <-done:
			require.NoError(t, err, what)
			t.Logf("%s: %v, with a heap of %d MiB at most", what, time.Since(start).Round(time.Millisecond), peak>>20)
			return peak
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// backUpUnderLoad writes a backup to a new file while the stream is appended to and consumed.
func backUpUnderLoad(t *testing.T, what string, e *stream.Engine) (path string, before stream.Stats, peak uint64) {
	s := openStream(t, e, "bulk", bulkConfig)
	g := must(s.Group(patient(t), "g", stream.GroupConfig[[]byte]{SessionTimeout: session}))(t)
	start := must(s.Stats(patient(t)))(t)
	running, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		assert.NoError(t, g.Consume(running, func(context.Context, stream.Record[[]byte]) error {
			time.Sleep(time.Millisecond) // so that it is still at work when the backup is taken
			return nil
		}))
	})
	load.Go(func() {
		for ends := [...]uint64{start.Bounds[0].Next, start.Bounds[1].Next}; running.Err() == nil; {
			if !assert.NoError(t, appendBulk(t.Context(), s, &ends, 1)) {
				return
			}
		}
	})
	eventually(t, "both are under way", func() bool {
		before = must(s.Stats(patient(t)))(t)
		return before.Bounds[0].Next > start.Bounds[0].Next && before.Groups[0].Positions[0].Offset > start.Groups[0].Positions[0].Offset
	})
	file := must(os.Create(filepath.Join(t.TempDir(), "backup.tar")))(t)
	defer file.Close()
	peak = measure(t, what, func() error { return e.Backup(t.Context(), file) })
	t.Logf("partition 0 took %d appends meanwhile", must(s.Stats(patient(t)))(t).Bounds[0].Next-before.Bounds[0].Next)
	return file.Name(), before, peak
}

func restoreFile(t *testing.T, what string, e *stream.Engine, path string) (peak uint64) {
	file := must(os.Open(path))(t)
	defer file.Close()
	return measure(t, what, func() error { return e.Restore(t.Context(), file) })
}

// backUpBulk moves a busy stream of the given size from embedded to embedded and to three nodes, and back from
// those. It returns the largest heap that it saw, which includes the embedded servers.
func backUpBulk(t *testing.T, size int) (peak uint64) {
	dir := t.TempDir()
	filling := openDir(t, dir, embedded.WithoutSync())
	s := openStream(t, filling, "bulk", bulkConfig)
	for ends := new([bulkPartitions]uint64); ends[0]*bulkPartitions*bulkEventSize < uint64(size); {
		require.NoError(t, appendBulk(t.Context(), s, ends, bulkBatch))
	}
	require.NoError(t, filling.Close())
	source := openDir(t, dir)
	path, before, peak := backUpUnderLoad(t, "backup of embedded", source)
	require.NoError(t, source.Close())
	require.Greater(t, must(os.Stat(path))(t).Size(), int64(size))

	toEmbedded := func(what string) {
		target := openDir(t, t.TempDir())
		peak = max(peak, restoreFile(t, what, target, path))
		checkBulk(t, target, before)
		require.NoError(t, target.Close())
	}
	toEmbedded("restore to embedded")

	cluster := proctest.StartCluster(t)
	conn := dial(t, cluster.URL())
	onCluster := newEngine(t, conn)
	peak = max(peak, restoreFile(t, "restore to three nodes", onCluster, path))
	info := partitionStream(t, conn, "bulk", bulkPartitions-1).CachedInfo()
	require.Len(t, info.Cluster.Replicas, 2, "followers")
	for i, node := range cluster.Nodes {
		if proctest.NodeName(i) == info.Cluster.Leader { // It alone was sent the snapshot.
			node.Interrupt()
		}
	}
	checkBulk(t, onCluster, before)

	path, before, clusterPeak := backUpUnderLoad(t, "backup of the two that remain", onCluster)
	toEmbedded("restore of that to embedded")
	return max(peak, clusterPeak)
}

func TestABackupUnderLoadRestoresWholeOnEmbeddedAndOnThreeNodes(t *testing.T) {
	t.Parallel()
	backUpBulk(t, 512<<10)
}

func TestSoakABackupOfAGigabyteTakesBoundedMemory(t *testing.T) {
	if _, asked := soakEnd(t); !asked {
		t.Skip("set EVENTBUS_SOAK")
	}
	// The server's caches fill whatever room the collector leaves. The limit is soft, so what is really held shows above it.
	const size, limit = 1 << 30, 192 << 20
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	assert.Less(t, backUpBulk(t, size), uint64(2*limit))
}

// A lone server that syncs each event takes longer over a megabyte of small ones than it waits for the next chunk.
func TestSoakSmallEventsRestoreOnAServerThatSyncsEach(t *testing.T) {
	if _, asked := soakEnd(t); !asked {
		t.Skip("set EVENTBUS_SOAK")
	}
	const events = 50_000
	source := openDir(t, t.TempDir())
	must(openStream(t, source, "s", stream.Config[int]{}).AppendMessages(patient(t), numbered(0, events)...))(t)
	file := backUp(t, source)
	for what, target := range map[string]*stream.Engine{
		"embedded": openDir(t, t.TempDir()),
		"a server": newEngine(t, dial(t, startServer(t, func(o *server.Options) { o.SyncAlways = true }).ClientURL())),
	} {
		measure(t, "restore to "+what, func() error { return target.Restore(t.Context(), bytes.NewReader(file)) })
		assert.Len(t, readAll(t, openStream(t, target, "s", stream.Config[int]{})), events)
	}
}
