package eventbus

import "cmp"

func (s source[T]) Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error) {
	o := optionsOf(opts)
	if h == nil {
		o.reject("nil handler")
	}
	sub, err := s.newSubscription(&o)
	if err != nil {
		return nil, err
	}
	to, call := sink[T]{sub: sub}, handler[T]{plain: h}.inHooks(sub)
	switch {
	case o.mode != ModeSync:
		to.buffer = newBuffer(sub, &o, call)
	case o.once:
		to.full = call.handle
	default:
		to.handler = call
	}
	return sub.start(s.connect(to), codeOf(h))
}

// newSubscription makes a subscription that the bus does not know of yet, or reports the first mistake.
func (s source[T]) newSubscription(o *options) (*Subscription, error) {
	switch err := cmp.Or(s.err, o.err); {
	case s.origin == nil:
		return nil, refuse("subscribe", err)
	case err != nil:
		return nil, refuseOn("subscribe to", s.origin.name, err)
	}
	return &Subscription{bus: s.origin.bus, origin: s.origin, name: o.name, mode: o.mode, once: o.once}, nil
}

// start registers the subscription and attaches its routes. The handler's code gives the default name.
func (s *Subscription) start(routes attachment, handler uintptr) (*Subscription, error) {
	b := s.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.lifecycle.open() {
		return nil, refuseOn("subscribe to", s.origin.name, ErrClosed)
	}
	b.registry.addSubscription(s, handler)
	s.attachment = routes
	routes.attachLocked()
	return s, nil
}
