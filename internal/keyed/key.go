package keyed

// A Key carries a key of any type through code that does not know the type. Unlike an interface that
// holds the key itself, it can be used again, so that passing a key allocates nothing.
type Key interface {
	// Value returns the key.
	Value() any
	// Clear lets go of it.
	Clear()
}

// A Box is the [Key] for keys of type K.
type Box[K comparable] struct{ Key K }

// Value implements [Key].
func (b *Box[K]) Value() any { return b.Key }

// Clear implements [Key].
func (b *Box[K]) Clear() { *b = Box[K]{} }

// unbox takes nil for the zero key.
func unbox[K comparable](key Key) (k K) {
	if key != nil {
		k = key.(*Box[K]).Key
	}
	return k
}
