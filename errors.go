package eventbus

import (
	"errors"
	"fmt"
)

// The bus wraps these in errors that name the topic or subscription. Test for them with [errors.Is].
var (
	// ErrClosed means that the bus is closed or shutting down.
	ErrClosed = errors.New("bus closed")
	// ErrInvalid means that a call was misused. The message says how.
	ErrInvalid = errors.New("invalid argument")
	// ErrTypeMismatch means that a topic's name is taken by another payload type.
	ErrTypeMismatch = errors.New("payload type mismatch")
	// ErrDepthExceeded means that a publish was nested in 32 others.
	ErrDepthExceeded = errors.New("publishes nested more than 32 deep")
	// ErrAlreadyDraining means that another [Bus.Drain] of the subscription has not returned.
	ErrAlreadyDraining = errors.New("already being drained")
	// ErrWouldDeadlock means that a call would have waited for its own caller.
	ErrWouldDeadlock = errors.New("would deadlock")
	// ErrQueueFull means that a queue had no room for an event.
	ErrQueueFull = errors.New("queue full")
	// ErrExpired means that an event waited in a queue for longer than its [MaxAge].
	ErrExpired = errors.New("event expired")
)

var (
	errNoBus      = invalid("the bus is nil or was not made by New")
	errNoTopic    = invalid("the topic is nil or was not made by NewTopic")
	errNilContext = invalid("nil context")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// refuse is the error of an action that did not happen.
func refuse(action string, cause error) error {
	return fmt.Errorf("eventbus: %s: %w", action, cause)
}

// refuseOn is refuse for an action on something with a name.
func refuseOn(action, name string, cause error) error {
	return fmt.Errorf("eventbus: %s %q: %w", action, name, cause)
}
