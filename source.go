package eventbus

import (
	"context"
	"reflect"
	"runtime"
	"strings"
)

// A Handler receives events. An error that it returns, or a panic, is a [Failure] of its own
// subscription and no other. To publish from a handler, pass on the context that it was given.
type Handler[T any] func(context.Context, T) error

// A Source is a selection of events: a [Topic], or what [Match], [OfType], an [Index] or a
// [RangeIndex] returns. It does nothing until Subscribe, which also reports any mistake in making
// it, and it can be used any number of times.
type Source[T any] interface {
	// Where narrows the source to the events for which keep is true. The predicate runs in the
	// publisher's goroutine before the event is admitted, so what it rejects takes no room in a
	// queue. It may run concurrently, and its panic is a failure of the subscription.
	Where(keep func(T) bool) Source[T]

	// Subscribe has h called for each selected event whose publish begins after Subscribe returns.
	// It runs in the publisher's goroutine, unless the options include [Buffered] or [Async].
	Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error)

	open(request[T]) (*Subscription, error)
}

// A request is a call of Subscribe on its way down through the sources to a topic or a pattern.
type request[T any] struct {
	terms
	keep   func(T) bool // nil keeps everything
	handle Handler[T]
}

func newRequest[T any](h Handler[T], opts []SubscribeOption) request[T] {
	req := request[T]{terms: termsOf(opts), handle: h}
	if req.code = codeOf(h); h == nil {
		req.reject("nil handler")
	}
	return req
}

// source makes a Source of its open method.
type source[T any] func(request[T]) (*Subscription, error)

func (s source[T]) open(req request[T]) (*Subscription, error) { return s(req) }

func (s source[T]) Where(keep func(T) bool) Source[T] { return where(s, keep) }

func (s source[T]) Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error) {
	return s(newRequest(h, opts))
}

func where[T any](s Source[T], keep func(T) bool) Source[T] {
	return source[T](func(req request[T]) (*Subscription, error) {
		if keep == nil {
			req.reject("nil predicate")
		}
		then := req.keep
		req.keep = keep
		if then != nil {
			req.keep = func(v T) bool { return keep(v) && then(v) }
		}
		return s.open(req)
	})
}

// OfType narrows a source to the events whose dynamic type is U, or implements it:
//
//	eventbus.OfType[Placed](domainEvents)
//
// If no T could ever be a U, Subscribe returns [ErrInvalid].
func OfType[U, T any](s Source[T]) Source[U] {
	return source[U](func(req request[U]) (*Subscription, error) {
		if s == nil {
			return nil, refuse("subscribe", invalid("OfType has a nil source"))
		}
		t, u := reflect.TypeFor[T](), reflect.TypeFor[U]()
		bothInterfaces := t.Kind() == reflect.Interface && u.Kind() == reflect.Interface
		if !bothInterfaces && !is(t, u) && !is(u, t) {
			req.reject("OfType: a %v is never a %v", t, u)
		}
		keep, handle := req.keep, req.handle
		return s.open(request[T]{
			terms: req.terms,
			keep: func(v T) bool {
				narrowed, ok := any(v).(U)
				return ok && (keep == nil || keep(narrowed))
			},
			handle: func(ctx context.Context, v T) error { return handle(ctx, any(v).(U)) },
		})
	})
}

// is reports whether t is u, or implements it.
func is(t, u reflect.Type) bool {
	return t == u || u.Kind() == reflect.Interface && t.Implements(u)
}

// codeOf returns the address of a function's code.
func codeOf[F any](f F) uintptr { return reflect.ValueOf(f).Pointer() }

// funcNameLocked names a function as a stack trace does. Its many subscriptions share one string.
func (b *Bus) funcNameLocked(code uintptr) string {
	name, known := b.funcNames[code]
	if !known {
		name = strings.TrimSuffix(runtime.FuncForPC(code).Name(), "-fm") // the mark of a method value
		b.funcNames[code] = name
	}
	return name
}
