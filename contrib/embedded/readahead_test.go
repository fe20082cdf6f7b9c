package embedded_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// readAhead is the budget that docs/durability.md states, less the part that is for Poll.
const readAhead = 32 << 20

// A backlog is a stream with the same number of events of one size in each partition.
type backlog struct {
	partitions, events, size int
}

func (b backlog) open(t *testing.T, e *stream.Engine, name string) *stream.Stream[[]byte] {
	return openStream(t, e, name, stream.Config[[]byte]{Partitions: b.partitions, Codec: rawCodec{}})
}

func (b backlog) fill(t *testing.T, s *stream.Stream[[]byte]) {
	payload := make([]byte, b.size)
	for n, filled := 0, map[int]bool{}; len(filled) < b.partitions; n++ {
		key := fmt.Sprint(n)
		if p := stream.ByKey(key, b.partitions); !filled[p] {
			filled[p] = true
			ms := make([]stream.Message[[]byte], b.events)
			for i := range ms {
				ms[i] = stream.Message[[]byte]{Key: key, Value: payload}
			}
			must(s.AppendMessages(patient(t), ms...))(t)
		}
	}
}

// stuckGroups are groups whose handlers wait until resume is closed.
type stuckGroups struct {
	calls  atomic.Int64
	resume chan struct{}
}

func stickGroups(t *testing.T, s *stream.Stream[[]byte], groups, partitions int) *stuckGroups {
	stuck := &stuckGroups{resume: make(chan struct{})}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i := range groups {
		// On a loaded machine heartbeats queue behind the events, and a member that rejoined would read them again.
		g := must(s.Group(patient(t), fmt.Sprint("g", i), stream.GroupConfig[[]byte]{SessionTimeout: time.Hour}))(t)
		running.Go(func() {
			_ = g.Consume(t.Context(), func(context.Context, stream.Record[[]byte]) error {
				stuck.calls.Add(1)
				select {
				case <-stuck.resume:
				case <-t.Context().Done():
				}
				return nil
			})
		})
		eventually(t, "every partition has its turn", func() bool { return stuck.calls.Load() >= int64((i+1)*partitions) })
	}
	return stuck
}

// checkReadAhead also checks that the stuck readers hold up no other, and returns them.
func checkReadAhead(t *testing.T, b backlog, groups int) *stuckGroups {
	server := startServer(t)
	conn := dial(t, server.ClientURL())
	e := newEngine(t, conn)
	s := b.open(t, e, "s")
	b.fill(t, s)
	t.Cleanup(func() { assert.Zero(t, server.NumSlowConsumers()) })

	observer := dial(t, server.ClientURL())
	created := must(observer.SubscribeSync("$JS.API.CONSUMER.CREATE.>"))(t)
	require.NoError(t, observer.FlushTimeout(patience))

	stuck := stickGroups(t, s, groups, b.partitions)
	const perReader = 8 << 10 // of answers about its cursor and its consumer
	readers, ahead := groups*b.partitions, bytesReceived(t, conn)
	// A reader that waits too long for an answer drops what its consumer had fetched, and starts another.
	consumers, _, err := created.Pending()
	require.NoError(t, err)
	ahead -= readers*(b.size+perReader) + max(0, consumers-readers)*min(b.events*b.size, 2<<20)
	t.Logf("%d readers, with %d consumers, have read %.1f MiB ahead", readers, consumers, float64(ahead)/(1<<20))
	assert.Less(t, ahead, readAhead)

	for _, late := range []backlog{{1, 2, 900 << 10}, {1, 2000, 10}} {
		s := late.open(t, e, fmt.Sprint("late", late.size))
		late.fill(t, s)
		assert.Len(t, readAll(t, s), late.events)
	}
	return stuck
}

// bytesReceived waits for what is on its way to conn.
func bytesReceived(t *testing.T, conn *nats.Conn) int {
	var bytes uint64
	eventually(t, "the server has sent what it was asked for", func() bool {
		before := bytes
		require.NoError(t, conn.FlushTimeout(patience))
		bytes = conn.Stats().InBytes
		return bytes-before < 64<<10
	})
	return int(bytes)
}

func TestCatchingUpOnLargeEventsStaysWithinTheBudget(t *testing.T) {
	t.Parallel()
	b := backlog{partitions: 32, events: 4, size: 500 << 10}
	stuck := checkReadAhead(t, b, 1)
	close(stuck.resume)
	eventually(t, "all is handled", func() bool { return stuck.calls.Load() == int64(b.partitions*b.events) })
}

func TestSoakManyGroupsShareOneBudget(t *testing.T) {
	t.Parallel()
	b, groups := backlog{partitions: 12, events: 16, size: 64 << 10}, 4
	if _, long := soakEnd(t); long {
		b, groups = backlog{partitions: 64, events: 16, size: 16 << 10}, 100
	}
	checkReadAhead(t, b, groups)
}

func TestIdleReadersAllWakeAndHoldUpNoOther(t *testing.T) {
	t.Parallel()
	b := backlog{partitions: 48, events: 1, size: 100 << 10}
	e := newEngine(t, dial(t, startServer(t).ClientURL()))
	s := b.open(t, e, "s")
	backlog{b.partitions, 1, 1}.fill(t, s)
	const groups = 3
	idle := stickGroups(t, s, groups, b.partitions)
	close(idle.resume)

	busy := backlog{partitions: 1, events: 4, size: 900 << 10}
	other := busy.open(t, e, "busy")
	busy.fill(t, other)
	assert.Len(t, readAll(t, other), busy.events)

	b.fill(t, s)
	eventually(t, "every reader wakes", func() bool { return idle.calls.Load() == int64(2*groups*b.partitions) })
}
