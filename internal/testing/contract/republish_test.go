package contract_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	. "github.com/eventbus/eventbus"
)

// republish runs a chain of n events. A sync handler publishes each from a new goroutine, once the publish
// before has returned, with a context that it derives from its own.
func (f *fixture) republish(first context.Context, n int, derive func(context.Context) context.Context) (last context.Context) {
	var publish func(ctx context.Context, v int)
	next := make(chan context.Context, 1)
	sub := f.subscribe(func(ctx context.Context, _ int) error {
		next <- derive(ctx)
		return nil
	})
	defer sub.Unsubscribe()
	publish = func(ctx context.Context, v int) {
		if _, err := f.topic.Publish(ctx, v); err != nil {
			f.NoError(err)
		} else if last = <-next; v < n {
			go publish(last, v+1)
		}
	}
	publish(first, 1)
	synctest.Wait()
	return last
}

var bystanders = map[string]options{"sync": nil, "async": {Async(8), OnFull(Block)}, "buffered": {Buffered(8), OnFull(DropOldest)}}

func TestRepublishingWithAddedValuesCostsTheSameForEachEvent(t *testing.T) {
	for name, derive := range map[string]func(ctx context.Context, add func(context.Context) context.Context) context.Context{
		"added, then detached": func(ctx context.Context, add func(context.Context) context.Context) context.Context {
			return context.WithoutCancel(add(ctx))
		},
		"detached, then added": func(ctx context.Context, add func(context.Context) context.Context) context.Context {
			return add(context.WithoutCancel(ctx))
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenarios(t, bystanders, func(f *fixture, mode options) {
				const events = 1000
				var calls atomic.Int64
				add := func(ctx context.Context) context.Context {
					return spyContext{context.WithValue(ctx, key("hop"), true), func() { calls.Add(1) }}
				}
				f.subscribe(ignore, mode...)
				first := context.WithValue(f.ctx, key("trace"), "first")
				last := f.republish(first, events, func(ctx context.Context) context.Context { return derive(ctx, add) })
				f.Less(calls.Load(), int64(10*events), "calls of the contexts' methods")
				f.Equal("first", last.Value(key("trace")))
			})
		})
	}
}

func TestRepublishingWithADetachedContextBuildsNoChain(t *testing.T) {
	scenarios(t, bystanders, func(f *fixture, mode options) {
		// Each context between the last and the first is a frame on the stack of a look-up.
		var frames atomic.Int64
		first := spyContext{context.WithValue(f.ctx, key("trace"), "first"), func() {
			frames.Store(int64(runtime.Callers(0, make([]uintptr, 200))))
		}}
		f.subscribe(ignore, mode...)
		last := f.republish(first, 1000, context.WithoutCancel)
		f.Equal("first", last.Value(key("trace")))
		f.Less(frames.Load(), int64(30))
	})
}

func TestADetachedContextStaysDetachedAndAPlainOneDoesNot(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.NoError(f.republish(cancelled(), 5, context.WithoutCancel).Err())
		f.ErrorIs(f.republish(cancelled(), 5, itself).Err(), context.Canceled)

		var errs tape[error]
		inner := topicOf[int](f, "inner")
		subscribeTo(f, inner, func(ctx context.Context, _ int) error {
			errs.add(context.Cause(ctx))
			return nil
		})
		f.subscribe(func(ctx context.Context, v int) error { return forward(inner)(context.WithoutCancel(ctx), v) })
		f.NoError(errOf(f.topic.Publish(cancelled(), 1)))
		f.Equal([]error{nil}, errs.take())
	})
}

func TestADetachedContextIsStillItsHandlers(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(func(ctx context.Context, v int) error { return forward(f.topic)(context.WithoutCancel(ctx), v+1) })
		f.publish(1)
		f.lost(ErrDepthExceeded, maxDepth)
	})
}
