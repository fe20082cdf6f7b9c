package contract_test

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/eventbus/eventbus"
)

// after lets d pass, and returns what the tape has recorded by then.
func (r *tape[T]) after(d time.Duration) []T {
	time.Sleep(d)
	synctest.Wait()
	return r.take()
}

func TestEventsLingerUntilTheFirstHasWaited(t *testing.T) {
	scenarios(t, map[string]options{
		"plain":    nil,
		"coalesce": {Key(itself[int]), Coalesce()},
		"workers":  {Key(tens), Workers(2)},
	}, func(f *fixture, opts options) {
		got, _ := record(f, f.topic, append(opts, Async(8), Linger(time.Second))...)
		for range 2 {
			f.publish(1)
			f.Empty(got.after(time.Second - 1))
			f.publish(2)
			f.Equal([]int{1, 2}, got.after(1))
			time.Sleep(time.Second / 2)
		}
	})
}

func TestAFullBatchEndsTheLingering(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		got, _ := recordBatches(f, f.topic, 3, append(opts, Async(8), Linger(time.Second))...)
		f.publish(1, 2)
		f.Empty(got.after(time.Second / 2))
		f.publish(3)
		f.Equal([][]int{{1, 2, 3}}, got.after(0))
		f.publish(4)
		f.Empty(got.after(time.Second-1), "the wait begins anew")
		f.Equal([][]int{{4}}, got.after(1))
	})
}

func TestAFullQueueEndsTheLingering(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		got, _ := record(f, f.topic, append(opts, Async(2), Linger(time.Hour))...)
		f.publish(1)
		f.Empty(got.after(0))
		f.publish(2)
		f.Equal([]int{1, 2}, got.after(0))
	})
}

func TestABusyKeyIsThrottledAndNeverStarved(t *testing.T) {
	scenarios(t, map[string]options{"no key": {Async(1)}, "key": {Async(8), Key(tens)}}, func(f *fixture, opts options) {
		got, _ := record(f, f.topic, append(opts, Coalesce(), Linger(3*time.Second-1))...)
		for v := range 9 {
			f.publish(v)
			time.Sleep(time.Second)
		}
		f.Equal([]int{2, 5, 8}, got.after(0))
	})
}

func TestAnEventLingersThoughItsHandlerHasJustBeenBusy(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		f.subscribe(c.handle, Async(8), Linger(time.Second))
		f.publish(1)
		f.Equal([]int{1}, c.started.after(time.Second))
		f.publish(2)
		f.Empty(c.finish(1))
		f.Equal([]int{2}, c.started.after(time.Second))
	})
}

func TestFlushingAndEndingCutTheLingeringShort(t *testing.T) {
	scenarios(t, map[string]func(*fixture, *Subscription) error{
		"flush":                 func(f *fixture, _ *Subscription) error { return f.bus.Flush(f.ctx) },
		"close":                 func(f *fixture, _ *Subscription) error { return f.bus.Close() },
		"bus shutdown":          func(f *fixture, _ *Subscription) error { return f.bus.Shutdown(f.ctx) },
		"subscription shutdown": func(f *fixture, sub *Subscription) error { return sub.Shutdown(f.ctx) },
	}, func(f *fixture, end func(*fixture, *Subscription) error) {
		got, sub := record(f, f.topic, Async(8), Linger(time.Hour))
		f.publish(1, 2)
		f.returned(f.start(func() error { return end(f, sub) }), nil)
		f.Equal([]int{1, 2}, got.take())
	})
}

func TestFollowUpEventsDoNotLingerDuringAFlushOrAShutdown(t *testing.T) {
	scenarios(t, map[string]func(*fixture) *pending{
		"flush": (*fixture).startFlush, "shutdown": (*fixture).startShutdown,
	}, func(f *fixture, start func(*fixture) *pending) {
		next := topicOf[int](f, "next")
		got, _ := record(f, next, Async(8), Linger(time.Hour))
		f.subscribe(forward(next), Async(8), Linger(time.Hour))
		f.publish(1)
		f.returned(start(f), nil)
		f.Equal([]int{1}, got.take())
	})
}

func TestEventsLingerAgainAfterAFlush(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, _ := record(f, f.topic, Async(8), Linger(time.Second))
		f.publish(1)
		f.NoError(f.bus.Flush(f.ctx))
		f.publish(2)
		f.Equal([]int{1}, got.after(time.Second-1))
		f.Equal([]int{2}, got.after(1))
	})
}

func TestUnsubscribingDiscardsWhatLingers(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		got, sub := record(f, f.topic, append(opts, Async(8), Linger(time.Second))...)
		f.publish(1, 2)
		sub.Unsubscribe()
		f.ended(sub, nil)
		f.returned(f.startFlush(), nil)
		f.Empty(got.after(time.Minute))
		f.counted(sub, Counts{Discarded: 2})
	})
}
