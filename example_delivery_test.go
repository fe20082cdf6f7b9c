package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/eventbus/eventbus"
)

// A Doc is one version of a document.
type Doc struct {
	Path    string
	Version int
}

func docPath(d Doc) string { return d.Path }

func ExampleWorkers() {
	ctx, bus := context.Background(), eventbus.New()
	orders := eventbus.MustTopic[Order](bus, "orders")
	var started sync.WaitGroup
	started.Add(3)
	mail := func(_ context.Context, o Order) error {
		started.Done()
		started.Wait() // only three calls at once get past this
		fmt.Println("mailed", o.ID)
		return nil
	}
	orders.Subscribe(mail, eventbus.Async(1024), eventbus.Workers(3))

	for _, id := range []string{"A-1", "A-2", "A-3"} {
		orders.Publish(ctx, Order{ID: id})
	}
	bus.Flush(ctx)
	// Unordered output:
	// mailed A-1
	// mailed A-2
	// mailed A-3
}

// The versions of one document are handled in order, and a slow document holds up no other.
func ExampleKey() {
	ctx, bus := context.Background(), eventbus.New()
	docs := eventbus.MustTopic[Doc](bus, "docs")
	noteDone := make(chan struct{})
	render := func(_ context.Context, d Doc) error {
		if d.Path == "book" {
			<-noteDone
		}
		fmt.Println("rendered", d)
		if d.Path == "note" {
			close(noteDone)
		}
		return nil
	}
	docs.Subscribe(render, eventbus.Async(1024), eventbus.OnFull(eventbus.Block),
		eventbus.Workers(8), eventbus.Key(docPath),
		eventbus.HandlerTimeout(5*time.Second), eventbus.Retry(3, time.Second))

	for _, d := range []Doc{{"book", 1}, {"book", 2}, {"note", 1}} {
		docs.Publish(ctx, d)
	}
	bus.Flush(ctx)
	// Output:
	// rendered {note 1}
	// rendered {book 1}
	// rendered {book 2}
}

func ExampleCoalesce() {
	ctx, bus := context.Background(), eventbus.New()
	docs := eventbus.MustTopic[Doc](bus, "docs")
	sub, _ := docs.Subscribe(func(_ context.Context, d Doc) error {
		fmt.Println("saved", d)
		return nil
	}, eventbus.Buffered(2), eventbus.Key(docPath), eventbus.Coalesce())

	for _, d := range []Doc{{"book", 1}, {"note", 1}, {"book", 2}, {"book", 3}} {
		docs.Publish(ctx, d)
	}
	bus.Drain(ctx, sub.ID(), 100)
	fmt.Println(sub.Stats().Superseded, "superseded")
	// Output:
	// saved {book 3}
	// saved {note 1}
	// 2 superseded
}

// A burst of changes causes one reload, with the last of them.
func ExampleLinger() {
	ctx, bus := context.Background(), eventbus.New()
	changes := eventbus.MustTopic[Doc](bus, "changes")
	changes.Subscribe(func(_ context.Context, d Doc) error {
		fmt.Println("reloaded", d)
		return nil
	}, eventbus.Async(1), eventbus.Coalesce(), eventbus.Linger(time.Minute))

	for version := 1; version <= 100; version++ {
		changes.Publish(ctx, Doc{"site.conf", version})
	}
	bus.Flush(ctx) // ends the wait
	// Output: reloaded {site.conf 100}
}

func ExampleSubscribeBatch() {
	ctx, bus := context.Background(), eventbus.New()
	docs := eventbus.MustTopic[Doc](bus, "docs")
	index := func(_ context.Context, batch []Doc) error {
		fmt.Println("indexed", batch) // to keep the slice, copy it
		return nil
	}
	eventbus.SubscribeBatch(docs, 500, index, eventbus.Async(100_000), eventbus.OnFull(eventbus.Block),
		eventbus.Key(docPath), eventbus.Coalesce(), eventbus.Linger(10*time.Second))

	for _, d := range []Doc{{"book", 1}, {"note", 1}, {"book", 2}} {
		docs.Publish(ctx, d)
	}
	bus.Flush(ctx)
	// Output: indexed [{book 2} {note 1}]
}

