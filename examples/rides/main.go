// Rides shows one stream of completed rides read by three groups.
//
// Billing has a worker join and another leave while rides keep coming. Receipts
// cannot handle one ride, which becomes a dead letter and is redriven once the
// fault is mended. Analytics starts last, and catches up from the beginning.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// A Ride is a completed trip.
type Ride struct {
	Number   int
	Driver   string
	Cents    int64
	Currency string
}

type record = stream.Record[Ride]

const (
	wave   = 100 // rides between one step and the next
	poison = 137 // the ride in a currency that receipts do not know
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	// For a stream that survives a restart, use embedded.Open(dir) here.
	engine := stream.Memory(stream.WithLogger(slog.New(slog.DiscardHandler)))
	defer engine.Close()
	rides, err := stream.Open(ctx, engine, "ride-completed", stream.Config[Ride]{
		Partitions: 6,
		Key:        func(r Ride) string { return r.Driver },
		ID:         func(r Ride) string { return strconv.Itoa(r.Number) },
	})
	if err != nil {
		return err
	}

	groups := map[string]*stream.Group[Ride]{}
	for _, name := range []string{"billing", "receipts", "analytics"} {
		groups[name], err = rides.Group(ctx, name, stream.GroupConfig[Ride]{Attempts: 3, Backoff: 10 * time.Millisecond})
		if err != nil {
			return err
		}
	}
	c := &company{rides: rides, out: out, symbols: map[string]string{"USD": "$"}, byDriver: map[string]int{}}

	stopReceipts := work(ctx, groups["receipts"], c.sendReceipt)
	if err := c.runBilling(ctx, groups["billing"]); err != nil {
		return err
	}
	if _, err := c.await(ctx, "receipts", caughtUp); err != nil {
		return err
	}
	if err := errors.Join(stopReceipts(), c.mendReceipts(ctx, groups["receipts"])); err != nil {
		return err
	}
	return c.runAnalytics(ctx, groups["analytics"])
}

// work starts a member of a group, and returns a function that stops it.
func work(ctx context.Context, g *stream.Group[Ride], h eventbus.Handler[record]) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- g.Consume(ctx, h) }()
	return func() error {
		cancel()
		return <-done
	}
}

type company struct {
	rides     *stream.Stream[Ride]
	out       io.Writer
	completed int

	charges, cents, receipts atomic.Int64
	symbols                  map[string]string // changed only while receipts are stopped

	mu       sync.Mutex
	byDriver map[string]int
}

func (c *company) charge(_ context.Context, r record) error {
	time.Sleep(time.Millisecond) // the payment provider
	c.charges.Add(1)
	c.cents.Add(r.Value.Cents)
	return nil
}

func (c *company) sendReceipt(_ context.Context, r record) error {
	if c.symbols[r.Value.Currency] == "" {
		return fmt.Errorf("no symbol for %s", r.Value.Currency)
	}
	c.receipts.Add(1)
	return nil
}

func (c *company) count(_ context.Context, r record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byDriver[r.Key]++
	return nil
}

// runBilling changes the workers while each wave of rides is being charged.
func (c *company) runBilling(ctx context.Context, billing *stream.Group[Ride]) error {
	var stops []func() error
	for _, change := range []string{"starts", "joins", "leaves"} {
		if err := c.completeRides(ctx); err != nil {
			return err
		}
		if change == "leaves" {
			if err := stops[0](); err != nil {
				return err
			}
			stops = stops[1:]
		} else {
			stops = append(stops, work(ctx, billing, c.charge))
		}
		stats, err := c.await(ctx, "billing", func(g stream.GroupStats) bool {
			held := shares(g)
			return len(held) == len(stops) && held[0] == len(g.Positions)/len(stops)
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(c.out, "billing: a worker %s; partitions per worker: %v\n", change, shares(stats))
	}
	if _, err := c.await(ctx, "billing", caughtUp); err != nil {
		return err
	}
	fmt.Fprintf(c.out, "billing: %d charges for %d rides, %d cents\n", c.charges.Load(), c.completed, c.cents.Load())
	return stops[0]()
}

func (c *company) completeRides(ctx context.Context) error {
	for range wave {
		c.completed++
		ride := Ride{Number: c.completed, Driver: fmt.Sprint("driver-", c.completed%20), Cents: 1250, Currency: "USD"}
		if ride.Number == poison {
			ride.Currency = "EUR"
		}
		if _, err := c.rides.Append(ctx, ride); err != nil {
			return err
		}
	}
	return nil
}

func (c *company) mendReceipts(ctx context.Context, receipts *stream.Group[Ride]) error {
	fmt.Fprintf(c.out, "receipts: %d sent\n", c.receipts.Load())
	for dead, err := range receipts.DeadLetters(ctx) {
		if err != nil {
			return err
		}
		fmt.Fprintf(c.out, "receipts: ride %d is a dead letter after %d attempts: %s\n", dead.Value.Number, dead.Attempt, dead.Cause)
	}
	c.symbols["EUR"] = "€"
	n, err := receipts.Redrive(ctx, c.sendReceipt)
	fmt.Fprintf(c.out, "receipts: %d redriven, %d sent\n", n, c.receipts.Load())
	return err
}

func (c *company) runAnalytics(ctx context.Context, analytics *stream.Group[Ride]) error {
	stats, err := c.await(ctx, "analytics", func(stream.GroupStats) bool { return true })
	if err != nil {
		return err
	}
	fmt.Fprintf(c.out, "analytics: starting %d rides behind\n", stats.Lag)
	stop := work(ctx, analytics, c.count)
	_, err = c.await(ctx, "analytics", caughtUp)
	if err := errors.Join(err, stop()); err != nil {
		return err
	}
	fmt.Fprintf(c.out, "analytics: %d drivers, driver-0 has %d rides\n", len(c.byDriver), c.byDriver["driver-0"])
	return nil
}

// await returns a group's statistics once they meet a condition.
func (c *company) await(ctx context.Context, group string, met func(stream.GroupStats) bool) (stream.GroupStats, error) {
	for ; ; time.Sleep(time.Millisecond) {
		stats, err := c.rides.Stats(ctx)
		if err != nil {
			return stream.GroupStats{}, err
		}
		for _, g := range stats.Groups {
			if g.Name == group && met(g) {
				return g, nil
			}
		}
	}
}

func caughtUp(g stream.GroupStats) bool { return g.Lag == 0 }

// shares returns how many partitions each member holds.
func shares(g stream.GroupStats) []int {
	held := make([]int, len(g.Members))
	for i, member := range g.Members {
		for _, p := range g.Positions {
			if p.Owner == member {
				held[i]++
			}
		}
	}
	return held
}
