package eventbus

import (
	"context"
	"errors"
	"sync"
)

var errNoSet = invalid("the SubscriptionSet is nil")

// A SubscriptionSet holds the subscriptions of one component, to check and to stop together:
//
//	var set eventbus.SubscriptionSet
//	set.Add(orders.Subscribe(bill, eventbus.Async(1024)))
//	set.Add(invoices.Subscribe(mail, eventbus.Async(1024)))
//	if err := set.Err(); err != nil { … }
//
// The zero value is ready, and safe for concurrent use. It must not be copied once used.
type SubscriptionSet struct {
	mu      sync.Mutex
	members []*Subscription
	errs    []error
	closed  bool
}

// Add takes the results of a Subscribe. Once Shutdown or Unsubscribe has been called, it unsubscribes
// what it is given, and records [ErrClosed].
func (s *SubscriptionSet) Add(sub *Subscription, err error) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !sub.valid() && err == nil:
		err = refuse("add to set", errNoSubscription)
	case !sub.valid():
	case s.closed:
		sub.Unsubscribe()
		err = errors.Join(err, refuseOn("add to a stopped set", sub.name, ErrClosed))
	default:
		s.members = append(s.members, sub)
	}
	if err != nil {
		s.errs = append(s.errs, err)
	}
}

// Err joins the errors that Add has recorded, and is nil if there is none.
func (s *SubscriptionSet) Err() error {
	if s == nil {
		return refuse("check set", errNoSet)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.errs...)
}

// Shutdown calls [Subscription.Shutdown] on one member after another, in the order that they were added, so
// a later one still gets the events that an earlier one publishes as it finishes. An error does not stop
// it. If ctx ends first, one [*ShutdownError] covers all the members that were cut short.
func (s *SubscriptionSet) Shutdown(ctx context.Context) error {
	switch {
	case s == nil:
		return refuse("shut down set", errNoSet)
	case ctx == nil:
		return refuse("shut down set", errNilContext)
	}
	var (
		errs []error
		all  ShutdownError
		busy []string
	)
	for _, sub := range s.close() {
		err := sub.Shutdown(ctx)
		if cut := (*ShutdownError)(nil); errors.As(err, &cut) {
			all.Abandoned, all.Err = all.Abandoned+cut.Abandoned, cut.Err
			busy = append(busy, sub.name)
		} else if err != nil {
			errs = append(errs, err)
		}
	}
	if len(busy) > 0 {
		all.busy = listNames(busy)
		errs = append(errs, &all)
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// Unsubscribe calls [Subscription.Unsubscribe] on every member, which discards what they have queued.
func (s *SubscriptionSet) Unsubscribe() {
	if s == nil {
		return
	}
	for _, sub := range s.close() {
		sub.Unsubscribe()
	}
}

func (s *SubscriptionSet) close() []*Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.members
}
