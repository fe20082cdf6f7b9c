// Orders places five orders on a bus, and shows what became of each.
//
// Billing runs in the publisher's goroutine, and declines one card. Receipts go out in the
// background. The audit queue is drained by hand, and is too small.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"time"

	"github.com/eventbus/eventbus"
)

// An Order is what a customer bought.
type Order struct {
	ID      string
	Dollars int
}

const creditLimit = 1000

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer) error {
	out := log.New(w, "", 0)
	bus := eventbus.New(eventbus.OnFailure(func(_ context.Context, f *eventbus.Failure) {
		out.Printf("  ! %s did not handle %s: %v", f.Name, f.Value.(Order).ID, f.Err)
	}))
	orders, err := eventbus.NewTopic[Order](bus, "orders.placed")
	if err != nil {
		return err
	}

	billing, errBilling := orders.Subscribe(func(_ context.Context, o Order) error {
		if o.Dollars > creditLimit {
			return errors.New("card declined")
		}
		out.Printf("  billed %s", o.ID)
		return nil
	}, eventbus.Named("billing"))

	var mailed []string // only the handler touches it until Shutdown has returned
	receipts, errReceipts := orders.Subscribe(func(_ context.Context, o Order) error {
		time.Sleep(10 * time.Millisecond) // a slow mail server, which no publisher waits for
		mailed = append(mailed, o.ID)
		return nil
	}, eventbus.Named("receipts"), eventbus.Async(64))

	audit, errAudit := orders.Subscribe(func(_ context.Context, o Order) error {
		out.Printf("  audited %s", o.ID)
		return nil
	}, eventbus.Named("audit"), eventbus.Buffered(3))

	if err := errors.Join(errBilling, errReceipts, errAudit); err != nil {
		return err
	}

	billed := 0
	out.Print("billing is sync, receipts are async, and audit is buffered with room for 3")
	for _, o := range []Order{{"A-1", 40}, {"A-2", 2500}, {"A-3", 15}, {"A-4", 99}, {"A-5", 310}} {
		out.Printf("placing %s for $%d", o.ID, o.Dollars)
		r, err := orders.Publish(ctx, o)
		if err != nil {
			return err
		}
		billed += r.Succeeded
		out.Printf("  event %d: %d succeeded, %d failed, %d queued, %d dropped", r.Sequence, r.Succeeded, r.Failed, r.Queued, r.Dropped)
	}

	for audit.Stats().Depth > 0 {
		out.Print("draining the audit queue, two at a time")
		r, err := bus.Drain(ctx, audit.ID(), 2)
		if err != nil {
			return err
		}
		out.Printf("  %d left", r.Remaining)
	}

	out.Print("shutting down, which waits for the receipts")
	if err := bus.Shutdown(ctx); err != nil {
		return err
	}
	out.Printf("  mailed %v", mailed)

	out.Print("totals")
	out.Printf("  billing (sync): %d succeeded, %d failed", billed, billing.Stats().Failed)
	for _, s := range []eventbus.SubscriptionStats{receipts.Stats(), audit.Stats()} {
		out.Printf("  %s (%v): %d succeeded, %d failed, %d dropped", s.Name, s.Mode, s.Succeeded, s.Failed, s.Dropped)
	}
	return nil
}
