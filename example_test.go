package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eventbus/eventbus"
)

type Order struct {
	ID    string
	Total int
}

// say returns a handler that prints a word and the order's id.
func say(word string) eventbus.Handler[Order] {
	return func(_ context.Context, o Order) error {
		fmt.Println(word, o.ID)
		return nil
	}
}

func Example() {
	type Order struct{ ID string }
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders.placed")

	orders.Subscribe(func(_ context.Context, o Order) error { // in the publisher's goroutine
		return fmt.Errorf("card declined for %s", o.ID)
	}, eventbus.Named("billing"))
	orders.Subscribe(func(_ context.Context, o Order) error { // in the background
		fmt.Println("receipt for", o.ID)
		return nil
	}, eventbus.Async(1024))

	report, _ := orders.Publish(ctx, Order{ID: "A-1"})
	bus.Shutdown(ctx) // waits for the receipt
	fmt.Println(report.Queued, "queued;", report.Err())
	// Output:
	// receipt for A-1
	// 1 queued; eventbus: event 1 of "orders.placed" to "billing": card declined for A-1
}

func ExampleTopic_Publish() {
	bus := eventbus.New(eventbus.OnFailure(func(context.Context, *eventbus.Failure) {}))
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	orders.Subscribe(func(context.Context, Order) error { panic("no tax table") }, eventbus.Named("tax"))
	orders.Subscribe(say("billed"))

	report, err := orders.Publish(context.Background(), Order{ID: "A-1"})
	fmt.Println(report.Succeeded, report.Failed, err)

	var failure *eventbus.Failure
	if errors.As(report.Err(), &failure) {
		fmt.Println(failure.Name, "failed:", failure.Err)
	}
	// Output:
	// billed A-1
	// 1 1 <nil>
	// tax failed: panic: no tax table
}

func ExampleAsync() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	// With Block, a publisher that gets ahead of the handler waits, and nothing is dropped.
	orders.Subscribe(say("shipped"), eventbus.Async(1), eventbus.OnFull(eventbus.Block))

	for _, id := range []string{"A-1", "A-2", "A-3"} {
		orders.Publish(ctx, Order{ID: id})
	}
	bus.Flush(ctx)
	// Output:
	// shipped A-1
	// shipped A-2
	// shipped A-3
}

func ExampleBus_Drain() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	audit, _ := orders.Subscribe(say("audited"), eventbus.Buffered(16))
	for _, id := range []string{"A-1", "A-2", "A-3"} {
		orders.Publish(ctx, Order{ID: id})
	}

	drained, _ := bus.Drain(ctx, audit.ID(), 2)
	fmt.Println(drained.Remaining, "left")
	// Output:
	// audited A-1
	// audited A-2
	// 1 left
}

func ExampleOnFull() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	latest, _ := orders.Subscribe(say("latest is"), eventbus.Buffered(1), eventbus.OnFull(eventbus.DropOldest))
	for _, id := range []string{"A-1", "A-2", "A-3"} {
		orders.Publish(ctx, Order{ID: id})
	}

	bus.Drain(ctx, latest.ID(), 10)
	fmt.Println(latest.Stats().Dropped, "dropped")
	// Output:
	// latest is A-3
	// 2 dropped
}

func ExampleOnce() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	large := orders.Where(func(o Order) bool { return o.Total >= 1000 })
	large.Subscribe(say("the first large order is"), eventbus.Once())

	orders.Publish(ctx, Order{"A-1", 20})
	orders.Publish(ctx, Order{"A-2", 5000})
	orders.Publish(ctx, Order{"A-3", 9000})
	// Output: the first large order is A-2
}

