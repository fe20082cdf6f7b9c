package stream

import (
	"context"
	"slices"
)

// Hooks observe an engine. Each is optional, as is each function they return.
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

type hookList []Hooks

func (hooks hookList) start(e *Engine) (stops []func()) {
	for _, h := range hooks {
		if h.Start != nil {
			if stop := h.Start(e); stop != nil {
				stops = append(stops, stop)
			}
		}
	}
	return stops
}

func (hooks hookList) append(ctx context.Context, e Envelope) func(Receipt, error) {
	var dones []func(Receipt, error)
	for _, h := range hooks {
		if h.Append != nil {
			if done := h.Append(ctx, e); done != nil {
				dones = append(dones, done)
			}
		}
	}
	return func(r Receipt, err error) {
		for _, done := range slices.Backward(dones) {
			done(r, err)
		}
	}
}

// handle runs call, which must not panic, inside the Handle hooks.
func (hooks hookList) handle(ctx context.Context, d Delivery, call func(context.Context) error) (err error) {
	if len(hooks) == 0 {
		return call(ctx)
	}
	if hook := hooks[0].Handle; hook != nil {
		inner, done := hook(ctx, d)
		if inner != nil {
			ctx = inner
		}
		if done != nil {
			err = errGoexit // stands if call never returns
			defer func() { done(err) }()
		}
	}
	return hooks[1:].handle(ctx, d, call)
}
