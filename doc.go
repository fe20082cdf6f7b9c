// Package eventbus is a typed, in-process event bus that accounts for every event.
//
// Make a [Bus], make a [Topic] on it for each kind of event, subscribe handlers and publish:
//
//	bus := eventbus.New()
//	orders, err := eventbus.NewTopic[Order](bus, "orders.placed")
//
//	orders.Subscribe(bill)                              // in the publisher's goroutine
//	orders.Subscribe(sendReceipt, eventbus.Async(1024)) // in the background
//
//	report, err := orders.Publish(ctx, order)
//	err = bus.Shutdown(ctx)
//
// A subscription joins a selection of events to a way of delivering them. The selections are a topic,
// [Source.Where], [OfType], [Match], [Merge], [Index] and [RangeIndex]; a [State] or a [Table] gives the
// current values first. Delivery is sync, [Buffered] or [Async], to a handler, to a batch handler
// ([SubscribeBatch]) or to a channel ([Chan]). The options [Workers], [Key], [Coalesce], [Linger],
// [HandlerTimeout] and [Retry] combine, and Subscribe refuses a combination that makes no sense.
//
// The bus keeps nothing across a restart. For replay and durability, see package stream.
//
// # Admission
//
// A publish either admits its event or returns an error, and then no sequence number is used, nothing
// is queued and no handler is called. A handler cannot veto an event: its failure is in the [Report].
// A cancelled context neither stops a publish nor skips a handler.
//
// Predicates and key functions run first, each at most once. A subscription is offered every event that
// it selects whose publish began after Subscribe returned.
//
// # Order
//
// Events are numbered from 1 across the whole bus, with no holes, and every queue holds them in that
// order, except that under Coalesce an event takes the place of the one that it replaces.
//
// Sync recipients are fixed at admission and called in the order that they subscribed: one that
// is removed meanwhile still gets the event, and one that is added does not.
//
// A queued handler has one call at a time, unless it has Workers. A sync handler runs in as many goroutines
// as publish to it, and has no order among concurrent publishers.
//
// # Queues
//
// A queue never holds more than its capacity, besides the kept events of a State or a Table, and an event
// leaves it when its handler starts. By default a full queue drops the new event, for its own subscription
// only; [OnFull] offers three other policies, of which only [Block] can make a publisher wait. Every event
// offered to a queue ends in exactly one of the six [Counts]. An idle subscription has no timer, and no
// goroutine unless it is a Chan.
//
// # Waiting for room
//
// Publishers that wait for the same queues are admitted in order, and a newcomer takes only room that they
// leave over. One that needs several queues gets in provided that each keeps taking events; while one of them
// is stuck, publishers that need only the others go on. Fairness only delays: a publisher takes room that is
// held for another if its context has ended, or if waiting would be [ErrWouldDeadlock]. A wait that has
// lasted five seconds is logged, at most once a second for each subscription.
//
// # Failures
//
// A handler that returns an error, panics or calls [runtime.Goexit] has failed. That is counted, and
// other handlers and later events go on. Every failed, dropped or expired event goes to [OnFailure]
// with its payload. Without OnFailure it is logged instead, at most once a second for each subscription,
// except that what [DropOldest] evicts is only counted.
//
// Misuse is [ErrInvalid], never a panic, except in [MustTopic].
//
// # Handlers and their contexts
//
// No user code runs under the bus's mutex, so a handler may publish, subscribe, unsubscribe and drain.
// It should pass on its context, which is how the bus knows it for a handler. That is what limits nesting
// to 32 publishes ([ErrDepthExceeded]), refuses a wait that could never end ([ErrWouldDeadlock]) and
// admits follow-up events during a shutdown. Through a fresh context the bus sees none of this.
// A Buffered handler starts at the depth of its drainer, and an Async one at 0.
//
// A context counts as a handler's, in any goroutine, until the Publish or Drain that made it returns or
// its Async queue goes idle. After that it is an ordinary context, which may be kept and used for ever.
// Contexts are allocated 16 at a time, so one that is kept may keep those of 15 other publishes alive.
//
// A sync handler's context derives from the publisher's. A queued handler's has the publisher's values,
// but the cancellation, deadline and cause of its drainer. For Async, only a Shutdown that runs out of time
// cancels it; if its subscription ended while the bus was open, that may not wake what already waits on it.
// When queued handlers publish one after another, values are passed on through 32 queues. After that the
// older ones are let go, so that an endless chain holds bounded memory.
//
// # Ending
//
// [Subscription.Unsubscribe] and [Bus.Close] never wait. [Bus.Flush] waits for the Async queues, and
// [Bus.Shutdown] waits for all work in progress before it closes the bus. [Subscription.Shutdown] does the
// same for one subscription, and a [SubscriptionSet] for those of one component.
//
// # Testing
//
// A bus shares no goroutine, channel or timer with another, so one that is made inside a
// [testing/synctest] bubble works there, with its clock.
package eventbus
