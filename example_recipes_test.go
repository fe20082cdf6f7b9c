package eventbus_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eventbus/eventbus"
)

func Example_deadLetters() {
	ctx := context.Background()
	morgue := eventbus.New()
	dead, _ := eventbus.NewTopic[*eventbus.Failure](morgue, "dead-letters")
	letters, _ := dead.Subscribe(func(_ context.Context, f *eventbus.Failure) error {
		fmt.Println(f.Name, "missed", f.Value, "because:", f.Err)
		return nil
	}, eventbus.Buffered(10_000))

	bus := eventbus.New(eventbus.OnFailure(func(ctx context.Context, f *eventbus.Failure) {
		if _, err := dead.Publish(ctx, f); err != nil {
			slog.Error("dead letter lost", "failure", f, "error", err)
		}
	}))

	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	orders.Subscribe(func(context.Context, Order) error { return errors.New("card declined") }, eventbus.Named("billing"))
	orders.Publish(ctx, Order{"A-1", 20})
	morgue.Drain(ctx, letters.ID(), 100)
	// Output: billing missed {A-1 20} because: card declined
}

// paced calls h at most once in each interval.
func paced[T any](interval time.Duration, h eventbus.Handler[T]) eventbus.Handler[T] {
	var next time.Time // without Workers, a queued handler has one call at a time
	return func(ctx context.Context, v T) error {
		select {
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return ctx.Err()
		}
		next = time.Now().Add(interval)
		return h(ctx, v)
	}
}

func Example_rateLimit() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	orders.Subscribe(paced(10*time.Millisecond, say("texted")), eventbus.Async(1000), eventbus.MaxAge(time.Minute))

	start := time.Now()
	orders.Publish(ctx, Order{ID: "A-1"})
	orders.Publish(ctx, Order{ID: "A-2"})
	bus.Flush(ctx)
	fmt.Println("paced:", time.Since(start) >= 10*time.Millisecond)
	// Output:
	// texted A-1
	// texted A-2
	// paced: true
}

func Example_regularExpression() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	export := regexp.MustCompile(`^(EU|UK)-\d+$`)
	orders.Where(func(o Order) bool { return export.MatchString(o.ID) }).Subscribe(say("customs for"))

	orders.Publish(ctx, Order{ID: "US-1"})
	orders.Publish(ctx, Order{ID: "UK-2"})
	// Output: customs for UK-2
}

func Example_oneRequest() {
	bus := eventbus.New()
	shipped, _ := eventbus.NewTopic[Order](bus, "orders.shipped")
	byID := eventbus.NewIndex(shipped, func(o Order) string { return o.ID })
	ship := func(id string) { go shipped.Publish(context.Background(), Order{id, 20}) }

	shipAndWait := func(w http.ResponseWriter, r *http.Request) {
		id := r.FormValue("id")
		answer, _, err := eventbus.Chan(r.Context(), byID.Equal(id), 1, eventbus.Once())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		ship(id) // after subscribing, so that the answer cannot be missed
		if o, ok := <-answer; ok {
			fmt.Fprintln(w, "shipped for", o.Total)
		} else {
			http.Error(w, "no answer", http.StatusServiceUnavailable)
		}
	}

	w := httptest.NewRecorder()
	shipAndWait(w, httptest.NewRequest(http.MethodPost, "/ship?id=A-1", nil))
	fmt.Print(w.Body)
	// Output: shipped for 20
}

// commitAndPublish announces an order once tx, which may be an *sql.Tx, has stored it.
func commitAndPublish(ctx context.Context, tx driver.Tx, placed *eventbus.Topic[Order], o Order) error {
	if err := tx.Commit(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if _, err := placed.Publish(ctx, o); err != nil {
		return fmt.Errorf("order %s is stored, but was not announced: %w", o.ID, err)
	}
	return nil
}

// hangUp is a transaction whose client hangs up just as it commits.
type hangUp context.CancelFunc

func (h hangUp) Commit() error { h(); return nil }
func (hangUp) Rollback() error { return nil }

func Example_publishAfterCommit() {
	placed := eventbus.MustTopic[Order](eventbus.New(), "orders.placed")
	placed.Subscribe(func(ctx context.Context, o Order) error {
		fmt.Println("billing", o.ID, "with a live context:", ctx.Err() == nil)
		return nil
	})

	request, cancel := context.WithCancel(context.Background())
	fmt.Println(commitAndPublish(request, hangUp(cancel), placed, Order{ID: "A-1"}))
	// Output:
	// billing A-1 with a live context: true
	// <nil>
}

// Topics are what the orders package publishes.
type Topics struct {
	Placed  *eventbus.Topic[Order]
	Shipped *eventbus.Topic[Order]
}

func NewTopics(bus *eventbus.Bus) Topics {
	return Topics{
		Placed:  eventbus.MustTopic[Order](bus, "orders.placed"),
		Shipped: eventbus.MustTopic[Order](bus, "orders.shipped"),
	}
}

func Example_topicsAcrossPackages() {
	topics := NewTopics(eventbus.New()) // in main

	startBilling := func(placed eventbus.Source[Order]) (*eventbus.Subscription, error) { // in package billing
		return placed.Subscribe(say("billed"))
	}
	startBilling(topics.Placed)

	topics.Placed.Publish(context.Background(), Order{ID: "A-1"}) // in package orders
	// Output: billed A-1
}

func TestCheckoutPublishesTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New(eventbus.OnFailure(func(_ context.Context, f *eventbus.Failure) { t.Error(f) }))
		orders := eventbus.MustTopic[Order](bus, "orders")
		published, _, err := eventbus.Chan(t.Context(), orders, 16)
		if err != nil {
			t.Fatal(err)
		}

		checkout(t.Context(), orders, "A-1")

		if got := <-published; got.ID != "A-1" {
			t.Errorf("got %v, want order A-1", got)
		}
	})
}

func checkout(ctx context.Context, orders *eventbus.Topic[Order], id string) {
	orders.Publish(ctx, Order{ID: id})
}
