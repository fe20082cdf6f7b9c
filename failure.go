package eventbus

import (
	"errors"
	"fmt"

	"github.com/eventbus/eventbus/internal/usercode"
)

// A Delivery identifies one event on its way to one subscription.
type Delivery struct {
	Topic        string
	Sequence     uint64
	Subscription SubscriptionID // 0 in the failure of an index's key function
	Name         string         // of the subscription, or of that key function
	Mode         Mode
}

// A Failure is an event that a subscription did not handle successfully.
type Failure struct {
	Delivery
	// Value is the payload as it was published, whatever the source made of it.
	Value any
	// Err is the handler's error or a [*PanicError]. For an event that never reached the handler, it
	// is [ErrQueueFull], [ErrExpired] or [ErrClosed].
	Err error
}

func (f *Failure) Error() string {
	return fmt.Sprintf("eventbus: event %d of %q to %q: %v", f.Sequence, f.Topic, f.Name, f.Err)
}

// Unwrap returns Err.
func (f *Failure) Unwrap() error { return f.Err }

// A PanicError is a panic that the bus recovered.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // of the goroutine, at the panic
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

var errGoexit = errors.New("the handler called runtime.Goexit")

// interruption is the error of user code that did not return, given the result of recover.
func interruption(recovered any) error {
	if recovered == nil {
		return errGoexit
	}
	return (*PanicError)(usercode.Recovered(recovered))
}

// try calls f, and returns its panic as an error.
func try(f func()) error {
	if p := usercode.Try(f); p != nil {
		return (*PanicError)(p)
	}
	return nil
}
