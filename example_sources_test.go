package eventbus_test

import (
	"context"
	"fmt"

	"github.com/eventbus/eventbus"
)

func ExampleMustTopic() {
	bus := eventbus.New()
	orders := eventbus.MustTopic[Order](bus, "orders.placed")
	orders.Subscribe(say("billed"))

	// The same name and type give the same topic. Another type would panic.
	eventbus.MustTopic[Order](bus, "orders.placed").Publish(context.Background(), Order{ID: "A-1"})
	// Output: billed A-1
}

type (
	OrderEvent interface{ OrderID() string }
	Placed     struct{ ID string }
	Paid       struct{ ID string }
)

func (p Placed) OrderID() string { return p.ID }
func (p Paid) OrderID() string   { return p.ID }

func ExampleMerge() {
	ctx, bus := context.Background(), eventbus.New()
	placed := eventbus.MustTopic[Placed](bus, "orders.placed")
	paid := eventbus.MustTopic[Paid](bus, "orders.paid")
	audit := func(_ context.Context, e OrderEvent) error {
		fmt.Printf("%T %s\n", e, e.OrderID())
		return nil
	}
	both := eventbus.Merge(eventbus.OfType[OrderEvent](placed), eventbus.OfType[OrderEvent](paid))
	both.Subscribe(audit, eventbus.Async(1024))

	placed.Publish(ctx, Placed{"A-1"})
	paid.Publish(ctx, Paid{"A-1"})
	placed.Publish(ctx, Placed{"A-2"})
	bus.Flush(ctx)
	// Output:
	// eventbus_test.Placed A-1
	// eventbus_test.Paid A-1
	// eventbus_test.Placed A-2
}

func ExampleState() {
	type Config struct{ LogLevel string }
	ctx, bus := context.Background(), eventbus.New()
	reloads := eventbus.MustTopic[Config](bus, "config")
	apply := func(_ context.Context, c Config) error {
		fmt.Println("logging at", c.LogLevel)
		return nil
	}

	config := eventbus.NewState(reloads) // before the first publish
	reloads.Publish(ctx, Config{LogLevel: "info"})
	config.Subscribe(apply, eventbus.Async(1), eventbus.Coalesce()) // late, yet it gets "info"

	reloads.Publish(ctx, Config{LogLevel: "debug"})
	bus.Flush(ctx)
	fmt.Println(config.Get())
	// Output:
	// logging at info
	// logging at debug
	// {debug} true
}

// A Quote is the price of a share. One without a price says that the share is no longer traded.
type Quote struct {
	Symbol string
	Price  int
}

func symbol(q Quote) string { return q.Symbol }
func delisted(q Quote) bool { return q.Price == 0 }

func ExampleTable() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	quotes := eventbus.MustTopic[Quote](eventbus.New(), "quotes")
	prices := eventbus.NewTable(quotes, symbol, delisted)
	for _, q := range []Quote{{"ACME", 10}, {"BOLT", 7}, {"CORK", 3}, {"ACME", 12}, {"CORK", 0}} {
		quotes.Publish(ctx, q)
	}
	for name, q := range prices.All() {
		fmt.Println(name, "is at", q.Price)
	}

	// A screen that may be slow, yet always ends on every current price.
	updates, _, _ := eventbus.Chan(ctx, prices, 10_000, eventbus.Key(symbol), eventbus.Coalesce())
	quotes.Publish(ctx, Quote{"BOLT", 8})
	fmt.Println(<-updates, <-updates, <-updates)
	// Output:
	// BOLT is at 7
	// ACME is at 12
	// {BOLT 7} {ACME 12} {BOLT 8}
}

func ExampleTable_Equal() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	quotes := eventbus.MustTopic[Quote](eventbus.New(), "quotes")
	prices := eventbus.NewTable(quotes, symbol, nil)
	quotes.Publish(ctx, Quote{"ACME", 10})

	acme, _, _ := eventbus.Chan(ctx, prices.Equal("ACME"), 1, eventbus.Coalesce())
	quotes.Publish(ctx, Quote{"BOLT", 7})
	quotes.Publish(ctx, Quote{"ACME", 12})
	fmt.Println(<-acme, <-acme)
	// Output: {ACME 10} {ACME 12}
}
