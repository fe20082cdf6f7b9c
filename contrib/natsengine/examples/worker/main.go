// Worker appends a few rides to a stream on a NATS server or cluster, and bills
// rides until it is interrupted. Start several: they share the partitions, and
// take over from one that is killed.
//
//	nats-server -js -a 127.0.0.1 &
//	go run ./examples/worker nats://127.0.0.1:4222
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

type ride struct {
	Driver string
	Cents  int
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("usage: worker %s[,...]", nats.DefaultURL)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	conn, err := nats.Connect(args[0], nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	engine, err := natsengine.New(conn, natsengine.WithPrefix("example"))
	if err != nil {
		return err
	}
	defer engine.Close()

	rides, err := stream.Open(ctx, engine, "rides", stream.Config[ride]{Partitions: 6, Key: func(r ride) string { return r.Driver }})
	if err != nil {
		return err
	}
	billing, err := rides.Group(ctx, "billing", stream.GroupConfig[ride]{})
	if err != nil {
		return err
	}
	for _, r := range []ride{{"ada", 1250}, {"grace", 900}, {"edsger", 2100}} {
		if _, err := rides.Append(ctx, r); err != nil {
			return err
		}
	}
	return billing.Consume(ctx, func(_ context.Context, r stream.Record[ride]) error {
		fmt.Printf("billed %s %d cents (partition %d, offset %d)\n", r.Value.Driver, r.Value.Cents, r.Partition, r.Offset)
		return nil
	})
}
