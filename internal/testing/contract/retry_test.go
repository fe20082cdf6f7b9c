package contract_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

func awaitDeadline(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestHandlerTimeoutCountsFromTheStartOfEachCall(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		start := time.Now()
		sub := f.subscribe(awaitDeadline, append(mode, HandlerTimeout(time.Second))...)
		f.publish(1, 2)
		f.deliver(sub)
		f.NoError(f.bus.Flush(f.ctx))
		f.Equal(2*time.Second, time.Since(start))
		f.lost(context.DeadlineExceeded, 1, 2)
	})
}

func TestAHandlerThatOutlastsItsTimeoutIsJudgedByItsResult(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(func(context.Context, int) error {
			time.Sleep(time.Minute)
			return nil
		}, Async(1), HandlerTimeout(time.Second))
		f.publish(1)
		f.NoError(f.bus.Flush(f.ctx))
		f.counted(sub, Counts{Succeeded: 1})
	})
}

func TestAContextWithATimeoutIsStillAHandlers(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(func(ctx context.Context, _ int) error {
			f.Equal("a", ctx.Value(key("from")))
			return f.bus.Flush(ctx)
		}, Async(1), HandlerTimeout(time.Second))
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "a"), 1)))
		synctest.Wait()
		f.lost(ErrWouldDeadlock, 1)
	})
}

func TestEachAttemptHasItsOwnTimeout(t *testing.T) {
	scenario(t, func(f *fixture) {
		start := time.Now()
		f.subscribe(awaitDeadline, Async(1), HandlerTimeout(time.Second), Retry(3, 0))
		f.publish(1)
		f.NoError(f.bus.Flush(f.ctx))
		f.Equal(3*time.Second, time.Since(start))
		f.lost(context.DeadlineExceeded, 1)
	})
}

func TestPausesDoubleWithJitterUpToALimit(t *testing.T) {
	backoffs := map[string]time.Duration{"short": time.Second, "above the limit": time.Minute}
	scenarios(t, backoffs, func(f *fixture, backoff time.Duration) {
		var calls []time.Time
		f.subscribe(func(context.Context, int) error {
			calls = append(calls, time.Now())
			return errBoom
		}, Async(1), Retry(100, backoff))
		f.publish(1)
		f.NoError(f.bus.Flush(f.ctx))
		require.Len(f.t, calls, 100)
		nominal, limit, distinct := backoff, max(backoff, 30*time.Second), map[time.Duration]bool{}
		for i, at := range calls[1:] {
			pause := at.Sub(calls[i])
			f.LessOrEqual(pause, min(nominal+nominal/4, limit))
			f.GreaterOrEqual(pause, max(nominal-nominal/4, backoff))
			nominal, distinct[pause] = min(2*nominal, limit), true
		}
		if backoff < limit {
			f.Greater(len(distinct), 50)
		}
	})
}

func TestOnlyTheLastAttemptIsCountedButHooksSeeEach(t *testing.T) {
	scenario(t, func(f *fixture) {
		var outcomes tape[error]
		f.rebuild(f.recordFailures(), WithHooks(Hooks{Handle: func(ctx context.Context, _ Delivery) (context.Context, func(error)) {
			return ctx, outcomes.add
		}}))
		last := errors.New("last")
		script := []error{errBoom, nil, errBoom, errBoom, last}
		left := script
		sub := f.subscribe(func(context.Context, int) (err error) {
			err, left = left[0], left[1:]
			return err
		}, Async(2), Retry(3, time.Second))
		f.publish(1, 2)
		f.NoError(f.bus.Flush(f.ctx))
		f.Equal(script, outcomes.take())
		f.counted(sub, Counts{Succeeded: 1, Failed: 1})
		f.lost(last, 2)
	})
}

func TestARetriedEventKeepsItsTurnAndNoLongerExpires(t *testing.T) {
	scenario(t, func(f *fixture) {
		var got tape[int]
		sub := f.subscribe(func(_ context.Context, v int) error {
			if got.add(v); v == 11 {
				return errBoom
			}
			return nil
		}, Async(4), Workers(2), Key(tens), MaxAge(time.Second), Retry(3, time.Minute))
		f.publish(11, 12)
		f.Equal([]int{11}, got.after(0))
		f.publish(21)
		f.Equal([]int{21, 11, 11}, got.after(time.Hour))
		f.counted(sub, Counts{Succeeded: 1, Failed: 1, Expired: 1})
	})
}

func TestSomeFailuresAreNotRetried(t *testing.T) {
	endings := map[string]func() error{
		"permanent": func() error { return Permanent(errBoom) },
		"wrapped":   func() error { return fmt.Errorf("mail: %w", Permanent(errBoom)) },
		"panic":     func() error { panic(errBoom) },
		"goexit":    func() error { return exitAt13[error](13) },
	}
	hook := Hooks{Handle: func(ctx context.Context, _ Delivery) (context.Context, func(error)) { return ctx, nil }}
	scenarios(t, endings, func(f *fixture, end func() error) {
		for _, hooks := range []Hooks{{}, hook} {
			f.rebuild(f.recordFailures(), WithHooks(hooks))
			var got tape[int]
			sub := f.subscribe(func(_ context.Context, v int) error {
				got.add(v)
				return end()
			}, Async(2), Retry(3, time.Second))
			f.publish(1, 2)
			f.Equal([]int{1, 2}, got.after(time.Hour))
			f.counted(sub, Counts{Failed: 2})
		}
	})
}

func TestPermanentKeepsItsError(t *testing.T) {
	require.NoError(t, Permanent(nil))
	require.ErrorIs(t, Permanent(errBoom), errBoom)
	require.ErrorContains(t, Permanent(errBoom), errBoom.Error())
}

func TestUnsubscribeAndADeadlineEndTheAttemptsWithTheLastError(t *testing.T) {
	endings := maps.Clone(eitherShutdown)
	endings["unsubscribe"] = func(_ context.Context, _ *fixture, sub *Subscription) error {
		sub.Unsubscribe()
		return nil
	}
	scenarios(t, endings, func(f *fixture, end func(context.Context, *fixture, *Subscription) error) {
		var got tape[int]
		sub := f.subscribe(func(_ context.Context, v int) error {
			got.add(v)
			return errBoom
		}, Async(1), Retry(3, time.Hour))
		f.occupy(sub, 1)
		_ = end(cancelled(), f, sub)
		f.counted(sub, Counts{Failed: 1})
		f.True(signalled(sub.Done()))
		f.lost(errBoom, 1)
		f.Equal([]int{1}, got.after(3*time.Hour))
	})
}

func TestAShutdownWithTimeWaitsForTheAttempts(t *testing.T) {
	scenarios(t, eitherShutdown, func(f *fixture, shutDown func(context.Context, *fixture, *Subscription) error) {
		calls := 0
		sub := f.subscribe(func(context.Context, int) error {
			if calls++; calls < 3 {
				return errBoom
			}
			return nil
		}, Async(1), Once(), Retry(3, time.Second))
		f.publish(1)
		f.NoError(shutDown(f.ctx, f, sub))
		f.counted(sub, Counts{Succeeded: 1})
	})
}
