package stream_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

type Ride struct {
	Driver string
	Cents  int
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	engine := stream.Memory()
	defer engine.Close()

	rides, _ := stream.Open(ctx, engine, "rides", stream.Config[Ride]{
		Partitions: 8,
		Key:        func(r Ride) string { return r.Driver }, // each driver's rides stay in order
	})
	rides.Append(ctx, Ride{Driver: "ada", Cents: 1250})

	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{})
	err := billing.Consume(ctx, func(ctx context.Context, r stream.Record[Ride]) error {
		fmt.Println(r.Value.Driver, "earned", r.Value.Cents)
		stop() // Consume runs until its context ends
		return nil
	})

	fmt.Println(err)
	// Output:
	// ada earned 1250
	// <nil>
}

// threeRides returns a stream of one partition with three rides in it.
func threeRides() (*stream.Engine, *stream.Stream[Ride]) {
	ctx, engine := context.Background(), stream.Memory(quiet)
	rides, _ := stream.Open(ctx, engine, "rides", stream.Config[Ride]{})
	for _, r := range []Ride{{"ada", 1250}, {"bo", -1}, {"cy", 900}} {
		rides.Append(ctx, r)
	}
	return engine, rides
}

func ExampleStream_AppendMessages() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()

	m := stream.Message[Ride]{ID: "ride-7", Headers: map[string]string{"city": "Oslo"}, Value: Ride{Driver: "ada"}}
	receipts, _ := rides.AppendMessages(ctx, m, m)
	fmt.Println(receipts[1].Offset, receipts[1].Duplicate)
	// Output: 3 true
}

func ExampleStream_Read() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()

	from := stream.From(stream.Position{Partition: 0, Offset: 1})
	for r, err := range rides.Read(ctx, from, stream.UntilEnd()) {
		if err != nil {
			break
		}
		fmt.Println(r.Offset, r.Value.Driver)
	}
	// Output:
	// 1 bo
	// 2 cy
}

func ExampleMember() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	archive, _ := rides.Group(ctx, "archive", stream.GroupConfig[Ride]{})

	member, _ := archive.Join(ctx)
	defer member.Leave(ctx)

	records, _ := member.Poll(ctx, 100)
	var done []stream.Position
	for _, r := range records {
		done = append(done, r.Position)
	}
	err := member.Commit(ctx, done...)

	fmt.Println(len(done), err)
	// Output: 3 <nil>
}

func ExampleGroup_Redrive() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{})
	member, _ := billing.Join(ctx)
	records, _ := member.Poll(ctx, 2)
	member.Fail(ctx, records[1].Position, stream.Permanent(errors.New("negative fare")))
	refund := func(context.Context, stream.Record[Ride]) error { return nil }

	for dead, err := range billing.DeadLetters(ctx) {
		if err != nil {
			break
		}
		fmt.Println(dead.Offset, dead.Cause)
	}
	mended, err := billing.Redrive(ctx, refund)

	fmt.Println(mended, err)
	// Output:
	// 1 negative fare
	// 1 <nil>
}

// The group waits out a failing dependency, and gives up only on events that are at fault.
func ExampleRetryAfter() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	errBusy, calls := errors.New("too many requests"), 0
	charge := func(context.Context, Ride) error {
		if calls++; calls == 1 {
			return errBusy
		}
		return nil
	}

	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{Attempts: stream.Forever})
	go billing.Consume(ctx, func(ctx context.Context, r stream.Record[Ride]) error {
		if r.Value.Cents < 0 {
			return stream.Permanent(errors.New("negative fare")) // a dead letter at once
		}
		err := charge(ctx, r.Value)
		if errors.Is(err, errBusy) {
			return stream.RetryAfter(err, 50*time.Millisecond) // uses no attempt
		}
		return err // tried again until it succeeds
	})

	billing.Flush(ctx)
	for dead := range billing.DeadLetters(ctx) {
		fmt.Println(dead.Value.Driver, dead.Cause)
	}
	// Output: bo negative fare
}

func ExampleGroup_Flush() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{})
	go billing.Consume(ctx, func(_ context.Context, r stream.Record[Ride]) error {
		fmt.Println(r.Value.Driver)
		return nil
	})

	err := billing.Flush(ctx)
	fmt.Println("flushed:", err)
	// Output:
	// ada
	// bo
	// cy
	// flushed: <nil>
}

// A synchronous subscriber stores each event before Publish returns.
func Example_busToStream() {
	ctx := context.Background()
	bus, engine := eventbus.New(eventbus.WithLogger(slog.New(slog.DiscardHandler))), stream.Memory()
	defer bus.Close()
	defer engine.Close()
	completed, _ := eventbus.NewTopic[Ride](bus, "rides.completed")
	rides, _ := stream.Open(ctx, engine, "rides", stream.Config[Ride]{MaxEvents: 1})

	completed.Subscribe(func(ctx context.Context, r Ride) error {
		// The event has happened, even if its publisher's request has been cancelled.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_, err := rides.Append(ctx, r)
		return err
	})

	request, hangUp := context.WithCancel(ctx)
	hangUp()
	for range 2 {
		report, _ := completed.Publish(request, Ride{Driver: "ada"})
		fmt.Println("stored:", report.Succeeded, "full:", errors.Is(report.Err(), stream.ErrFull))
	}
	// Output:
	// stored: 1 full: false
	// stored: 0 full: true
}

// relay publishes a record, and fails if a subscriber failed or dropped an event.
func relay[T any](topic *eventbus.Topic[T]) eventbus.Handler[stream.Record[T]] {
	return func(ctx context.Context, r stream.Record[T]) error {
		report, err := topic.Publish(ctx, r.Value)
		switch {
		case err != nil:
			return err
		case report.Failed > 0:
			return report.Err()
		case report.Dropped > 0:
			return errors.New("a subscriber's queue was full")
		}
		return nil
	}
}

// What a subscriber fails or drops is tried again, and then kept as a dead letter.
func Example_streamToBus() {
	ctx := context.Background()
	bus := eventbus.New(eventbus.WithLogger(slog.New(slog.DiscardHandler)))
	defer bus.Close()
	engine, rides := threeRides()
	defer engine.Close()

	completed, _ := eventbus.NewTopic[Ride](bus, "rides.completed")
	completed.Subscribe(func(_ context.Context, r Ride) error {
		if r.Cents < 0 {
			return errors.New("negative fare")
		}
		return nil
	})
	completed.Subscribe(func(context.Context, Ride) error { return nil }, eventbus.Buffered(1)) // never drained

	group, _ := rides.Group(ctx, "bus", stream.GroupConfig[Ride]{Attempts: 2, Backoff: time.Millisecond})
	go group.Consume(ctx, relay(completed))

	group.Flush(ctx)
	for dead := range group.DeadLetters(ctx) {
		fmt.Println(dead.Value.Driver, "was kept")
	}
	// Output:
	// bo was kept
	// cy was kept
}
