package contract_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

func liveHeap() int64 {
	// The second collection empties what the first left in pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// rounds is how often a leak is repeated, and slack what the heap may grow by meanwhile:
// a leak of 16 bytes a round shows.
const (
	rounds = 10_000
	slack  = 12 * rounds
)

// bounded checks that repeating round does not grow the heap.
func (f *fixture) bounded(round func(i int)) {
	f.t.Helper()
	const warmUp = 200
	for i := range warmUp {
		round(i)
	}
	before := liveHeap()
	for i := range rounds {
		round(warmUp + i)
	}
	f.Less(liveHeap()-before, int64(slack))
	runtime.KeepAlive(round)
}

// churn subscribes to s and leaves again. It skips the fixture's helpers, which are slow.
func churn[T any](f *fixture, s Source[T], opts ...SubscribeOption) {
	sub, err := s.Subscribe(ignore, opts...)
	if err != nil {
		f.t.Fatal(err)
	}
	sub.Unsubscribe()
}

func TestSubscriptionsThatComeAndGoLeaveNoMemory(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.subscribe(ignore)
		f.bounded(func(int) { churn(f, f.topic, mode...) })
	})
}

func TestIndexKeysThatComeAndGoLeaveNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		index := NewIndex(f.topic, itself)
		ranges := NewRangeIndex(f.topic, func(v int) (int, int) { return v, v })
		record(f, index.Equal(-1))
		record(f, ranges.AtMost(-1, 0))
		f.bounded(func(i int) {
			churn(f, index.Equal(i))
			churn(f, ranges.AtLeast(i, i))
			churn(f, ranges.AtMost(-1, i))
		})
	})
}

func TestIndexesThatComeAndGoLeaveNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.bounded(func(i int) { churn(f, NewIndex(f.topic, itself).Equal(i)) })
	})
}

func TestPatternsThatComeAndGoLeaveNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.bounded(func(i int) {
			churn(f, Match[any](f.bus, ">"))
			churn(f, Match[any](f.bus, strconv.Itoa(i)+".*"))
		})
	})
}

func TestSubscriptionsThatEndByThemselvesLeaveNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged(OnFailure(func(context.Context, *Failure) {}))
		f.bounded(func(i int) {
			_, once := f.topic.Subscribe(fail, Once())
			sub, slow := f.topic.Subscribe(ignore, Buffered(1), OnFull(Disconnect))
			if err := errors.Join(once, slow, errOf(f.topic.Publish(f.ctx, i)), errOf(f.topic.Publish(f.ctx, i)),
				errOf(f.bus.Drain(f.ctx, sub.ID(), 1))); err != nil {
				f.t.Fatal(err)
			}
		})
	})
}

func TestAbandonedWaitsLeaveNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.stage("stuck", Async)
		f.fullQueue()
		ctx := cancelled()
		f.bounded(func(i int) {
			if errOf(f.topic.Publish(ctx, i)) == nil || f.bus.Flush(ctx) == nil {
				f.t.Fatal("a wait that cannot end well succeeded")
			}
		})
	})
}

func TestAStuckHandlersOverflowHoldsNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged()
		f.subscribe(f.gate().hold, Async(8))
		f.subscribe(f.gate().hold, Async(8), OnFull(DropOldest))
		f.bounded(func(i int) { f.publish(i) })
	})
}

func TestAnEndlessChainOfEventsHoldsBoundedMemory(t *testing.T) {
	wraps := map[string]func(context.Context) context.Context{
		"bare":        itself[context.Context],
		"with values": func(ctx context.Context) context.Context { return context.WithValue(ctx, key("hop"), 1) },
	}
	for name, queued := range queuedModes {
		t.Run(name, func(t *testing.T) {
			scenarios(t, wraps, func(f *fixture, wrap func(context.Context) context.Context) {
				relay := topicOf[int](f, "relay")
				subscribeTo(f, relay, func(ctx context.Context, v int) error { return f.countDown(wrap(ctx), v) })
				var heap tape[int64]
				sub := f.subscribe(func(ctx context.Context, v int) error {
					if v == rounds || v == 1 {
						heap.add(liveHeap())
					}
					return errOf(relay.Publish(wrap(ctx), v))
				}, queued(1))
				f.NoError(errOf(f.topic.Publish(wrap(f.ctx), rounds+200)))
				f.deliver(sub)
				sizes := heap.take()
				require.Len(f.t, sizes, 2)
				f.Less(sizes[1]-sizes[0], int64(slack))
			})
		})
	}
}

func TestAnEndlessChainAcrossTwoBusesHoldsBoundedMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := newFixture(f.t)
		here := f.subscribe(forward(other.topic), Buffered(1))
		there := other.subscribe(forward(f.topic), Buffered(1))
		f.publish(1)
		f.bounded(func(int) {
			f.drain(here, 1)
			other.drain(there, 1)
		})
	})
}

func TestAnEndlessChainOfKeptContextsHoldsBoundedMemory(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		kept := context.WithValue(f.ctx, key("user"), "ann")
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			kept = ctx
			return nil
		}, mode...)
		f.bounded(func(i int) {
			f.NoError(errOf(f.topic.Publish(kept, i)))
			f.deliver(sub)
		})
	})
}

