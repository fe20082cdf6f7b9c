// Package usercode calls functions that users supply, for the bus and for streams alike: it captures
// their panics, and runs chains of hooks.
package usercode

import "runtime/debug"

// A Panic is a recovered panic. A pointer to one converts to an *eventbus.PanicError.
type Panic struct {
	Value any
	Stack []byte
}

// Recovered describes a result of recover that is not nil. Call it from the deferred function, while
// the frames that panicked are still on the stack.
func Recovered(value any) *Panic { return &Panic{value, debug.Stack()} }

// Try calls f, and returns its panic, or nil if it had none.
func Try(f func()) (p *Panic) {
	defer func() {
		if value := recover(); value != nil {
			p = Recovered(value)
		}
	}()
	f()
	return nil
}
