package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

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

// An engine is backed up while it is open, and restored to another.
func Example_backup() {
	dir, _ := os.MkdirTemp("", "rides")
	defer os.RemoveAll(dir)
	ctx := context.Background()
	engine, _ := embedded.Open(filepath.Join(dir, "live"))
	defer engine.Close()
	stream.Open(ctx, engine, "rides", stream.Config[Ride]{})

	file, _ := os.Create(filepath.Join(dir, "backup.tar"))
	defer file.Close()
	if err := errors.Join(engine.Backup(ctx, file), file.Sync()); err != nil {
		log.Print(err)
		return
	}

	spare, _ := embedded.Open(filepath.Join(dir, "spare"))
	defer spare.Close()
	file.Seek(0, io.SeekStart)
	if err := spare.Restore(ctx, file); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(spare.Streams(ctx))
	// Output: [rides] <nil>
}