func ExampleHandlerTimeout() {
	orders := eventbus.MustTopic[Order](eventbus.New(), "orders")
	orders.Subscribe(func(ctx context.Context, _ Order) error {
		<-ctx.Done() // as a call to a server that never answers would
		return ctx.Err()
	}, eventbus.HandlerTimeout(time.Millisecond))

	report, _ := orders.Publish(context.Background(), Order{ID: "A-1"})
	fmt.Println(errors.Is(report.Err(), context.DeadlineExceeded))
	// Output: true
}

func ExampleRetry() {
	ctx, bus := context.Background(), eventbus.New()
	orders := eventbus.MustTopic[Order](bus, "orders")
	attempt := 0
	sub, _ := orders.Subscribe(func(_ context.Context, o Order) error {
		attempt++
		fmt.Println("attempt", attempt, "for", o.ID)
		if attempt < 3 {
			return errors.New("mail server busy")
		}
		return nil
	}, eventbus.Async(1024), eventbus.Retry(5, time.Millisecond))

	orders.Publish(ctx, Order{ID: "A-1"})
	bus.Flush(ctx)
	fmt.Println(sub.Stats().Succeeded, "succeeded,", sub.Stats().Failed, "failed")
	// Output:
	// attempt 1 for A-1
	// attempt 2 for A-1
	// attempt 3 for A-1
	// 1 succeeded, 0 failed
}

func ExamplePermanent() {
	ctx := context.Background()
	bus := eventbus.New(eventbus.OnFailure(func(_ context.Context, f *eventbus.Failure) {
		fmt.Println("gave up:", f.Err)
	}))
	orders := eventbus.MustTopic[Order](bus, "orders")
	orders.Subscribe(func(_ context.Context, o Order) error {
		fmt.Println("mailing", o.ID)
		return eventbus.Permanent(errors.New("no such address"))
	}, eventbus.Async(1024), eventbus.Retry(5, time.Second))

	orders.Publish(ctx, Order{ID: "A-1"})
	bus.Flush(ctx)
	// Output:
	// mailing A-1
	// gave up: no such address
}

func ExampleChan() {
	bus := eventbus.New()
	orders := eventbus.MustTopic[Order](bus, "orders")

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // unsubscribes, should the loop leave early
	events, sub, _ := eventbus.Chan(ctx, orders, 256, eventbus.OnFull(eventbus.Disconnect))

	orders.Publish(ctx, Order{ID: "A-1"})
	orders.Publish(ctx, Order{ID: "A-2"})
	bus.Close()

	for o := range events {
		fmt.Println("drew", o.ID)
	}
	fmt.Println(sub.Err())
	// Output:
	// drew A-1
	// drew A-2
	// bus closed
}

// serve drains sub in the caller's goroutine until it ends, or ctx does.
func serve(ctx context.Context, bus *eventbus.Bus, sub *eventbus.Subscription) error {
	for {
		select {
		case <-sub.Ready():
			if _, err := bus.Drain(ctx, sub.ID(), 64); err != nil { // sets Ready again if it leaves events behind
				return err
			}
		case <-sub.Done():
			return sub.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A Buffered subscription fits into a loop that you own, and its handler runs there.
func Example_selectLoop() {
	ctx, bus := context.Background(), eventbus.New()
	orders := eventbus.MustTopic[Order](bus, "orders")
	sub, _ := orders.Subscribe(say("drew"), eventbus.Buffered(256))
	go func() {
		orders.Publish(ctx, Order{ID: "A-1"})
		orders.Publish(ctx, Order{ID: "A-2"})
		bus.Close()
	}()

	fmt.Println(serve(ctx, bus, sub))
	// Output:
	// drew A-1
	// drew A-2
	// bus closed
}