func TestAQueueGrowsOnDemand(t *testing.T) {
	scenario(t, func(f *fixture) {
		before := liveHeap()
		f.subscribe(ignore, Buffered(1<<30))
		f.subscribe(ignore, Async(math.MaxInt))
		f.Equal(tally{queued: 2}, tallyOf(f.publish(1, 2, 3)))
		f.Less(liveHeap()-before, int64(slack))
	})
}

// A parcel is large enough to have an allocation to itself.
type parcel [64]byte

// A post publishes parcels, each with another in its context, and watches them weakly.
type post struct {
	*fixture
	parcels *Topic[*parcel]
	sent    []weak.Pointer[parcel]
}

func (p *post) send(n int) {
	for range n {
		payload, value := new(parcel), new(parcel)
		p.sent = append(p.sent, weak.Make(payload), weak.Make(value))
		p.NoError(errOf(p.parcels.Publish(context.WithValue(p.ctx, key("parcel"), value), payload)))
	}
}

// retains checks that all but the last n events have been let go.
func (p *post) retains(n int) {
	p.t.Helper()
	synctest.Wait()
	runtime.GC()
	for i, pointer := range p.sent[:len(p.sent)-2*n] {
		p.Nil(pointer.Value(), "event %d is still held", i/2)
	}
}

func TestSettledEventsAreNotRetained(t *testing.T) {
	scenarios(t, map[string]func(*post){
		"handled": func(p *post) {
			index := NewIndex(p.parcels, func(*parcel) int { return 0 })
			for _, mode := range everyMode {
				plain, matched := subscribeTo(p.fixture, index.Equal(0), ignore, mode...),
					subscribeTo(p.fixture, Match[any](p.bus, ">"), ignore, mode...)
				p.send(20)
				p.deliver(plain)
				p.deliver(matched)
				p.retains(0)
				plain.Unsubscribe()
				matched.Unsubscribe()
			}
		},
		"failed": func(p *post) {
			var calls int
			sub := subscribeTo(p.fixture, p.parcels, func(context.Context, *parcel) error {
				if calls++; even(calls) {
					return errBoom
				}
				return nil
			}, Buffered(64))
			p.send(20)
			p.deliver(sub)
			p.retains(0)
		},
		"partly drained": func(p *post) {
			sub := subscribeTo(p.fixture, p.parcels, ignore, Buffered(64))
			p.send(20)
			p.drain(sub, 15)
			p.retains(5)
		},
		"moved by growth during a drain": func(p *post) {
			grow := sync.OnceFunc(func() { p.send(40) })
			sub := subscribeTo(p.fixture, p.parcels, func(context.Context, *parcel) error { grow(); return nil }, Buffered(64))
			p.send(5)
			p.deliver(sub)
			p.retains(0)
		},
		"evicted": func(p *post) {
			subscribeTo(p.fixture, p.parcels, ignore, Buffered(3), OnFull(DropOldest))
			p.send(20)
			p.retains(3)
		},
		"expired": func(p *post) {
			subscribeTo(p.fixture, p.parcels, ignore, Buffered(5), MaxAge(time.Second))
			p.send(5)
			time.Sleep(time.Minute)
			p.send(5)
			p.retains(5)
		},
		"discarded": func(p *post) {
			sub := subscribeTo(p.fixture, p.parcels, ignore, Buffered(64))
			p.send(20)
			sub.Unsubscribe()
			p.retains(0)
			runtime.KeepAlive(sub)
		},
	}, func(f *fixture, story func(*post)) {
		f.logged()
		story(&post{fixture: f, parcels: topicOf[*parcel](f, "parcels")})
	})
}

func TestDrainingWithEachKeptContextHoldsBoundedMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		kept := f.t.Context()
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			kept = ctx
			return nil
		}, Buffered(1))
		f.bounded(func(i int) {
			f.publish(i)
			f.NoError(errOf(f.bus.Drain(kept, sub.ID(), 1)))
		})
	})
}

func TestAnEndedSubscriptionDoesNotHoldItsHandler(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		captured := new(parcel)
		watched := weak.Make(captured)
		sub := f.subscribeAndPublish(func(context.Context, int) error { captured[0]++; return nil }, mode)
		f.deliver(sub)
		sub.Unsubscribe()
		runtime.GC()
		f.Nil(watched.Value())
		runtime.KeepAlive(sub)
	})
}

func TestTheBusLetsGoOfEndedSubscriptions(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		s := source(f)
		var watched []weak.Pointer[parcel]
		for range 100 {
			captured := new(parcel)
			watched = append(watched, weak.Make(captured))
			sub := subscribeTo(f, s, func(context.Context, int) error { captured[0]++; return nil })
			f.publish(1)
			sub.Unsubscribe()
		}
		runtime.GC()
		f.Empty(slices.DeleteFunc(watched, func(p weak.Pointer[parcel]) bool { return p.Value() == nil }))
	})
}
