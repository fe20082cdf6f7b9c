package eventbus

import (
	"context"
	"time"

	"github.com/eventbus/eventbus/internal/retry"
)

// The longest pause between two attempts, unless the first is longer.
const maxPause = 30 * time.Second

// HandlerTimeout gives the context of each call of the handler a deadline, d from its start. The handler must
// heed it: the bus waits for a handler that does not, and goes by what that returns.
func HandlerTimeout(d time.Duration) SubscribeOption {
	return func(o options) options {
		if d <= 0 {
			o.reject("HandlerTimeout %v is not positive", d)
		}
		set(&o, "HandlerTimeout", &o.timeout, d)
		return o
	}
}

// Retry calls the handler up to attempts times in all for an event, until it succeeds. The pauses between
// calls double from backoff, with jitter, up to 30 seconds; a longer backoff stays as it is. It needs [Async].
//
// The event keeps its turn and its worker meanwhile, and no longer expires. Only its last outcome is counted
// and reported; [Hooks] see each attempt. A [Permanent] error, a panic, Unsubscribe and the deadline of a
// shutdown end the attempts, and the event has then failed with its last error.
func Retry(attempts int, backoff time.Duration) SubscribeOption {
	return func(o options) options {
		switch {
		case attempts < 1:
			o.reject("Retry has %d attempts, and needs at least 1", attempts)
		case backoff < 0:
			o.reject("Retry has a negative backoff, %v", backoff)
		case o.attempts != 0 && (o.attempts != attempts || o.backoff != backoff):
			o.reject("conflicting options: both Retry(%d, %v) and Retry(%d, %v)", o.attempts, o.backoff, attempts, backoff)
		}
		o.attempts, o.backoff = attempts, backoff
		return o
	}
}

// Permanent marks a handler's error as one that another attempt would not mend, so that [Retry] gives up at
// once. Package stream knows the same mark. Permanent(nil) is nil.
func Permanent(err error) error { return retry.Permanent(err) }

// A handler has one of two forms. The plain one is the user's own function, called with nothing in
// between. The full one is for wrappers, such as hooks, which need to know the topic and the sequence.
type handler[T any] struct {
	plain Handler[T]
	full  Handler[Event[T]]
}

func (h handler[T]) handle(ctx context.Context, e Event[T]) error {
	if h.plain != nil {
		return h.plain(ctx, e.Value)
	}
	return h.full(ctx, e)
}

// newHandler wraps f in what the options and the bus's hooks ask for. The queue of s must exist by now.
func newHandler[T any](f Handler[T], s *Subscription, o *options) handler[T] {
	if o.timeout > 0 {
		f = f.withTimeout(o.timeout)
	}
	h := handler[T]{plain: f}.inHooks(s)
	if o.attempts > 1 {
		h = h.withRetries(o.attempts, o.backoff, s.queue.unsubscribed)
	}
	return h
}

func (h Handler[T]) withTimeout(d time.Duration) Handler[T] {
	return func(ctx context.Context, v T) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return h(ctx, v)
	}
}

func (h handler[T]) withRetries(attempts int, backoff time.Duration, unsubscribed <-chan struct{}) handler[T] {
	return handler[T]{full: func(ctx context.Context, e Event[T]) error {
		for attempt := 1; ; attempt++ {
			err := h.handle(ctx, e)
			_, panicked := err.(*PanicError) //nolint:errorlint // a wrapped one is the panic of some other handler
			if err == nil || attempt == attempts || panicked || retry.IsPermanent(err) {
				return err
			}
			select {
			case <-time.After(retry.Pause(attempt, backoff, max(backoff, maxPause))):
			case <-unsubscribed:
			case <-ctx.Done():
			}
			if isClosed(unsubscribed) || ctx.Err() != nil {
				return err
			}
		}
	}}
}
