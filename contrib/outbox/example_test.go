package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	_ "modernc.org/sqlite"

	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/stream"
)

type Order struct {
	ID    string
	Cents int
}

// place stores an order and its event: both, or neither.
func place(ctx context.Context, db *sql.DB, placed *outbox.Outbox[Order], o Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1, $2)`, o.ID, o.Cents); err != nil {
		return err
	}
	if err := placed.Add(ctx, tx, stream.Message[Order]{Value: o}); err != nil {
		return err
	}
	return tx.Commit()
}

// Orders reach a stream through the outbox, and each is billed once, even when the group is rewound.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "shop"))
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "shop.db")
	db := must(sql.Open("sqlite", file+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	must(db.Exec(outbox.SQLite.Schema()))
	must(db.Exec(`CREATE TABLE orders (id TEXT PRIMARY KEY, cents INTEGER); CREATE TABLE invoices (id TEXT, cents INTEGER)`))

	engine := stream.Memory() // a real service needs a durable engine
	defer engine.Close()
	config := stream.Config[Order]{Key: func(o Order) string { return o.ID }}
	placed := must(outbox.New(db, outbox.SQLite, "orders.placed", config))
	billing := must(must(stream.Open(ctx, engine, "orders.placed", config)).Group(ctx, "billing", stream.GroupConfig[Order]{}))

	bill := outbox.Once(db, outbox.SQLite, "billing", 7*24*time.Hour,
		func(ctx context.Context, tx *sql.Tx, r stream.Record[Order]) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES ($1, $2)`, r.Value.ID, r.Value.Cents)
			return err
		})

	running, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	workers.Go(func() { check(placed.ToStream(running, engine)) })
	workers.Go(func() { check(billing.Consume(running, bill)) })

	check(place(ctx, db, placed, Order{"A-1", 1200}))
	check(place(ctx, db, placed, Order{"A-2", 800}))
	for must(placed.Stats(ctx)).Pending > 0 {
		time.Sleep(10 * time.Millisecond)
	}
	check(billing.Flush(ctx))
	check(billing.Move(ctx, stream.Position{Offset: 0})) // both events come again
	check(billing.Flush(ctx))

	var invoices, cents int
	check(db.QueryRow(`SELECT count(*), sum(cents) FROM invoices`).Scan(&invoices, &cents))
	fmt.Println(invoices, "invoices for", cents, "cents")
	// Output:
	// 2 invoices for 2000 cents
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
