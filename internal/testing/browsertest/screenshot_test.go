package browsertest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

var screenshots = flag.String("screenshots", "", "the folder for TestScreenshots to write to")

// TestScreenshots takes the pictures in the docs, of a shop in which things go wrong.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it takes a minute, and runs only with -screenshots DIR")
	}
	b := openBrowser(t)
	run(b, chromedp.EmulateViewport(1280, 900, chromedp.EmulateScale(1.5)))
	run(b, chromedp.Navigate(serveInspector(t, runShop(t), new(atomic.Bool))))
	time.Sleep(time.Minute)
	b.awaitText("#troubles li", "send-receipt")
	run(b, chromedp.Click(chromedp.CSS("#groups .toggle button")))
	take := func(name, scheme string) {
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		}))
		require.NoError(t, os.WriteFile(filepath.Join(*screenshots, name), run(b, chromedp.FullScreenshot(100)), 0o644))
	}
	take("inspector.png", "light")
	take("inspector-dark.png", "dark")
	run(b, chromedp.Click(chromedp.CSS("#groups .toggle button")))
	run(b, chromedp.EmulateViewport(390, 844))
	take("inspector-phone.png", "light")
}

type (
	Order struct{ Customer string }
	Price struct{}
)

// runShop runs a shop until the test ends. Its mailer slows down, and then its fraud check and its invoices start to fail.
func runShop(t *testing.T) inspect.Config {
	ctx, began := t.Context(), time.Now()
	bus, engine := eventbus.New(), stream.Memory()
	var workers sync.WaitGroup
	t.Cleanup(func() {
		workers.Wait()
		require.NoError(t, errors.Join(bus.Shutdown(context.Background()), engine.Close()))
	})
	after := func(seconds float64) bool { return time.Since(began).Seconds() > seconds && ctx.Err() == nil }

	orders := must(eventbus.NewTopic[Order](bus, "orders.placed"))
	prices := must(eventbus.NewTopic[Price](bus, "prices.changed"))
	ledger := must(stream.Open(ctx, engine, "orders", stream.Config[Order]{Partitions: 8, Key: func(o Order) string { return o.Customer }}))

	must(orders.Subscribe(func(ctx context.Context, o Order) error {
		_, err := ledger.Append(ctx, o)
		return err
	}, eventbus.Named("record-order")))
	must(orders.Subscribe(func(context.Context, Order) error {
		if after(22) {
			time.Sleep(8 * time.Millisecond)
		}
		return nil
	}, eventbus.Async(2048), eventbus.Named("send-receipt")))
	must(orders.Subscribe(func(context.Context, Order) error {
		if after(35) && rand.N(20) == 0 {
			return errors.New("timed out")
		}
		return nil
	}, eventbus.Async(1024), eventbus.Named("check-fraud")))
	must(eventbus.Match[any](bus, ">").Subscribe(accept, eventbus.Async(4096), eventbus.Named("audit")))
	must(prices.Subscribe(accept, eventbus.Async(256), eventbus.Named("reindex")))

	for name, delay := range map[string]time.Duration{"billing": 0, "warehouse": 32 * time.Millisecond} {
		group := must(ledger.Group(ctx, name, stream.GroupConfig[Order]{}))
		for range 2 {
			workers.Go(func() {
				_ = group.Consume(ctx, func(context.Context, stream.Record[Order]) error { // ends with ctx
					time.Sleep(delay)
					return nil
				})
			})
		}
	}
	invoices := must(ledger.Group(ctx, "invoices", stream.GroupConfig[Order]{Attempts: stream.Forever}))
	workers.Go(func() {
		_ = invoices.Consume(ctx, func(_ context.Context, r stream.Record[Order]) error {
			if r.Partition == 3 && after(40) {
				return errors.New("tax service: 503 Service Unavailable")
			}
			return nil
		})
	})
	workers.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			for range int(5 + 1.5*math.Sin(time.Since(began).Seconds()/4) + rand.Float64()) {
				must(orders.Publish(ctx, Order{fmt.Sprint(rand.N(60))}))
				for range rand.N(8) {
					must(prices.Publish(ctx, Price{}))
				}
			}
		}
	})
	return inspect.Config{Bus: bus, Engine: engine}
}
