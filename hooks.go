package eventbus

import (
	"context"
	"errors"
	"log/slog"

	"github.com/eventbus/eventbus/internal/usercode"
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
			b.hooks.publish.Chain = append(b.hooks.publish.Chain, h.Publish)
		}
		if h.Handle != nil {
			b.hooks.handle.Chain = append(b.hooks.handle.Chain, h.Handle)
		}
	}
}

type hookChains struct {
	publish usercode.Hooks[string, func(Report, error)]
	handle  usercode.Hooks[Delivery, func(error)]
}

func (b *Bus) logHookPanic(ctx context.Context, p *usercode.Panic) {
	b.logError(ctx, slog.LevelError, "eventbus: a hook panicked", (*PanicError)(p))
}

var errPublishExited = errors.New("eventbus: the publisher's goroutine exited")

// enterHooks calls the Publish hooks, and appends what they return to ends.
func (p *publication) enterHooks(ends []func(Report, error)) []func(Report, error) {
	p.ctx, ends = p.topic.bus.hooks.publish.Enter(p.ctx, p.topic.name, ends)
	return ends
}

// leaveHooks tells the Publish hooks the outcome.
func (p *publication) leaveHooks(ends []func(Report, error), report *Report, result *error) {
	err := *result
	if err == nil && (report.Sequence == 0 || p.exited) {
		err = errPublishExited
	}
	p.topic.bus.hooks.publish.Leave(p.ctx, ends, func(end func(Report, error)) {
		if end != nil {
			end(*report, err)
		}
	})
}

// inHooks surrounds each call of h with the Handle hooks, if there are any.
func (h handler[T]) inHooks(s *Subscription) handler[T] {
	hooks := &s.bus.hooks.handle
	if hooks.Chain == nil {
		return h
	}
	return handler[T]{full: func(ctx context.Context, e Event[T]) error {
		return usercode.Around(ctx, hooks, s.delivery(e.Topic, e.Sequence), errGoexit, func(ctx context.Context) (err error) {
			if panicked := try(func() { err = h.handle(ctx, e) }); panicked != nil {
				return panicked
			}
			return err
		})
	}}
}
