package eventbus_test

import (
	"context"
	"fmt"

	"github.com/eventbus/eventbus"
)

// What a buffered channel and the goroutine that reads it become.
func Example_fromChannels() {
	ctx, bus := context.Background(), eventbus.New()
	ship := say("shipped")

	orders, _ := eventbus.NewTopic[Order](bus, "orders")                        // make(chan Order, 64)
	orders.Subscribe(ship, eventbus.Async(64), eventbus.OnFull(eventbus.Block)) // go func() { for o := range ch { … } }()
	orders.Publish(ctx, Order{ID: "A-1"})                                       // ch <- order
	bus.Shutdown(ctx)                                                           // close(ch); wg.Wait()

	fmt.Println(bus.Stats().Succeeded, "handled")
	// Output:
	// shipped A-1
	// 1 handled
}
