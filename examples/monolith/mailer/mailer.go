// Package mailer sends a receipt for every order.
package mailer

import (
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
)

// Start has send called for eight customers at a time, and for each one's orders in turn. When the
// mail server falls behind, publishers wait, and so does every other subscriber to the orders. A receipt
// is given up after five attempts. One that timed out may have arrived all the same, and so come twice.
func Start(orders eventbus.Source[events.Order], send eventbus.Handler[events.Order]) (*eventbus.Subscription, error) {
	return orders.Subscribe(send, eventbus.Named("mailer"),
		eventbus.Async(256), eventbus.OnFull(eventbus.Block),
		eventbus.Workers(8), eventbus.Key(func(o events.Order) string { return o.Customer }),
		eventbus.HandlerTimeout(200*time.Millisecond), // short, for the demonstration's sake
		eventbus.Retry(5, 10*time.Millisecond))
}
