package eventbus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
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
	return &PanicError{Value: recovered, Stack: debug.Stack()}
}

// try calls f, and returns its panic as an error.
func try(f func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = interruption(cause)
		}
	}()
	f()
	return nil
}

// An incident is a failure that OnFailure or the log has yet to be told of.
type incident struct {
	failure *Failure
	note
}

func (s *Subscription) delivery(topic string, sequence uint64) Delivery {
	return Delivery{Topic: topic, Sequence: sequence, Subscription: s.id, Name: s.name, Mode: s.mode}
}

func (s *Subscription) incident(e entry[any], n note, err error) incident {
	return incident{&Failure{s.delivery(s.topicOf(&n), e.sequence), e.value, err}, n}
}

// topicOf names the topic of an event, whose note may be nil.
func (s *Subscription) topicOf(n *note) string {
	if n == nil || n.topic == nil {
		return s.source
	}
	return n.topic.name
}

// The least time between two lines in the log about one subscription.
const logInterval = time.Second

// A throttle is the time of the last such line, made odd so that zero can mean never.
type throttle time.Duration

// tellsLocked decides whether anyone is to be told of a failure. Deciding first keeps a flood of
// drops that nobody hears of from allocating.
func (b *Bus) tellsLocked(last *throttle, echo bool) bool {
	if b.onFailure != nil && !echo {
		return true
	}
	now := throttle(b.now()) | 1
	if *last != 0 && time.Duration(now-*last) < logInterval {
		return false
	}
	*last = now
	return true
}

func (s *Subscription) tellsLocked(echo bool) bool { return s.bus.tellsLocked(&s.log, echo) }

// tell passes each incident to OnFailure or to the log, even if one of them exits the goroutine. It runs
// within the given scope or bare scope.
func (b *Bus) tell(handler context.Context, incidents []incident) {
	if len(incidents) == 0 {
		return
	}
	s, ok := handler.(*scope)
	if !ok {
		s = &scope{Context: handler}
		s.who = b.callerOf(handler)
		defer s.end()
	}
	defer func() { b.tell(handler, incidents) }()
	for len(incidents) > 0 {
		in := incidents[0]
		incidents = incidents[1:]
		b.guard(s, "OnFailure", func() {
			ctx := newEventContext(s, in.values, true)
			if b.onFailure != nil && !in.echo {
				b.onFailure(ctx, in.failure)
			} else {
				b.logFailure(ctx, in.failure)
			}
		})
	}
}

// logFailure leaves the payload out, as it may be large or private.
func (b *Bus) logFailure(ctx context.Context, f *Failure) {
	level, message := slog.LevelError, "eventbus: event failed"
	//nolint:errorlint // a handler's error that wraps one of these is still a failure
	switch f.Err {
	case ErrQueueFull, ErrClosed:
		level, message = slog.LevelWarn, "eventbus: event dropped"
	case ErrExpired:
		level, message = slog.LevelWarn, "eventbus: event expired"
	}
	b.log(ctx, level, message, f.Err,
		slog.String("topic", f.Topic), slog.Uint64("sequence", f.Sequence),
		slog.String("subscription", f.Name), slog.Uint64("id", uint64(f.Subscription)))
}

// guard calls user code that has nobody to report its panic to but the log.
func (b *Bus) guard(ctx context.Context, what string, f func()) {
	if err := try(f); err != nil {
		b.log(ctx, slog.LevelError, "eventbus: "+what+" panicked", err)
	}
}

func (b *Bus) log(ctx context.Context, level slog.Level, message string, err error, attrs ...slog.Attr) {
	logger := b.logger
	if logger == nil {
		logger = slog.Default()
	}
	// If the logger itself panics, there is nowhere left to say so.
	_ = try(func() {
		attrs = append(attrs, slog.Any("error", err))
		if panicked := (*PanicError)(nil); errors.As(err, &panicked) {
			attrs = append(attrs, slog.String("stack", string(panicked.Stack)))
		}
		logger.LogAttrs(ctx, level, message, attrs...)
	})
}
