package stream

import (
	"context"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/usercode"
)

// Hooks observe an engine. Each is optional, as is each function they return.
// A panic in any of them is logged, and changes nothing for the operation.
type Hooks struct {
	// Start is called with the new engine, and stop by [Engine.Close] while
	// the engine still answers. Between them is the time to poll [Engine.Stats].
	Start func(*Engine) (stop func())

	// Append is called for each valid message before it is stored, and done
	// with the outcome. Headers is never nil, and what the hook adds to it is
	// stored with the message, unless that would exceed the limit on headers.
	Append func(ctx context.Context, e Envelope) (done func(Receipt, error))

	// Handle is called before each call to a handler by [Group.Consume] or
	// [Group.Redrive]. The handler gets the context it returns, and done gets
	// the handler's error.
	Handle func(ctx context.Context, d Delivery) (_ context.Context, done func(error))
}

// An Envelope is what hooks see of a message.
type Envelope struct {
	Stream  string
	Key, ID string
	Headers map[string]string
}

// A Delivery is one attempt by a group to handle a message.
type Delivery struct {
	Envelope
	Position
	Group   string
	Attempt int
}

// engineHooks are the hooks of one engine, as a chain for each operation.
type engineHooks struct {
	life     usercode.Hooks[*Engine, func()]
	appends  usercode.Hooks[Envelope, func(Receipt, error)]
	handlers usercode.Hooks[Delivery, func(error)]
	stops    []func()
}

func (hooks *engineHooks) add(h Hooks) {
	if h.Start != nil {
		hooks.life.Chain = append(hooks.life.Chain, func(ctx context.Context, e *Engine) (context.Context, func()) {
			return ctx, h.Start(e)
		})
	}
	if h.Append != nil {
		hooks.appends.Chain = append(hooks.appends.Chain, func(ctx context.Context, e Envelope) (context.Context, func(Receipt, error)) {
			return ctx, h.Append(ctx, e)
		})
	}
	if h.Handle != nil {
		hooks.handlers.Chain = append(hooks.handlers.Chain, h.Handle)
	}
}

func (hooks *engineHooks) start(e *Engine) {
	logPanic := func(ctx context.Context, p *usercode.Panic) {
		e.log().ErrorContext(ctx, "a hook panicked", failureAttrs((*eventbus.PanicError)(p))...)
	}
	hooks.life.OnPanic, hooks.appends.OnPanic, hooks.handlers.OnPanic = logPanic, logPanic, logPanic
	_, hooks.stops = hooks.life.Enter(context.Background(), e, nil)
}

func (hooks *engineHooks) stop() {
	hooks.life.Leave(context.Background(), hooks.stops, func(stop func()) {
		if stop != nil {
			stop()
		}
	})
}

func (hooks *engineHooks) observeAppends() bool  { return len(hooks.appends.Chain) > 0 }
func (hooks *engineHooks) observeHandlers() bool { return len(hooks.handlers.Chain) > 0 }

// append calls the Append hooks, and returns a function that tells them the outcome.
func (hooks *engineHooks) append(ctx context.Context, e Envelope) func(Receipt, error) {
	_, dones := hooks.appends.Enter(ctx, e, nil)
	return func(r Receipt, err error) {
		hooks.appends.Leave(ctx, dones, func(done func(Receipt, error)) {
			if done != nil {
				done(r, err)
			}
		})
	}
}

// handle runs call, which must not panic, inside the Handle hooks.
func (hooks *engineHooks) handle(ctx context.Context, d Delivery, call func(context.Context) error) error {
	return usercode.Around(ctx, &hooks.handlers, d, errGoexit, call)
}
