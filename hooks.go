package eventbus

import (
	"context"
	"errors"
)

// Hooks let tracing and metrics watch a bus. Each is optional, and costs nothing when absent.
//
// A hook returns the context to go on with, which should derive from the one that it was given, and
// a function to call with the outcome. Either may be nil. Hooks run concurrently, outside the bus's
// mutex. A panic in one is logged, and changes nothing for the event.
type Hooks struct {
	// Publish surrounds each publish, refused ones too. The values that it adds reach every handler.
	Publish func(ctx context.Context, topic string) (context.Context, func(Report, error))
	// Handle surrounds each call of a handler. A panic reaches it as a [*PanicError].
	Handle func(ctx context.Context, d Delivery) (context.Context, func(error))
}

// WithHooks adds hooks to the bus. It may be given more than once; the first are the outermost.
func WithHooks(h Hooks) Option {
	return func(b *Bus) {
		if h.Publish != nil {
			b.hooks.publish = append(b.hooks.publish, h.Publish)
		}
		if h.Handle != nil {
			b.hooks.handle = append(b.hooks.handle, h.Handle)
		}
	}
}

type hookChain struct {
	publish []func(context.Context, string) (context.Context, func(Report, error))
	handle  []func(context.Context, Delivery) (context.Context, func(error))
}

// enterHooks calls the hooks in order, and appends the functions that they return to ends.
func enterHooks[Subject, End any](
	ctx context.Context, b *Bus, hooks []func(context.Context, Subject) (context.Context, End), subject Subject, ends []End,
) (context.Context, []End) {
	for _, hook := range hooks {
		b.guard(ctx, "a hook", func() {
			next, end := hook(ctx, subject)
			if ends = append(ends, end); next != nil {
				ctx = next
			}
		})
	}
	return ctx, ends
}

// leaveHooks has call call each of ends that is not nil, last first.
func leaveHooks[End func(Report, error) | func(error)](ctx context.Context, b *Bus, ends []End, call func(End)) {
	for i := len(ends) - 1; i >= 0; i-- {
		if ends[i] != nil {
			b.guard(ctx, "a hook", func() { call(ends[i]) })
		}
	}
}

var errPublishExited = errors.New("eventbus: the publisher's goroutine exited")

func (t *Topic[T]) publishObserved(ctx context.Context, v T) (report Report, err error) {
	b := t.bus
	ctx, ends := enterHooks(ctx, b, b.hooks.publish, t.name, make([]func(Report, error), 0, 4))
	defer leaveHooks(ctx, b, ends, func(end func(Report, error)) { end(report, err) })
	err = errPublishExited // stands only if publish does not return
	return t.publish(ctx, v, true)
}

// observed wraps h in the Handle hooks, if there are any.
func (h handler[T]) observed(s *Subscription) handler[T] {
	b := s.bus
	if b.hooks.handle == nil {
		return h
	}
	return handler[T]{full: func(ctx context.Context, e Event[T]) (err error) {
		ctx, ends := enterHooks(ctx, b, b.hooks.handle, s.delivery(e.Topic, e.Sequence), make([]func(error), 0, 4))
		defer leaveHooks(ctx, b, ends, func(end func(error)) { end(err) })
		err = errGoexit // stands only if the handler neither returns nor panics
		if panicked := try(func() { err = h.handle(ctx, e) }); panicked != nil {
			return panicked
		}
		return err
	}}
}
