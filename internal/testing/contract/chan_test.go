package contract_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// channelOf subscribes a channel to s, until stop is called or the test ends.
func channelOf[T any](f *fixture, s Source[T], capacity int, opts ...SubscribeOption) (_ <-chan T, _ *Subscription, stop func()) {
	f.t.Helper()
	ctx, cancel := context.WithCancel(f.ctx)
	f.t.Cleanup(cancel)
	c, sub, err := Chan(ctx, s, capacity, opts...)
	require.NoError(f.t, err)
	return c, sub, cancel
}

// receiveReady receives until c would block or is closed.
func receiveReady[T any](c <-chan T) (got []T, closed bool) {
	for {
		synctest.Wait()
		select {
		case v, ok := <-c:
			if !ok {
				return got, true
			}
			got = append(got, v)
		default:
			return got, false
		}
	}
}

func (f *fixture) yields(c <-chan int, wantClosed bool, want ...int) {
	f.t.Helper()
	got, closed := receiveReady(c)
	f.Equal(want, got)
	f.Equal(wantClosed, closed, "whether the channel is closed")
}

const stillOpen, thenClosed = false, true

func TestAChannelsEventSucceedsWhenItIsReceived(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		c, sub, _ := channelOf(f, f.topic, 4, opts...)
		f.publish(1, 2, 3)
		f.counted(sub, Counts{})
		f.Equal(2, sub.Stats().Depth)
		f.Equal(ModeBuffered, sub.Stats().Mode)
		f.Equal(1, <-c)
		f.counted(sub, Counts{Succeeded: 1})
		f.yields(c, stillOpen, 2, 3)
		f.counted(sub, Counts{Succeeded: 3})
	})
}

func TestAChannelIsNamedForItsCaller(t *testing.T) {
	scenario(t, func(f *fixture) {
		_, sub, _ := channelOf(f, f.topic, 1)
		f.Contains(sub.Stats().Name, "channelOf")
		_, sub, _ = channelOf(f, f.topic, 1, Named("screen"))
		f.Equal("screen", sub.Stats().Name)
	})
}

func TestTheOfferedEventIsNeverReplacedExpiredOrDropped(t *testing.T) {
	scenario(t, func(f *fixture) {
		c, sub, _ := channelOf(f, f.topic, 2, Key(tens), Coalesce(), MaxAge(time.Second), OnFull(DropOldest))
		f.publish(11)
		synctest.Wait()
		f.publish(12, 13, 21, 31)
		time.Sleep(time.Minute)
		f.publish(32)
		f.yields(c, stillOpen, 11, 32)
		f.counted(sub, Counts{Succeeded: 2, Superseded: 2, Dropped: 1, Expired: 1})
	})
}

func TestAReaderThatLeavesDiscardsTheOfferedEventToo(t *testing.T) {
	scenarios(t, map[string]bool{"cancel": true, "unsubscribe": false}, func(f *fixture, byContext bool) {
		for _, opts := range bothBuffers {
			c, sub, stop := channelOf(f, f.topic, 8, opts...)
			f.publish(1, 2, 3, 4)
			f.Equal(1, <-c)
			if synctest.Wait(); !byContext {
				stop = sub.Unsubscribe
			}
			stop()
			f.ended(sub, nil)
			f.yields(c, thenClosed)
			f.counted(sub, Counts{Succeeded: 1, Discarded: 3})
			f.Empty(f.failures.take())
		}
	})
}

func TestAChannelWhoseContextHasEndedGetsNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		state := NewState(f.topic)
		f.publish(1)
		c, sub, err := Chan(cancelled(), state, 1, Coalesce())
		require.NoError(f.t, err)
		f.Zero(f.publish(2).Queued)
		f.yields(c, thenClosed)
		f.counted(sub, Counts{Discarded: 1})
	})
}

func TestAChannelClosesOnceItsReaderHasHadEverything(t *testing.T) {
	type ending struct {
		end func(*fixture, *Subscription) error
		why error
	}
	scenarios(t, map[string]ending{
		"close":                 {func(f *fixture, _ *Subscription) error { return f.bus.Close() }, ErrClosed},
		"bus shutdown":          {func(f *fixture, _ *Subscription) error { return f.bus.Shutdown(f.ctx) }, ErrClosed},
		"subscription shutdown": {func(f *fixture, sub *Subscription) error { return sub.Shutdown(f.ctx) }, nil},
		"disconnect":            {func(f *fixture, _ *Subscription) error { return errOf(f.topic.Publish(f.ctx, 4)) }, ErrQueueFull},
	}, func(f *fixture, e ending) {
		c, sub, _ := channelOf(f, f.topic, 2, OnFull(Disconnect))
		f.publish(1)
		f.returned(f.startFlush(), nil)
		f.publish(2, 3)
		f.returned(f.start(func() error { return e.end(f, sub) }), nil)
		f.live(sub)
		var got []int
		for v := range c {
			got = append(got, v)
		}
		f.ErrorIs(sub.Err(), e.why)
		f.True(signalled(sub.Done()))
		f.Equal([]int{1, 2, 3}, got)
	})
}

func TestAChannelForOnceClosesAfterOneEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		c, sub, _ := channelOf(f, f.topic.Where(even), 4, Once())
		f.publish(1, 2, 3, 4)
		f.yields(c, thenClosed, 2)
		f.ended(sub, nil)
	})
}

func TestAPublisherWaitsForAChannelsReaderUntilItLeaves(t *testing.T) {
	scenario(t, func(f *fixture) {
		c, _, stop := channelOf(f, f.topic, 1, OnFull(Block))
		f.publish(1, 2)
		third, fourth := f.startPublish(f.ctx, 3), f.startPublish(f.ctx, 4)
		f.waiting(third)
		f.Equal(1, <-c)
		f.returned(third, nil)
		f.waiting(fourth)
		stop()
		f.returned(fourth, nil)
	})
}

func TestOnlyItsReaderDrainsAChannel(t *testing.T) {
	scenario(t, func(f *fixture) {
		c, sub, _ := channelOf(f, f.topic, 4)
		f.publish(1, 2)
		f.ErrorIs(errOf(f.bus.Drain(f.ctx, sub.ID(), 1)), ErrInvalid)
		f.False(signalled(sub.Ready()))
		f.yields(c, stillOpen, 1, 2)
	})
}

func TestAChannelOutlivesAnOnFailureThatExitsItsGoroutine(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.rebuild(OnFailure(func(context.Context, *Failure) { runtime.Goexit() }))
		c, sub, _ := channelOf(f, f.topic, 4, MaxAge(time.Second))
		f.publish(1, 2)
		time.Sleep(time.Minute)
		f.publish(3)
		f.yields(c, stillOpen, 1, 3)
		f.counted(sub, Counts{Succeeded: 2, Expired: 1})
	})
}
