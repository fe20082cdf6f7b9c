package eventbus

import "reflect"

// Key gives each event a key, for [Workers] to keep in order and for [Coalesce] to replace by. It needs one
// of them. T must be the type that the handler takes, or for a batch that of one event.
//
// The function runs before the event is admitted, like a predicate. If it panics, or returns a key that holds
// NaN or cannot be hashed, the event has failed for this subscription.
func Key[T any, K comparable](key func(T) K) SubscribeOption {
	return func(o options) options {
		switch {
		case key == nil:
			o.reject("Key has a nil function")
		case o.key != nil:
			o.reject("conflicting options: Key is given twice")
		}
		o.key = keyFunc[T, K](key)
		return o
	}
}

// Workers lets up to n events of an [Async] subscription run at once, from one queue with one capacity. With
// a [Key], the events of a key run one at a time and in order, and a slow key holds up no other while there
// is room and a free worker. Without one, events start in order. An idle worker is no goroutine.
//
// To the detection of deadlocks the queue is one, so a handler may get [ErrWouldDeadlock] for a wait that
// another worker would have ended.
func Workers(n int) SubscribeOption {
	return func(o options) options {
		if n < 1 {
			o.reject("Workers(%d) is below 1", n)
		}
		set(&o, "number of Workers", &o.workers, n)
		return o
	}
}

// Coalesce has a new event replace the queued one with its [Key], and take its place in line. The replaced one
// is Superseded, which is no failure. An event that the handler has been given is never replaced.
//
// The capacity then counts keys: a replacement needs no room, and a new key that finds none meets [OnFull].
// Without a Key all events have the same, and Coalesce needs capacity 1 and no [Workers], so that a forgotten
// Key cannot fold everything into one event.
func Coalesce() SubscribeOption {
	return func(o options) options {
		o.coalesce = true
		return o
	}
}

// A keyOption is the function that was given to Key, whatever its types.
type keyOption interface{ takes() reflect.Type }

// A keyer is a keyOption for events of type T.
type keyer[T any] interface {
	choose(T, *choice) (bool, error)
	newBuffer(*Subscription, *options) buffer[T]
}

type keyFunc[T any, K comparable] func(T) K

func (keyFunc[T, K]) takes() reflect.Type { return reflect.TypeFor[T]() }

func (keyFunc[T, K]) newBuffer(s *Subscription, o *options) buffer[T] {
	return newKeyedBuffer[T, K](s, o)
}

// choose leaves the key of v in c. It panics if the function does, or if the key cannot be hashed.
func (f keyFunc[T, K]) choose(v T, c *choice) (bool, error) {
	k := f(v)
	if holdsNaN(k) {
		return false, invalid("a key that holds NaN equals no other")
	}
	c.key = boxKey(c, k)
	return true, nil
}

// checkKey rejects a Key for another type than T.
func checkKey[T any](o *options) {
	if _, ok := o.key.(keyer[T]); !ok && o.key != nil {
		want := reflect.TypeFor[T]()
		o.reject("Key takes a %v, but the events are of type %v: give it a func(%[2]v)", o.key.takes(), want)
	}
}
