package contract_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

func TestABufferedHandlerWaitsForDrain(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, _ := record(f, f.topic, Buffered(4))
		f.publish(1)
		f.NoError(f.bus.Shutdown(f.ctx))
		time.Sleep(time.Hour)
		f.Empty(got.take())
	})
}

func TestDrainStopsAtTheBudgetOrAnEmptyQueue(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(8))
		f.Equal(drained{}, drainedOf(f.drain(sub, 1)))
		f.publish(upTo(5)...)
		f.Equal(drained{succeeded: 2, remaining: 3}, drainedOf(f.drain(sub, 2)))
		f.Equal([]int{1, 2}, got.take())
		f.Equal(drained{succeeded: 3}, drainedOf(f.drain(sub, math.MaxInt)))
		f.Equal([]int{3, 4, 5}, got.take())
	})
}

func TestDrainTakesFollowUpsWithinItsBudget(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(f.countDown, Buffered(1))
		f.publish(100)
		f.Equal(drained{succeeded: 7, remaining: 1}, drainedOf(f.drain(sub, 7)))
	})
}

func TestDrainStopsAtADoneContextAndLeavesTheRest(t *testing.T) {
	scenario(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		sub := f.subscribe(func(_ context.Context, v int) error {
			if v != 2 {
				return nil
			}
			cancel()
			return errBoom
		}, Buffered(8))
		f.publish(upTo(5)...)

		report, err := f.bus.Drain(ctx, sub.ID(), everything)
		f.ErrorIs(err, context.Canceled)
		f.Equal(drained{succeeded: 1, failed: 1, remaining: 3}, drainedOf(report))
		f.ErrorIs(report.Err(), errBoom)

		report, err = f.bus.Drain(ctx, sub.ID(), everything)
		f.ErrorIs(err, context.Canceled)
		f.Equal(drained{remaining: 3}, drainedOf(report))
		f.Equal(drained{succeeded: 3}, drainedOf(f.drain(sub, everything)))
	})
}

func TestASecondDrainerIsRefused(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.hold, Buffered(4), Named("audit"))
		other := f.subscribe(ignore, Buffered(4))
		f.publish(1, 2)
		first := f.startDrain(sub)

		for range 2 {
			_, err := f.bus.Drain(f.ctx, sub.ID(), 1)
			f.ErrorIs(err, ErrAlreadyDraining)
			f.ErrorContains(err, "audit")
		}
		f.Equal(2, f.drain(other, 2).Succeeded)

		g.open()
		f.returned(first, nil)
		f.publish(3)
		f.Equal(1, f.drain(sub, 1).Succeeded)
	})
}

func TestAHandlerCannotDrainItsOwnQueue(t *testing.T) {
	scenario(t, func(f *fixture) {
		var sub *Subscription
		sub = f.subscribe(func(ctx context.Context, _ int) error { return errOf(f.bus.Drain(ctx, sub.ID(), 1)) }, Buffered(4))
		f.publish(1, 2)
		f.deliver(sub)
		f.lost(ErrAlreadyDraining, 1, 2)
	})
}

func TestReadyHoldsOneTokenFromAdmission(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(ignore, Buffered(8))
		ready := sub.Ready()
		f.publish(1, 2, 3)
		f.True(signalled(ready))
		f.False(signalled(ready))
		f.publish(4)
		f.True(signalled(ready), "every admission sets the token, not only the first")
	})
}

func TestReadyIsSetForEventsOlderThanTheFirstLook(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(ignore, Buffered(8))
		f.publish(1)
		f.True(signalled(sub.Ready()))
	})
}

func TestReadyIsSetWhenDrainLeavesEventsBehind(t *testing.T) {
	drains := map[string]func(*fixture, *Subscription){
		"budget":  func(f *fixture, sub *Subscription) { f.drain(sub, 1) },
		"context": func(f *fixture, sub *Subscription) { f.Error(errOf(f.bus.Drain(cancelled(), sub.ID(), 9))) },
		"Goexit":  func(f *fixture, sub *Subscription) { f.startDrain(sub) },
	}
	scenarios(t, drains, func(f *fixture, drain func(*fixture, *Subscription)) {
		sub := f.subscribe(exitOnOne, Buffered(8))
		f.publish(0, 1, 2)
		f.True(signalled(sub.Ready()))
		drain(f, sub)
		f.True(signalled(sub.Ready()))
	})
}

// pump drains sub whenever it is ready, until it ends.
func pump(bus *Bus, sub *Subscription, budget int) error {
	for {
		select {
		case <-sub.Ready():
			if _, err := bus.Drain(context.Background(), sub.ID(), budget); err != nil && !errors.Is(err, ErrAlreadyDraining) {
				return err
			}
		case <-sub.Done():
			return sub.Err()
		}
	}
}

func TestALoopOverReadyAndDoneSeesEverythingAndEnds(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(100))
		loop := f.start(func() error { return pump(f.bus, sub, 3) })
		f.publish(upTo(100)...)
		f.waiting(loop)
		f.NoError(f.bus.Close())
		f.returned(loop, ErrClosed)
		f.Equal(upTo(100), got.take())
	})
}
