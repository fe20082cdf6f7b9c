package outbox_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

// With no broker, the database alone keeps an event until the bus's subscribers have handled it.
func ExampleOutbox_ToTopic() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	must(db.Exec(outbox.SQLite.Schema()))
	must(db.Exec(`CREATE TABLE orders (id TEXT PRIMARY KEY, cents INTEGER)`))

	placed := must(outbox.New(db, outbox.SQLite, "orders.placed", stream.Config[Order]{}))
	check(place(ctx, db, placed, Order{"A-1", 1200}))

	bus := eventbus.New()
	defer bus.Close()
	topic := eventbus.MustTopic[Order](bus, "orders.placed")
	must(topic.Subscribe(func(_ context.Context, o Order) error {
		fmt.Println("shipping", o.ID)
		stop() // ToTopic runs until its context ends
		return nil
	}))
	check(placed.ToTopic(ctx, topic))

	fmt.Println(must(placed.Stats(context.Background())).Pending, "pending")
	// Output:
	// shipping A-1
	// 0 pending
}
