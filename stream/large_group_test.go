package stream_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// A rosterMeter is a store that counts what is done to its groups' rosters.
type rosterMeter struct {
	driver.Driver
	limit                         int // on a roster's size, unless 0
	read, written, swaps, watches atomic.Int64
}

func (m *rosterMeter) Create(ctx context.Context, name string, s driver.Settings) (driver.Stream, error) {
	created, err := m.Driver.Create(ctx, name, s)
	return rosterMeterStream{created, m}, err
}

func (m *rosterMeter) Open(ctx context.Context, name string) (driver.Stream, error) {
	opened, err := m.Driver.Open(ctx, name)
	return rosterMeterStream{opened, m}, err
}

type rosterMeterStream struct {
	driver.Stream
	meter *rosterMeter
}

func (s rosterMeterStream) Table() driver.Table { return rosterMeterTable{s.Stream.Table(), s.meter} }

type rosterMeterTable struct {
	driver.Table
	meter *rosterMeter
}

func isRoster(key string) bool { return strings.HasPrefix(key, "group.") }

func (t rosterMeterTable) Get(ctx context.Context, key string) (driver.Item, error) {
	item, err := t.Table.Get(ctx, key)
	if isRoster(key) {
		t.meter.read.Add(int64(len(item.Data)))
	}
	return item, err
}

func (t rosterMeterTable) Swap(ctx context.Context, key string, item driver.Item) (uint64, error) {
	if isRoster(key) {
		if t.meter.limit > 0 && len(item.Data) > t.meter.limit {
			return 0, stream.ErrTooLarge
		}
		t.meter.swaps.Add(1)
		t.meter.written.Add(int64(len(item.Data)))
	}
	return t.Table.Swap(ctx, key, item)
}

func (t rosterMeterTable) Wait(ctx context.Context, key string, revision uint64) error {
	if isRoster(key) {
		t.meter.watches.Add(1)
		defer t.meter.watches.Add(-1)
	}
	return t.Table.Wait(ctx, key, revision)
}

// ownHandles returns n handles to the test's group, each with its own handle to the stream.
func ownHandles(t testing.TB, e *stream.Engine, n int) (groups []*stream.Group[int]) {
	for range n {
		groups = append(groups, group(t, open(t, e, config{}), groupConfig{}))
	}
	return groups
}

func joinTogether(t testing.TB, groups []*stream.Group[int]) []*stream.Member[int] {
	members := make([]*stream.Member[int], len(groups))
	var joining sync.WaitGroup
	for i, g := range groups {
		joining.Go(func() {
			var err error
			members[i], err = g.Join(t.Context())
			assert.NoError(t, err)
		})
	}
	joining.Wait()
	return members
}

func leaveTogether(t testing.TB, members []*stream.Member[int]) {
	var leaving sync.WaitGroup
	for _, m := range members {
		leaving.Go(func() { assert.NoError(t, m.Leave(t.Context())) })
	}
	leaving.Wait()
}

func TestMembersThatComeAndGoTogetherCostInProportion(t *testing.T) {
	cost := func(n int) (read, written int64) {
		synctest.Test(t, func(t *testing.T) {
			meter := &rosterMeter{Driver: new(memory.Driver)}
			p := newProcess(t, meter, 1, config{Partitions: 8}, groupConfig{})
			groups := ownHandles(t, p.engine, n)
			p.link.Set(faulty.Faults{Delay: 2 * time.Millisecond})
			meter.read.Store(0)
			meter.written.Store(0)

			members := joinTogether(t, groups)
			time.Sleep(time.Second)
			stats, owners := groupStats(t, p.stream), map[string]bool{}
			for _, position := range stats.Positions {
				owners[position.Owner] = true
			}
			assert.Len(t, stats.Members, n)
			assert.Len(t, owners, 8)
			assert.NotContains(t, owners, "")

			leaveTogether(t, members)
			assert.Empty(t, groupStats(t, p.stream).Members)
			read, written = meter.read.Load(), meter.written.Load()
		})
		t.Logf("%d members: %d bytes read, %d written", n, read, written)
		return read, written
	}
	fewRead, fewWritten := cost(20)
	manyRead, manyWritten := cost(200)
	assert.LessOrEqual(t, manyRead, 15*fewRead, "bytes read")
	assert.LessOrEqual(t, manyWritten, 15*fewWritten, "bytes written")
}

func TestMembersInOneEngineShareOneWatchAndOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		near, far := &rosterMeter{Driver: store}, &rosterMeter{Driver: store}
		p := newProcess(t, near, 1, config{Partitions: 8}, groupConfig{})
		other := newProcess(t, far, 2, config{}, groupConfig{})
		members := joinTogether(t, ownHandles(t, p.engine, 50))
		time.Sleep(time.Second)
		assert.EqualValues(t, 1, near.watches.Load())

		near.read.Store(0)
		far.written.Store(0)
		join(t, other.group)
		synctest.Wait()
		assert.Equal(t, far.written.Load(), near.read.Load(), "another engine's change is read once")

		leaveTogether(t, members)
		assert.Zero(t, near.watches.Load())
	})
}

func TestTheMembersOfADeadProcessAreEvictedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meter := &rosterMeter{Driver: new(memory.Driver)}
		dying := newProcess(t, meter, 1, config{Partitions: 8}, groupConfig{})
		survivor := newProcess(t, meter, 2, config{}, groupConfig{})
		joinTogether(t, ownHandles(t, dying.engine, 50))
		consume(t, survivor.group, succeed)
		time.Sleep(time.Second)

		require.NoError(t, dying.link.Close())
		meter.swaps.Store(0)
		time.Sleep(time.Minute)
		assert.Len(t, groupStats(t, survivor.stream).Members, 1)
		assert.EqualValues(t, 1, meter.swaps.Load())
	})
}

func TestAJoinThatDoesNotFitTheRosterFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProcess(t, &rosterMeter{Driver: new(memory.Driver), limit: 3000}, 1, config{}, groupConfig{})
		var joined atomic.Int32
		var joining sync.WaitGroup
		for range 60 {
			joining.Go(func() {
				if _, err := p.group.Join(t.Context()); err != nil {
					assert.ErrorIs(t, err, stream.ErrTooLarge)
				} else {
					joined.Add(1)
				}
			})
		}
		joining.Wait()
		time.Sleep(time.Second)
		assert.InDelta(t, 33, joined.Load(), 4, "as many as fit")
		assert.Len(t, groupStats(t, p.stream).Members, int(joined.Load()))
	})
}

// BenchmarkJoin has members join on 8 partitions, a handle each, and then all leave.
func BenchmarkJoin(b *testing.B) {
	for _, together := range []bool{true, false} {
		for _, n := range []int{20, 200} {
			b.Run(fmt.Sprintf("together=%t/members=%d", together, n), func(b *testing.B) {
				meter := &rosterMeter{Driver: new(memory.Driver)}
				e := closeLater(b, stream.NewEngine(meter, quiet))
				open(b, e, config{Partitions: 8})
				groups := ownHandles(b, e, n)
				for b.Loop() {
					var members []*stream.Member[int]
					if together {
						members = joinTogether(b, groups)
					}
					for _, g := range groups[len(members):] {
						members = append(members, join(b, g))
					}
					leaveTogether(b, members)
				}
				b.ReportMetric(float64(meter.written.Load())/float64(b.N), "roster-B/op")
			})
		}
	}
}
