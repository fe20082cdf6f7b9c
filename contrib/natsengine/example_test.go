package natsengine_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

type Ride struct {
	Driver string
	Cents  int
}

// This needs a server, such as "nats-server -js -a 127.0.0.1". The program in
// examples/worker is a longer version to run.
func Example() {
	conn, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	engine, err := natsengine.New(conn, natsengine.WithPrefix("taxi"))
	if err != nil {
		log.Print(err)
		return
	}
	defer engine.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	rides, _ := stream.Open(ctx, engine, "rides", stream.Config[Ride]{
		Partitions: 6,
		Key:        func(r Ride) string { return r.Driver },
	})
	receipt, err := rides.Append(ctx, Ride{"ada", 1250})
	fmt.Println(receipt.Partition, receipt.Offset, err)
}
