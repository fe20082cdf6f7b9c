package contract_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

func TestASyncHandlerSeesThePublishersContext(t *testing.T) {
	scenario(t, func(f *fixture) {
		deadline := time.Now().Add(time.Hour)
		ctx, cancel := context.WithDeadlineCause(context.WithValue(f.ctx, key("user"), "ann"), deadline, errBoom)
		defer cancel()
		f.ctx = ctx
		f.subscribe(func(ctx context.Context, _ int) error {
			got, _ := ctx.Deadline()
			f.Equal(deadline, got)
			f.Equal("ann", ctx.Value(key("user")))
			<-ctx.Done()
			return context.Cause(ctx)
		})
		f.ErrorIs(f.publish(1).Err(), errBoom)
	})
}

func TestAQueuedHandlerSeesEachPublishersValues(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var users tape[any]
		g := f.gate()
		sub := f.subscribe(g.then(func(ctx context.Context, _ int) error {
			return users.handle(ctx, ctx.Value(key("user")))
		}), queued(8))
		want := []any{nil, "ann", nil, "bob", "cy", nil}
		for _, user := range want {
			ctx := context.Background()
			if user != nil {
				ctx = context.WithValue(ctx, key("user"), user)
			}
			f.NoError(errOf(f.topic.Publish(ctx, 0)))
		}
		g.open()
		f.deliver(sub)
		f.Equal(want, users.take())
	})
}

func TestAQueuedHandlerOutlivesItsPublishersCancellation(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		g := f.gate()
		sub := f.subscribe(g.then(func(ctx context.Context, _ int) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			_, hasDeadline := ctx.Deadline()
			f.False(hasDeadline)
			f.False(signalled(ctx.Done()))
			return errors.Join(ctx.Err(), context.Cause(ctx), child.Err())
		}), queued(1))

		ctx, cancel := context.WithTimeoutCause(f.ctx, time.Second, errBoom)
		defer cancel()
		f.NoError(errOf(f.topic.Publish(ctx, 1)))
		time.Sleep(time.Minute)
		g.open()
		f.deliver(sub)
		f.Equal(Counts{Succeeded: 1}, sub.Stats().Counts)
	})
}

func TestABufferedHandlerHasItsDrainersCancellationDeadlineAndCause(t *testing.T) {
	publishers := map[string]func() context.Context{"plain publisher": context.Background, "cancelled publisher": cancelled}
	scenarios(t, publishers, func(f *fixture, publisher func() context.Context) {
		deadline := time.Now().Add(time.Hour)
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			got, _ := ctx.Deadline()
			f.Equal(deadline, got)
			<-child.Done()
			f.ErrorIs(ctx.Err(), context.DeadlineExceeded)
			f.ErrorIs(context.Cause(child), errBoom)
			return context.Cause(ctx)
		}, Buffered(1))
		f.NoError(errOf(f.topic.Publish(publisher(), 1)))

		ctx, cancel := context.WithDeadlineCause(f.ctx, deadline, errBoom)
		defer cancel()
		report, _ := f.bus.Drain(ctx, sub.ID(), 1)
		f.ErrorIs(report.Err(), errBoom)
	})
}

func TestThePublishersValueWinsOverTheDrainers(t *testing.T) {
	scenario(t, func(f *fixture) {
		var user any
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			user = ctx.Value(key("user"))
			return nil
		}, Buffered(1))
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("user"), "publisher"), 1)))
		f.NoError(errOf(f.bus.Drain(context.WithValue(f.ctx, key("user"), "drainer"), sub.ID(), 1)))
		f.Equal("publisher", user)
	})
}

func TestValuesCrossThirtyTwoQueues(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		const hops = 32
		// Every hop adds a value, and each of the last 32 is promised, however long the chain.
		sub := f.subscribe(func(ctx context.Context, hop int) error {
			for from := max(0, hop-hops); from < hop; from++ {
				if ctx.Value(key(strconv.Itoa(from))) != from {
					return fmt.Errorf("hop %d lacks the value of hop %d", hop, from)
				}
			}
			if hop == 4*hops {
				return nil
			}
			return errOf(f.topic.Publish(context.WithValue(ctx, key(strconv.Itoa(hop)), hop), hop+1))
		}, queued(1))
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("0"), 0), 1)))
		f.deliver(sub)
		f.Empty(f.failures.take())
		f.EqualValues(4*hops, sub.Stats().Succeeded)
	})
}

func TestAKeptContextKeepsItsOwnValues(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var kept tape[context.Context]
		sub := f.subscribe(func(ctx context.Context, _ int) error { return kept.handle(ctx, ctx) }, mode...)
		for i := range 50 {
			f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("n"), i), i)))
		}
		f.deliver(sub)
		contexts := kept.take()
		f.Len(contexts, 50)
		for i, ctx := range contexts {
			f.Equal(i, ctx.Value(key("n")))
		}
	})
}

// A listContext cannot be compared with ==, which a context is free not to be.
type listContext struct {
	context.Context
	list []int
}

func TestAContextNeedNotBeComparable(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.ctx = listContext{Context: f.ctx, list: []int{1}}
		got, sub := record(f, f.topic, mode...)
		f.publish(1, 2, 3)
		f.deliver(sub)
		f.Equal([]int{1, 2, 3}, got.take())
		f.NoError(f.bus.Shutdown(f.ctx))
	})
}

func TestAQueuedHandlerDoesNotSeeItsDrainersValues(t *testing.T) {
	scenario(t, func(f *fixture) {
		var roles tape[any]
		sub := f.subscribeAndPublish(func(ctx context.Context, _ int) error {
			return roles.handle(ctx, ctx.Value(key("role")))
		}, options{Buffered(2)})
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("user"), "ann"), 2)))
		f.NoError(errOf(f.bus.Drain(context.WithValue(f.ctx, key("role"), "admin"), sub.ID(), 2)))
		f.Equal([]any{nil, nil}, roles.take())
	})
}

func TestValuesStayWithTheirEventAsAQueueGrowsAndWraps(t *testing.T) {
	scenario(t, func(f *fixture) {
		valued := func(v int) bool { return v > 20 && v%3 == 0 }
		sub := f.subscribe(func(ctx context.Context, v int) error {
			if got := ctx.Value(key("n")); valued(v) && got != v || !valued(v) && got != nil {
				f.t.Errorf("event %d has the value %v", v, got)
			}
			if v%5 == 0 {
				return errBoom
			}
			return nil
		}, Buffered(200))
		for _, v := range upTo(1000) {
			ctx := f.ctx
			if valued(v) {
				ctx = context.WithValue(ctx, key("n"), v)
			}
			if f.NoError(errOf(f.topic.Publish(ctx, v))); v%8 == 0 {
				f.drain(sub, 7)
			}
		}
		f.deliver(sub)
		f.Equal(Counts{Succeeded: 800, Failed: 200}, sub.Stats().Counts)
	})
}
