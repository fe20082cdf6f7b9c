package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/eventbus/eventbus"
)

func ExampleSubscription_Shutdown() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	mailer, _ := orders.Subscribe(say("mailed"), eventbus.Async(64), eventbus.OnFull(eventbus.Block))
	orders.Publish(ctx, Order{ID: "A-1"})
	orders.Publish(ctx, Order{ID: "A-2"})

	// Unsubscribe would discard whatever is still queued.
	fmt.Println("stopped:", mailer.Shutdown(ctx))

	report, err := orders.Publish(ctx, Order{ID: "A-3"}) // the bus is still open
	fmt.Println("queued:", report.Queued, err)
	// Output:
	// mailed A-1
	// mailed A-2
	// stopped: <nil>
	// queued: 0 <nil>
}

func ExampleSubscriptionSet() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	invoices, _ := eventbus.NewTopic[Order](bus, "invoices")
	bill := func(ctx context.Context, o Order) error {
		_, err := invoices.Publish(ctx, o)
		return err
	}

	// Add the members in the order that events flow, so that each outlasts those that feed it.
	var billing eventbus.SubscriptionSet
	billing.Add(orders.Subscribe(bill, eventbus.Async(64), eventbus.OnFull(eventbus.Block)))
	billing.Add(invoices.Subscribe(say("mailed invoice"), eventbus.Async(64), eventbus.OnFull(eventbus.Block)))
	if err := billing.Err(); err != nil {
		log.Fatal(err)
	}

	orders.Publish(ctx, Order{ID: "A-1"})
	orders.Publish(ctx, Order{ID: "A-2"})
	fmt.Println("stopped:", billing.Shutdown(ctx))
	// Output:
	// mailed invoice A-1
	// mailed invoice A-2
	// stopped: <nil>
}

// within gives one step of a shutdown a deadline of its own, so that a slow step takes no time from the next.
func within(d time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return step(ctx)
}

// An event stream never ends by itself, so http.Server.Shutdown would wait for it until its deadline.
func Example_stoppingAServer() {
	bus := eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	billed := 0
	orders.Subscribe(func(context.Context, Order) error {
		billed++
		return nil
	}, eventbus.Async(64), eventbus.OnFull(eventbus.Block))

	mux := http.NewServeMux()
	site := httptest.NewUnstartedServer(mux)
	defer site.Close()
	server := site.Config

	stopping, endStreams := context.WithCancel(context.Background())
	server.RegisterOnShutdown(endStreams)

	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), 10*time.Second)
		defer cancel()
		if _, err := orders.Publish(ctx, Order{ID: "A-1"}); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /events", func(w http.ResponseWriter, r *http.Request) {
		flush := http.NewResponseController(w).Flush
		sub, err := orders.Subscribe(func(_ context.Context, o Order) error {
			fmt.Fprintf(w, "data: %q\n\n", o.ID)
			return flush()
		}, eventbus.Buffered(64), eventbus.OnFull(eventbus.Disconnect))
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		defer sub.Unsubscribe()
		// In each event stream's HTTP handler:
		defer context.AfterFunc(stopping, func() { sub.Shutdown(r.Context()) })()

		w.Header().Set("Content-Type", "text/event-stream")
		flush()
		serve(r.Context(), bus, sub) // until the client leaves, or has had all that sub took
	})
	site.Start()

	events, err := site.Client().Get(site.URL + "/events")
	if err != nil {
		panic(err)
	}
	defer events.Body.Close()
	placed, err := site.Client().Post(site.URL+"/orders", "", nil)
	if err != nil {
		panic(err)
	}
	placed.Body.Close()

	err = errors.Join(within(20*time.Second, server.Shutdown), within(10*time.Second, bus.Shutdown))

	io.Copy(os.Stdout, events.Body)
	fmt.Println("billed:", billed, "stopped:", err)
	// Output:
	// data: "A-1"
	//
	// billed: 1 stopped: <nil>
}