func ExampleMatch() {
	ctx, bus := context.Background(), eventbus.New()
	eventbus.Match[any](bus, "orders.>").Subscribe(func(_ context.Context, e eventbus.Event[any]) error {
		fmt.Println(e.Sequence, e.Topic, e.Value)
		return nil
	})

	placed, _ := eventbus.NewTopic[Order](bus, "orders.placed")
	logins, _ := eventbus.NewTopic[string](bus, "users.login")
	refunds, _ := eventbus.NewTopic[int](bus, "orders.refund.sent")
	placed.Publish(ctx, Order{"A-1", 20})
	logins.Publish(ctx, "u1")
	refunds.Publish(ctx, 20)
	// Output:
	// 1 orders.placed {A-1 20}
	// 3 orders.refund.sent 20
}

func ExampleOfType() {
	ctx, bus := context.Background(), eventbus.New()
	elapsed, _ := eventbus.NewTopic[fmt.Stringer](bus, "calendar")
	eventbus.OfType[time.Month](elapsed).Subscribe(func(_ context.Context, m time.Month) error {
		fmt.Println("month", int(m))
		return nil
	})

	elapsed.Publish(ctx, time.Friday)
	elapsed.Publish(ctx, time.March)
	// Output: month 3
}

func ExampleIndex() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	byID := eventbus.NewIndex(orders, func(o Order) string { return o.ID })
	byID.Equal("A-2").Subscribe(say("tracking"))

	orders.Publish(ctx, Order{ID: "A-1"})
	orders.Publish(ctx, Order{ID: "A-2"})
	// Output: tracking A-2
}

func ExampleRangeIndex() {
	type Trade struct {
		Symbol string
		Shares int
	}
	ctx, bus := context.Background(), eventbus.New()
	trades, _ := eventbus.NewTopic[Trade](bus, "trades")
	bySize := eventbus.NewRangeIndex(trades, func(t Trade) (string, int) { return t.Symbol, t.Shares })
	bySize.AtLeast("AAPL", 5000).Subscribe(func(_ context.Context, t Trade) error {
		fmt.Println("block trade:", t)
		return nil
	})

	trades.Publish(ctx, Trade{"AAPL", 100})
	trades.Publish(ctx, Trade{"MSFT", 9000})
	trades.Publish(ctx, Trade{"AAPL", 5000})
	// Output: block trade: {AAPL 5000}
}

func ExampleBus_Shutdown() {
	bus := eventbus.New()
	placed, _ := eventbus.NewTopic[Order](bus, "orders.placed")
	packed, _ := eventbus.NewTopic[Order](bus, "orders.packed")
	packed.Subscribe(say("shipped"), eventbus.Async(16))
	placed.Subscribe(func(ctx context.Context, o Order) error {
		_, err := packed.Publish(ctx, o) // with the handler's context, so admitted during shutdown
		return err
	}, eventbus.Async(16))
	placed.Publish(context.Background(), Order{ID: "A-1"})

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(bus.Shutdown(ctx))
	_, err := placed.Publish(ctx, Order{ID: "A-2"})
	fmt.Println(err)
	// Output:
	// shipped A-1
	// <nil>
	// eventbus: publish to "orders.placed": bus closed
}

func ExampleBus_Subscriptions() {
	bus := eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	orders.Subscribe(say("audited"), eventbus.Buffered(16), eventbus.Named("audit"))
	orders.Publish(context.Background(), Order{ID: "A-1"})

	for s := range bus.Subscriptions() {
		fmt.Printf("%s on %s: %v, %d of %d\n", s.Name, s.Source, s.Mode, s.Depth, s.Capacity)
	}
	// Output: audit on orders: buffered, 1 of 16
}

func ExampleWithHooks() {
	bus := eventbus.New(eventbus.WithHooks(eventbus.Hooks{
		Handle: func(ctx context.Context, d eventbus.Delivery) (context.Context, func(error)) {
			fmt.Println("begin", d.Name)
			return ctx, func(err error) { fmt.Println("end", d.Name, err) }
		},
	}))
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	orders.Subscribe(say("billed"), eventbus.Named("billing"))

	orders.Publish(context.Background(), Order{ID: "A-1"})
	// Output:
	// begin billing
	// billed A-1
	// end billing <nil>
}
