// Package eventbus is a typed, in-process event bus.
package eventbus

import "context"

// A Handler receives events.
type Handler[T any] func(context.Context, T) error
