package stream_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eventbus/eventbus/stream"
)

func ExampleGroup_Pause() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{})

	billing.Pause(ctx) // no handler runs once it has returned, in any process
	go billing.Consume(ctx, func(context.Context, stream.Record[Ride]) error { return nil })
	stats, _ := rides.Stats(ctx)
	fmt.Println(stats.Groups[0].Paused, stats.Groups[0].Lag)

	billing.Resume(ctx)
	fmt.Println(billing.Flush(ctx))
	// Output:
	// true 3
	// <nil>
}

func ExampleGroup_Move() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{Start: stream.Newest()})
	member, _ := billing.Join(ctx)

	anHourAgo, _ := rides.Positions(ctx, stream.Since(time.Now().Add(-time.Hour)))
	err := billing.Move(ctx, anHourAgo...)

	records, _ := member.Poll(ctx, 1)
	fmt.Println(records[0].Value.Driver, err)
	// Output: ada <nil>
}

func ExampleGroup_Skip() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{Attempts: stream.Forever})
	member, _ := billing.Join(ctx)
	records, _ := member.Poll(ctx, 1)
	member.Fail(ctx, records[0].Position, errors.New("no such driver"))

	stats, _ := rides.Stats(ctx)
	stuck := stats.Groups[0].Positions[0]
	skipped, err := billing.Skip(ctx, stuck.Position)

	dead, _ := billing.DeadLetter(ctx, stuck.Position)
	fmt.Println(stuck.LastError)
	fmt.Println(skipped, err)
	fmt.Println(dead.Cause)
	// Output:
	// no such driver
	// true <nil>
	// skipped, after: no such driver
}

func ExampleGroup_Requeue() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()
	billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{})
	billed := make(chan Ride, 3)
	go billing.Consume(ctx, func(_ context.Context, r stream.Record[Ride]) error {
		if r.Value.Cents < 0 {
			return stream.Permanent(errors.New("negative fare"))
		}
		billed <- r.Value
		return nil
	})
	billing.Flush(ctx)

	at := stream.Position{Partition: 0, Offset: 1}
	billing.Amend(ctx, at, Ride{Driver: "bo", Cents: 700})
	billing.Requeue(ctx, at)

	fmt.Println(<-billed, <-billed, <-billed)
	// Output: {ada 1250} {cy 900} {bo 700}
}

func ExampleStream_SetMetadata() {
	ctx := context.Background()
	engine, rides := threeRides()
	defer engine.Close()

	rides.SetMetadata(ctx, "team", "billing")
	stream.Open(ctx, engine, "rides", stream.Config[Ride]{MustExist: true, MaxAge: 24 * time.Hour})

	stats, _ := rides.Stats(ctx)
	fmt.Println(stats.Metadata, stats.MaxAge)
	// Output: map[team:billing] 24h0m0s
}
