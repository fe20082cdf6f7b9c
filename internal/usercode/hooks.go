package usercode

import (
	"context"
	"slices"
)

// Hooks is a chain of functions that surround an operation on a Subject, the first outermost. Each returns
// the context to go on with and an End, a function to call with the outcome. Either may be nil.
//
// A panic in a hook or an End goes to OnPanic, and changes nothing for the operation.
type Hooks[Subject, End any] struct {
	Chain   []func(context.Context, Subject) (context.Context, End)
	OnPanic func(context.Context, *Panic)
}

// Enter calls the hooks in order, and appends what they return to ends.
func (h *Hooks[Subject, End]) Enter(ctx context.Context, subject Subject, ends []End) (context.Context, []End) {
	for _, hook := range h.Chain {
		h.guard(ctx, func() {
			next, end := hook(ctx, subject)
			if ends = append(ends, end); next != nil {
				ctx = next
			}
		})
	}
	return ctx, ends
}

// Leave passes each of ends to call, last first. An End may be nil, so call must check.
func (h *Hooks[Subject, End]) Leave(ctx context.Context, ends []End, call func(End)) {
	for _, end := range slices.Backward(ends) {
		h.guard(ctx, func() { call(end) })
	}
}

func (h *Hooks[Subject, End]) guard(ctx context.Context, f func()) {
	if p := Try(f); p != nil {
		h.OnPanic(ctx, p)
	}
}

// Around runs call inside the hooks, and tells them its error. If call does not return, because it exits
// the goroutine, they are told exited. It must not panic.
func Around[Subject any](
	ctx context.Context, h *Hooks[Subject, func(error)], subject Subject, exited error, call func(context.Context) error,
) (err error) {
	ctx, ends := h.Enter(ctx, subject, make([]func(error), 0, 4))
	defer h.Leave(ctx, ends, func(end func(error)) {
		if end != nil {
			end(err)
		}
	})
	err = exited
	return call(ctx)
}
