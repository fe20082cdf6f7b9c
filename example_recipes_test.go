package eventbus_test

import (
	"context"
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
	var next time.Time // a queued handler gets one event at a time, so this needs no lock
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

// serve drains sub in the caller's goroutine until it ends, or ctx does.
func serve(ctx context.Context, bus *eventbus.Bus, sub *eventbus.Subscription) error {
	for {
		select {
		case <-sub.Ready():
			if _, err := bus.Drain(ctx, sub.ID(), 64); err != nil {
				return err
			}
		case <-sub.Done():
			return sub.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func Example_selectLoop() {
	ctx, bus := context.Background(), eventbus.New()
	orders, _ := eventbus.NewTopic[Order](bus, "orders")
	sub, _ := orders.Subscribe(say("drew"), eventbus.Buffered(256))
	go func() {
		orders.Publish(ctx, Order{ID: "A-1"})
		orders.Publish(ctx, Order{ID: "A-2"})
		bus.Close()
	}()

	fmt.Println(serve(ctx, bus, sub))
	// Output:
	// drew A-1
	// drew A-2
	// bus closed
}

func Example_oneRequest() {
	bus := eventbus.New()
	shipped, _ := eventbus.NewTopic[Order](bus, "orders.shipped")
	byID := eventbus.NewIndex(shipped, func(o Order) string { return o.ID })
	ship := func(id string) { go shipped.Publish(context.Background(), Order{ID: id}) }

	shipAndWait := func(w http.ResponseWriter, r *http.Request) {
		id := r.FormValue("id")
		sub, err := byID.Equal(id).Subscribe(func(_ context.Context, o Order) error {
			_, err := fmt.Fprintln(w, o.ID, "has shipped")
			return err
		}, eventbus.Buffered(1), eventbus.Once())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		defer sub.Unsubscribe()
		ship(id) // after Subscribe, so that the answer cannot be missed
		serve(r.Context(), bus, sub)
	}

	w := httptest.NewRecorder()
	shipAndWait(w, httptest.NewRequest(http.MethodPost, "/ship?id=A-1", nil))
	fmt.Print(w.Body)
	// Output: A-1 has shipped
}

func TestCheckoutPublishesTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New(eventbus.OnFailure(func(_ context.Context, f *eventbus.Failure) { t.Error(f) }))
		orders, _ := eventbus.NewTopic[Order](bus, "orders")
		var got []Order
		orders.Subscribe(func(_ context.Context, o Order) error {
			time.Sleep(time.Hour) // takes no time in the bubble
			got = append(got, o)
			return nil
		}, eventbus.Async(16))

		checkout(t.Context(), orders, "A-1")

		if err := bus.Flush(t.Context()); err != nil || len(got) != 1 || got[0].ID != "A-1" {
			t.Errorf("got %v, %v; want order A-1", got, err)
		}
	})
}

func checkout(ctx context.Context, orders *eventbus.Topic[Order], id string) {
	orders.Publish(ctx, Order{ID: id})
}
