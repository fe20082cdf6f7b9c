package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/eventbus/eventbus/examples/monolith/events"
)

// A world stands in for the backends, and records what reaches them.
type world struct {
	mu        sync.Mutex
	tried     map[events.Order]bool
	receipts  map[string][]int // order numbers by customer, as they arrived
	versions  map[string]int   // by path
	batches   int
	revisions []int
}

func newWorld() *world {
	return &world{tried: map[events.Order]bool{}, receipts: map[string][]int{}, versions: map[string]int{}}
}

// SendReceipt is a poor mail server: at the first try it hangs on one order in 100, and refuses one in 25.
func (w *world) SendReceipt(ctx context.Context, o events.Order) error {
	w.mu.Lock()
	first := !w.tried[o]
	w.tried[o] = true
	w.mu.Unlock()
	switch {
	case first && o.Number%100 == 0:
		<-ctx.Done()
		return ctx.Err()
	case first && o.Number%25 == 0:
		return errors.New("mail server busy")
	}
	time.Sleep(100 * time.Microsecond)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.receipts[o.Customer] = append(w.receipts[o.Customer], o.Number)
	return nil
}

func (w *world) Index(_ context.Context, batch []events.Document) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.batches++
	for _, d := range batch {
		w.versions[d.Path] = d.Version
	}
	return nil
}

func (w *world) Apply(_ context.Context, c events.Config) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.revisions = append(w.revisions, c.Revision)
	return nil
}

// readFeed is a browser: it returns the order numbers in a customer's stream, and an error unless
// the stream ended properly.
func readFeed(stream io.Reader, customer string) (numbers []int, err error) {
	var event string
	lines := bufio.NewScanner(stream)
	for lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); {
		case field == "event":
			event = value
		case field == "data" && event == "order":
			var o events.Order
			if err := json.Unmarshal([]byte(value), &o); err != nil {
				return numbers, err
			}
			if o.Customer != customer {
				return numbers, fmt.Errorf("%s got an order of %s", customer, o.Customer)
			}
			numbers = append(numbers, o.Number)
		}
	}
	if lines.Err() == nil && event != "end" {
		return numbers, fmt.Errorf("the last event for %s was %q", customer, event)
	}
	return numbers, lines.Err()
}
