package embedded_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

type Ride struct {
	Driver string
	Cents  int
}

// Each run appends a ride and bills one. The second carries on where the first stopped.
func Example() {
	dir, _ := os.MkdirTemp("", "rides")
	defer os.RemoveAll(dir)

	run := func(ride Ride) {
		engine, err := embedded.Open(dir)
		if err != nil {
			log.Fatal(err)
		}
		defer engine.Close()

		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		rides, _ := stream.Open(ctx, engine, "rides", stream.Config[Ride]{})
		billing, _ := rides.Group(ctx, "billing", stream.GroupConfig[Ride]{})
		rides.Append(ctx, ride)
		billing.Consume(ctx, func(_ context.Context, r stream.Record[Ride]) error {
			fmt.Println(r.Offset, r.Value.Driver, r.Value.Cents)
			stop()
			return nil
		})
	}
	run(Ride{"ada", 1250})
	run(Ride{"grace", 900})
	// Output:
	// 0 ada 1250
	// 1 grace 900
}

// moveToCluster is the recipe in docs/durability.md, which a test runs.
func moveToCluster(ctx context.Context, dir string, conn *nats.Conn) (*stream.Engine, error) {
	if err := embedded.Export(ctx, dir, conn, natsengine.WithReplicas(3)); err != nil {
		return nil, err
	}
	return natsengine.New(conn, natsengine.WithReplicas(3))
}
