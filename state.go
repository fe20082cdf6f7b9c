package eventbus

// A State keeps the last event of a topic. It is a [Table] with a single key, and a [Source] on the same
// terms: a subscription gets the kept event, if there is one, and then every later one. To follow the
// current value, and skip those that are already out of date:
//
//	config.Subscribe(apply, eventbus.Async(1), eventbus.Coalesce())
type State[T any] struct{ table *Table[T, struct{}] }

// NewState returns the state of t. A topic has one, which every call returns. It keeps the events whose
// publish begins after the first call.
func NewState[T any](t *Topic[T]) *State[T] {
	s := &State[T]{newTable(t, func(T) struct{} { return struct{}{} }, nil)}
	if !t.valid() {
		return s
	}
	t.bus.mu.Lock()
	defer t.bus.mu.Unlock()
	if t.state == nil {
		t.state = s
		t.addTableLocked(s.table)
	}
	return t.state.(*State[T])
}

// Get returns the last event, and reports whether there has been one.
func (s *State[T]) Get() (T, bool) { return s.asTable().Get(struct{}{}) }

// Where returns the events of the state for which keep is true. See [Source].
func (s *State[T]) Where(keep func(T) bool) Source[T] { return s.resolve().Where(keep) }

// Subscribe has h called for the kept event, and then for every later one. See [Table] for what it needs.
func (s *State[T]) Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error) {
	return s.resolve().Subscribe(h, opts...)
}

func (s *State[T]) resolve() source[T] { return s.asTable().resolve() }

func (s *State[T]) asTable() *Table[T, struct{}] {
	if s == nil {
		return nil
	}
	return s.table
}
