// Monolith is a small service whose packages talk through one bus. It takes a burst of events, stops
// while its event streams are open, and checks that nothing was lost.
//
// The parts to copy are service.go and the packages. This file and world.go put them to the test.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
)

const (
	customers = 16
	rounds    = 200 // in each, every customer places an order and edits a page, and the configuration changes
)

func main() {
	w := newWorld()
	if err := run(context.Background(), os.Stdout, w, w); err != nil {
		log.Fatal(err)
	}
}

// run runs the service on b, and checks what w has recorded.
func run(ctx context.Context, out io.Writer, b backends, w *world) error {
	s, err := start(ctx, slog.Default(), events.Config{Revision: 0}, b)
	if err != nil {
		return err
	}
	defer s.server.Close()

	var browsers, publishers sync.WaitGroup
	var streamed [customers][]int
	var streamErrs, publishErrs [customers]error
	for i := range customers {
		response, err := http.Get(s.url + "/customers/" + customer(i) + "/orders")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		browsers.Go(func() { streamed[i], streamErrs[i] = readFeed(response.Body, customer(i)) })
	}

	for i := range customers {
		publishers.Go(func() { publishErrs[i] = burst(ctx, s.Topics, customer(i)) })
	}
	for n := 1; n <= rounds && err == nil; n++ {
		_, err = s.Reloads.Publish(ctx, events.Config{Revision: n})
	}
	publishers.Wait()
	fmt.Fprintf(out, "stopping with %d events queued and %d streams open\n", s.bus.Stats().Depth, customers)
	err = errors.Join(err, s.stop(30*time.Second))
	browsers.Wait()
	if err := errors.Join(err, errors.Join(publishErrs[:]...), errors.Join(streamErrs[:]...)); err != nil {
		return err
	}

	if err := errors.Join(checkCounts(out, s), checkArrivals(w, streamed)); err != nil {
		return err
	}
	fmt.Fprintf(out, "each customer got %d receipts and %d streamed orders, in order\n", rounds, rounds)
	fmt.Fprintf(out, "each page is indexed at version %d, after %d batches\n", rounds, w.batches)
	fmt.Fprintf(out, "the configuration went from revision 0 to %d\nnothing was lost\n", rounds)
	return nil
}

func customer(i int) string { return fmt.Sprint("customer-", i) }

// burst publishes one customer's events as fast as the bus takes them.
func burst(ctx context.Context, topics events.Topics, customer string) error {
	for n := 1; n <= rounds; n++ {
		if _, err := topics.Orders.Publish(ctx, events.Order{Customer: customer, Number: n}); err != nil {
			return err
		}
		if _, err := topics.Edits.Publish(ctx, events.Document{Path: "/" + customer, Version: n}); err != nil {
			return err
		}
	}
	return nil
}

// checkCounts checks that, by the bus's account, each event was handled or gave way to a newer one.
func checkCounts(out io.Writer, s *service) error {
	check := func(name string, c eventbus.Counts, want uint64) error {
		fmt.Fprintf(out, "%-8s %5d handled %5d superseded\n", name, c.Succeeded, c.Superseded)
		if c.Succeeded+c.Superseded != want {
			return fmt.Errorf("%s should have had %d events, and counts %+v", name, want, c)
		}
		return nil
	}
	const each = customers * rounds
	return errors.Join(
		check("mailer", s.mailer.Stats().Counts, each),
		check("search", s.search.Stats().Counts, each),
		check("settings", s.settings.Stats().Counts, 1+rounds),
		check("in all", s.bus.Stats().Counts, 3*each+1+rounds), // with the streams
	)
}

// checkArrivals checks what reached the backends and the browsers, without asking the bus.
func checkArrivals(w *world, streamed [customers][]int) error {
	var all []int
	for n := range rounds {
		all = append(all, n+1)
	}
	var errs []error
	for i := range customers {
		name := customer(i)
		if !slices.Equal(w.receipts[name], all) {
			errs = append(errs, fmt.Errorf("%s got the receipts %v", name, w.receipts[name]))
		}
		if !slices.Equal(streamed[i], all) {
			errs = append(errs, fmt.Errorf("%s was streamed the orders %v", name, streamed[i]))
		}
		if v := w.versions["/"+name]; v != rounds {
			errs = append(errs, fmt.Errorf("/%s is indexed at version %d", name, v))
		}
	}
	if r := w.revisions; len(r) == 0 || r[0] != 0 || r[len(r)-1] != rounds || !slices.IsSorted(r) {
		errs = append(errs, fmt.Errorf("the revisions applied were %v", r))
	}
	return errors.Join(errs...)
}
