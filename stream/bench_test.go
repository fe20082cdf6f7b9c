package stream_test

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

const benchPartitions = 8

type trip struct {
	Driver string
	Cents  int64
}

var drivers = func() (names [256]string) {
	for i := range names {
		names[i] = fmt.Sprint("driver-", i)
	}
	return names
}()

func tripNumber(i int) trip { return trip{drivers[i%len(drivers)], 1} }

// takings are what the handlers add to, each on a cache line of its own.
type takings [benchPartitions]struct {
	cents int64
	_     [56]byte
}

func (t *takings) total() (cents int64) {
	for p := range t {
		cents += t[p].cents
	}
	return cents
}

// BenchmarkEndToEnd times one writer's events until the last is handled, and
// for the stream committed.
func BenchmarkEndToEnd(b *testing.B) {
	b.Run("channels", func(b *testing.B) {
		var taken takings
		var queues [benchPartitions]chan trip
		var workers sync.WaitGroup
		for p := range queues {
			queues[p] = make(chan trip, 1024)
			workers.Go(func() {
				for t := range queues[p] {
					taken[p].cents += t.Cents
				}
			})
		}
		seed := maphash.MakeSeed()
		b.ReportAllocs()
		b.ResetTimer()
		for i := range b.N {
			t := tripNumber(i)
			queues[maphash.String(seed, t.Driver)%benchPartitions] <- t
		}
		for _, q := range queues {
			close(q)
		}
		workers.Wait()
		reportRate(b)
		require.EqualValues(b, b.N, taken.total())
	})

	b.Run("stream", func(b *testing.B) {
		ctx := b.Context()
		s, g := openTrips(b, stream.Block)
		var taken takings
		stop := consume(b, g, func(_ context.Context, r stream.Record[trip]) error {
			taken[r.Partition].cents += r.Value.Cents
			return nil
		})
		run := func(events int) {
			for i := range events {
				if _, err := s.Append(ctx, tripNumber(i)); err != nil {
					b.Fatal(err)
				}
			}
			for groupStats(b, s).Lag > 0 {
				time.Sleep(100 * time.Microsecond)
			}
		}
		// Time the steady state, in which the logs are full and being trimmed.
		fill := benchPartitions * s.Settings().MaxEvents
		run(fill)
		b.ReportAllocs()
		b.ResetTimer()
		run(b.N)
		reportRate(b)
		stop()
		require.EqualValues(b, fill+b.N, taken.total())
	})
}

func reportRate(b *testing.B) {
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "events/s")
}

func openTrips(t testing.TB, onFull stream.Overflow) (*stream.Stream[trip], *stream.Group[trip]) {
	s := open(t, newMemory(t), stream.Config[trip]{Partitions: benchPartitions, OnFull: onFull, Key: func(t trip) string { return t.Driver }})
	return s, group(t, s, stream.GroupConfig[trip]{})
}

// BenchmarkParallelAppend shows what writers gain from partitions of their own.
func BenchmarkParallelAppend(b *testing.B) {
	for _, partitions := range []int{1, benchPartitions} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			s, _ := openTrips(b, stream.DropOldest)
			var writers atomic.Int64
			b.RunParallel(func(pb *testing.PB) {
				ctx, own := b.Context(), s.WithRouter(to(int(writers.Add(1))%partitions))
				for pb.Next() {
					if _, err := own.Append(ctx, trip{}); err != nil {
						b.Error(err)
					}
				}
			})
			reportRate(b)
		})
	}
}

// BenchmarkLargeGroup times 50 members joining one after another until they
// share 1,024 partitions, and then stopping all at once.
func BenchmarkLargeGroup(b *testing.B) {
	const members, partitions = 50, 1024
	s := open(b, newMemory(b), config{Partitions: partitions})
	g := group(b, s, groupConfig{})
	var joining, stopping time.Duration
	for b.Loop() {
		began := time.Now()
		var joined []*stream.Member[int]
		for range members {
			joined = append(joined, join(b, g))
		}
		for even := false; !even; time.Sleep(10 * time.Millisecond) {
			shares := map[string]int{}
			for _, p := range groupStats(b, s).Positions {
				shares[p.Owner]++
			}
			even = shares[""] == 0 && !slices.ContainsFunc(joined, func(m *stream.Member[int]) bool {
				return shares[m.ID()] < partitions/members
			})
		}
		joining += time.Since(began)

		began = time.Now()
		var leaving sync.WaitGroup
		for _, m := range joined {
			leaving.Go(func() { assert.NoError(b, m.Leave(b.Context())) })
		}
		leaving.Wait()
		stopping += time.Since(began)
	}
	b.ReportMetric(joining.Seconds()/float64(b.N), "join-s")
	b.ReportMetric(stopping.Seconds()/float64(b.N), "stop-s")
}

// BenchmarkHandOver times a join and then a leave, each until every partition
// has handled an event under its new owner. No partition pauses for longer.
func BenchmarkHandOver(b *testing.B) {
	s, g := openTrips(b, stream.Block)
	handledBy := make(chan int, benchPartitions)
	member := func(id int) (stop func()) {
		return consume(b, g, func(context.Context, stream.Record[trip]) error {
			handledBy <- id
			return nil
		})
	}
	var worst time.Duration
	awaitShare := func(began time.Time, want int) {
		for share := -1; share != want; {
			share = 0
			for p := range benchPartitions {
				_, err := s.WithRouter(to(p)).Append(b.Context(), trip{})
				require.NoError(b, err)
				share += <-handledBy
			}
		}
		worst = max(worst, time.Since(began))
	}

	member(0)
	for b.Loop() {
		began := time.Now()
		leave := member(1)
		awaitShare(began, benchPartitions/2)
		began = time.Now()
		leave()
		awaitShare(began, 0)
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
