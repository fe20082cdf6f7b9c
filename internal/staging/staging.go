// Package staging is what contrib/outbox needs of packages eventbus, stream and otelbus for an event
// that waits in a database first, and users do not. Each of those sets its own variables here.
package staging

import (
	"context"

	"github.com/eventbus/eventbus/internal/driver"
)

// A Codec checks and encodes events as a durable stream would. Its errors wrap ErrInvalid or ErrTooLarge.
type Codec[T any] interface {
	// Encode validates v and the attributes in e. It then sets e.Data, and derives a key and an ID
	// that are missing. The entry shares no memory with the caller afterwards.
	Encode(ctx context.Context, e *driver.Entry, v T) error
	// Decode returns the value that data holds, if that is valid.
	Decode(data []byte) (T, error)
	// CheckHeaders refuses headers beyond a stream's limits.
	CheckHeaders(headers map[string]string) error
}

// NewCodec checks a name and a stream.Config[T] as stream.Open does, and returns their Codec[T].
// Package stream sets it. A variable cannot be generic, hence the two uses of any.
var NewCodec func(name string, config any) (codec any, err error)

// An Audience is who listens to a topic at one moment.
type Audience struct {
	Present bool   // it has a subscription, a State or a Table
	Joined  uint64 // rises with each new subscription
}

// AudienceOf takes a *eventbus.Topic[T]. Package eventbus sets it.
var AudienceOf func(topic any) Audience

// These carry a trace in an event's headers. They do nothing unless the program imports package
// otelbus, which sets them.
var (
	// InjectTrace adds the trace of ctx to headers, unless they hold one.
	InjectTrace = func(_ context.Context, _ map[string]string) {}
	// ExtractTrace returns ctx with the trace that headers hold.
	ExtractTrace = func(ctx context.Context, _ map[string]string) context.Context { return ctx }
)
