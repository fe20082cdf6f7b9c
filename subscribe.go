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
	to := sink[T]{sub: sub}
	switch {
	case o.mode != ModeSync:
		buffer := newBuffer[T](sub, &o)
		buffer.setHandler(newHandler(h, sub, &o))
		to = buffer.sink()
	case o.once: // only the full form has its end recorded
		to.full = newHandler(h, sub, &o).handle
	default:
		to.handler = newHandler(h, sub, &o)
	}
	return sub.start(s.connect(to), codeOf(h))
}

// newSubscription makes a subscription that the bus does not know of yet, or reports the first mistake.
func (s source[T]) newSubscription(o *options) (*Subscription, error) {
	if s.origin == nil {
		return nil, refuse("subscribe", s.err)
	}
	checkKey[T](o)
	o.checkCombination(s.origin)
	if err := cmp.Or(s.err, o.err); err != nil {
		return nil, refuseOn("subscribe to", s.origin.name, err)
	}
	return &Subscription{
		bus: s.origin.bus, origin: s.origin, name: o.name,
		mode: o.mode, once: o.once, drainable: o.mode == ModeBuffered && !o.channel,
	}, nil
}

// start registers the subscription, attaches its routes and adds any kept events. The handler's code gives
// the default name.
func (s *Subscription) start(routes attachment, handler uintptr) (*Subscription, error) {
	b := s.bus
	b.mu.Lock()
	if !b.lifecycle.open() {
		b.mu.Unlock()
		return nil, refuseOn("subscribe to", s.origin.name, ErrClosed)
	}
	b.registry.addSubscription(s, handler)
	if s.origin.kept {
		s.queue.beginLoadingLocked()
	}
	s.attachment = routes
	routes.attachLocked()
	b.mu.Unlock()

	if s.origin.kept {
		s.queue.load()
	}
	return s, nil
}
