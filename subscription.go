package eventbus

// A SubscriptionID identifies a subscription within its bus. It is opaque, and never 0.
type SubscriptionID uint64

// A Subscription is a handler's standing claim on the events of a [Source].
//
// It lasts until Shutdown or Unsubscribe, until its [Once] event is settled, until [Disconnect] cuts it off or
// until the bus closes. Losing the pointer does not end it.
type Subscription struct {
	bus    *Bus
	id     SubscriptionID
	name   string
	origin *origin
	queue  *queue // nil in ModeSync

	// Guarded by bus.mu. A subscription is first sealed, and takes no more events; it ends when
	// those that it has taken are settled.
	attachment attachment    // nil once sealed
	reason     error         // why it was sealed
	done       chan struct{} // made on demand
	failed     uint64        // in ModeSync; a queue has its own counts
	log        throttle
	owed       bool // a sync Once handler has an event to finish
	unlisted   bool
	ended      bool

	mode      Mode
	once      bool
	drainable bool // by Drain: it is Buffered, and no Chan
}

// A listedSubscription is a subscription as a member of the bus's list.
type listedSubscription Subscription

// Gone reports whether the subscription has left the list.
func (l *listedSubscription) Gone() bool { return l.unlisted }

func (s *Subscription) valid() bool { return s != nil && s.bus != nil }

// ID returns the id that [Bus.Drain] takes, and that failures and stats show.
func (s *Subscription) ID() SubscriptionID {
	if s == nil {
		return 0
	}
	return s.id
}

// Unsubscribe ends the subscription and discards what it has queued. It never waits, may be
// repeated, and is safe in a handler. A queued handler that has started finishes, and a sync handler
// still gets an event that was admitted before the call. To lose nothing, or to know that the handler has
// stopped, use [Subscription.Shutdown].
func (s *Subscription) Unsubscribe() {
	if !s.valid() {
		return
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	s.unsubscribeLocked()
	s.bus.waiters.serve()
}

func (s *Subscription) unsubscribeLocked() {
	if s.ended || s.unlisted {
		return
	}
	s.reason, s.owed = nil, false
	s.unlistLocked()
	if s.queue != nil {
		s.queue.discardLocked()
	}
	s.sealLocked(nil)
}

// Ready returns a channel that holds a token when a [Buffered] subscription may have events to drain.
// The token is set when an event is queued and when a Drain leaves some behind, so a loop that drains
// once for each token misses nothing. In the other modes, and for a [Chan], the channel is never ready.
func (s *Subscription) Ready() <-chan struct{} {
	if !s.valid() || !s.drainable {
		return nil
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	q := s.queue
	if q.ready == nil {
		q.ready, q.attended = make(chan struct{}, 1), false
		q.remindLocked()
	}
	return q.ready
}

// Done returns a channel that is closed when the subscription has ended and no queued handler of its
// own still runs. It does not wait for sync handlers, which belong to their publishers;
// [Subscription.Shutdown] does.
func (s *Subscription) Done() <-chan struct{} {
	if !s.valid() {
		done := make(chan struct{})
		close(done)
		return done
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	return s.doneLocked()
}

func (s *Subscription) doneLocked() <-chan struct{} {
	if s.done == nil {
		s.done = make(chan struct{})
		if s.ended {
			close(s.done)
		}
	}
	return s.done
}

// Err says why the subscription ended: [ErrQueueFull] if [Disconnect] cut it off, [ErrClosed] if the
// bus closed or a shutdown dropped its events, and nil if its own Shutdown, Unsubscribe or [Once] ended
// it. It is nil until Done is closed.
func (s *Subscription) Err() error {
	if !s.valid() {
		return nil
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	if !s.ended {
		return nil
	}
	return s.reason
}

func (s *Subscription) sealedLocked() bool { return s.attachment == nil }

// sealLocked closes the subscription's routes. The first reason stands. Publishers that waited for its room
// go on at the next call of waitList.serve.
func (s *Subscription) sealLocked(reason error) {
	if !s.sealedLocked() {
		s.attachment.detachLocked()
		s.attachment, s.reason = nil, reason
		if s.queue != nil {
			s.bus.waiters.recheck(s.queue)
			s.queue.hurryLocked()
		}
	}
	s.endIfSettledLocked()
}

// spendLocked seals a Once subscription that has just been given its event.
func (s *Subscription) spendLocked() {
	s.owed = s.mode == ModeSync
	s.sealLocked(nil)
}

func (s *Subscription) endIfSettledLocked() {
	q := s.queue
	if s.ended || !s.sealedLocked() || s.owed || q != nil && (q.busy || q.depth() > 0) {
		return
	}
	s.ended = true
	s.unlistLocked()
	if q != nil {
		q.freeLocked()
		delete(s.bus.registry.buffered, s.id)
	}
	if s.done != nil {
		close(s.done)
	}
}

func (s *Subscription) unlistLocked() {
	if !s.unlisted {
		s.unlisted = true
		s.bus.registry.subscriptions.Left()
	}
}
