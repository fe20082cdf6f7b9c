// Package spare keeps memory for reuse without keeping it alive, so that an idle owner gives it back
// with no timer. Unlike a sync.Pool, it has one owner, and lets go at the very next collection.
package spare

import "weak"

// A Spare remembers one T for as long as something else refers to it, and then until the garbage
// collector next runs. The zero Spare is ready.
type Spare[T any] struct{ pointer weak.Pointer[T] }

// Get returns the T of the last call if it is still there, and otherwise a new one.
func (s *Spare[T]) Get() *T {
	v := s.pointer.Value()
	if v == nil {
		v = new(T)
		s.pointer = weak.Make(v)
	}
	return v
}
