package natsengine

import (
	"context"
	"errors"
	"fmt"
)

// A lifetime ends when a store is closed or a stream is deleted.
type lifetime struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// An ending tells the cause of a lifetime's end from a cause of the caller's own.
type ending struct{ error }

func newLifetime(parent context.Context) lifetime {
	ctx, cancel := context.WithCancelCause(parent)
	return lifetime{ctx, cancel}
}

func (l lifetime) end(cause error) { l.cancel(ending{cause}) }

// err returns why the lifetime ended, or nil.
func (l lifetime) err() error { return interrupted(l.ctx, nil) }

// bound returns a context that also ends with the lifetime.
func (l lifetime) bound(ctx context.Context) (_ context.Context, release func()) {
	if l.ctx.Err() != nil {
		return l.ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.ctx, func() { cancel(context.Cause(l.ctx)) })
	return ctx, func() { stop(); cancel(nil) }
}

// interrupted is the error of a call whose context ended while it was held up by fault, if any.
func interrupted(ctx context.Context, fault error) error {
	if ended, ok := errors.AsType[ending](context.Cause(ctx)); ok {
		return ended.error
	}
	if fault == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w (%s)", ctx.Err(), fault.Error())
}
