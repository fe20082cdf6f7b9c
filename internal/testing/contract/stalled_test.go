package contract_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/eventbus/eventbus"
)

// elapse lets time go by, and waits for all that follows.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestAWaitOfFiveSecondsIsLoggedOnce(t *testing.T) {
	scenarios(t, map[string]Option{"without OnFailure": nil, "with it": OnFailure(func(context.Context, *Failure) {})},
		func(f *fixture, option Option) {
			lines := f.logged(option)
			f.blockOn(toA, ignore, Buffered(8))
			f.blockOn(toB, ignore, Buffered(1))
			f.publish(toB)
			waiter := f.startPublish(f.ctx, toA|toB)
			elapse(5*time.Second - 1)
			f.Empty(lines.take())
			elapse(1)
			f.oneLine(lines, "WARN", "waiting for room", "topic=numbers", "subscription=queue2")
			elapse(time.Hour)
			f.Empty(lines.take())
			f.waiting(waiter)
		})
}

func TestEachWaitIsTimedFromItsOwnStart(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		sub := f.fullQueue()
		f.startPublish(f.ctx, 2)
		elapse(3 * time.Second)
		f.startPublish(f.ctx, 3)
		elapse(time.Second)
		f.drain(sub, 1)
		elapse(4*time.Second - 1)
		f.Empty(lines.take())
		elapse(1)
		f.oneLine(lines, "waited=5s")

		f.startPublish(f.ctx, 4) // behind one that has been logged
		elapse(5 * time.Second)
		f.oneLine(lines, "waited=5s", "waiting=2")
	})
}

func TestShortWaitsAreNeverLogged(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		f.blockOn(toA, taking(time.Second), Async(1))
		f.saturate(toA, toA, toA, toA)
		elapse(time.Minute)
		f.Empty(lines.take())
	})
}

func TestTheLogBlamesTheStuckQueueAndNotTheBusyOne(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		f.blockOn(toA, taking(70*time.Millisecond), Async(1))
		f.blockOn(toB, ignore, Buffered(1))
		f.publish(toB)
		f.saturate(toA)
		f.startPublish(f.ctx, toA|toB)
		elapse(5 * time.Second)
		f.oneLine(lines, "subscription=queue2")
	})
}

func TestLongWaitsAreLoggedAtABoundedRateForEachQueue(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		f.blockOn(toA, ignore, Buffered(1))
		f.blockOn(toB, ignore, Buffered(1))
		f.publish(toA | toB)
		for range 300 {
			f.startPublish(f.ctx, toA)
			f.startPublish(f.ctx, toB)
			elapse(10 * time.Millisecond)
		}
		elapse(time.Minute)
		log := strings.Join(lines.take(), "")
		f.Equal(3, strings.Count(log, "queue1"))
		f.Equal(3, strings.Count(log, "queue2"))
	})
}

func TestAHandlerThatWaitsForItselfWithAFreshContextShowsInTheLog(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		g := f.gate()
		f.blockOn(toA, g.then(func(_ context.Context, v int) error {
			return errOf(f.topic.Publish(context.Background(), v))
		}), Async(1))
		f.saturate(toA)
		g.open()
		elapse(5 * time.Second)
		f.oneLine(lines, "subscription=queue1", "waiting=2")
	})
}

// A timer that repeated would keep testing/synctest from reporting a deadlock.
func TestAPublisherThatWaitsForEverKeepsNoTimerRunning(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged()
		f.holdRoom(f.blockOn(toA, ignore, Buffered(1)))
		// With a timer that repeats every minute or sooner, centuries take billions of steps.
		elapse(200 * 365 * 24 * time.Hour)
		f.Equal(1, f.subscriptions()[1].Waiting)
	})
}

func TestWaitingCountsThePublishersThatAQueueKeepsOut(t *testing.T) {
	scenario(t, func(f *fixture) {
		a, b := f.blockOn(toA, ignore, Buffered(1)), f.blockOn(toB, ignore, Buffered(1))
		f.blockOn(toC, ignore, Buffered(8))
		f.subscribe(ignore)
		waiting := func() (counts []int) {
			synctest.Wait()
			for _, stats := range f.subscriptions() {
				counts = append(counts, stats.Waiting)
			}
			return counts
		}
		f.publish(toA | toB)
		f.Equal([]int{0, 0, 0, 0}, waiting())

		ctx, cancel := context.WithCancel(f.ctx)
		f.startPublish(f.ctx, toA)
		f.startPublish(ctx, toA)
		f.startPublish(f.ctx, toA|toB|toC)
		f.Equal([]int{3, 1, 0, 0}, waiting())
		cancel()
		f.Equal([]int{2, 1, 0, 0}, waiting())
		f.drain(a, 1)
		f.Equal([]int{1, 1, 0, 0}, waiting())
		b.Unsubscribe()
		f.Zero(b.Stats().Waiting)
		f.Equal(1, a.Stats().Waiting)
		f.NoError(f.bus.Close())
		f.Zero(a.Stats().Waiting)
	})
}

func TestTheLogTellsOfAShutdownsLossesHoweverRecentItsLastLine(t *testing.T) {
	scenario(t, func(f *fixture) {
		var log strings.Builder
		f.rebuild(WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		f.occupy(f.subscribe(f.gate().hold, Async(3)), 0)
		f.publish(upTo(5)...)
		f.Error(f.bus.Shutdown(cancelled()))
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		f.Len(lines, 2)
		f.Contains(lines[len(lines)-1], "total.dropped=5")
	})
}
