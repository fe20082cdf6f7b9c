package inspect_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
)

// BenchmarkFirstView is how long a page waits for its data, with a million subscriptions.
func BenchmarkFirstView(b *testing.B) {
	bus := eventbus.New()
	topic := crowd(bus, 1_000_000)
	run := func(name, search string) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				v := viewer{b, inspect.New(inspect.Config{Bus: bus})}
				b.ReportMetric(float64(v.get("bus", search).Body.Len()), "B/view")
				v.Close()
			}
		})
	}
	run("healthy", "")
	run("search", "user-999")
	must(topic.Publish(b.Context(), 1))
	must(topic.Publish(b.Context(), 2))
	run("all dropping", "")
}

// BenchmarkPublishWhileWatched publishes flat out on a bus with a million subscriptions to another
// topic, while viewers ask as the page does. Give it several seconds: -benchtime 5s.
func BenchmarkPublishWhileWatched(b *testing.B) {
	bus := eventbus.New()
	crowd(bus, 1_000_000)
	orders := must(eventbus.NewTopic[int](bus, "orders"))
	must(orders.Subscribe(accept))
	for _, n := range []int{0, 1, 1000} {
		b.Run(fmt.Sprint(n, " viewers"), func(b *testing.B) {
			v := newViewer(b, inspect.Config{Bus: bus})
			var done atomic.Bool
			var viewers sync.WaitGroup
			for range n {
				viewers.Go(func() {
					for ; !done.Load(); time.Sleep(time.Second) {
						v.get("bus", "")
					}
				})
			}
			for ctx := b.Context(); b.Loop(); {
				must(orders.Publish(ctx, 1))
			}
			done.Store(true)
			viewers.Wait()
		})
	}
}
