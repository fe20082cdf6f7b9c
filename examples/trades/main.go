// Trades serves a million standing requests of the form "tell me of every trade in AAPL of at
// least 5,000 shares", and shows that a trade touches only those that it matches.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"github.com/eventbus/eventbus"
)

// A Trade is shares of one stock changing hands.
type Trade struct {
	Symbol string
	Shares int
}

// Each symbol has a watcher for every multiple of lot, up to perSymbol lots.
const (
	perSymbol = 100
	lot       = 1000
)

func main() {
	if err := run(context.Background(), os.Stdout, 10_000, 1_000_000); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, symbolCount, tradeCount int) error {
	out := log.New(w, "", 0)
	bus := eventbus.New()
	trades, err := eventbus.NewTopic[Trade](bus, "trades")
	if err != nil {
		return err
	}
	bySize := eventbus.NewRangeIndex(trades, func(t Trade) (string, int) { return t.Symbol, t.Shares })

	symbols := []string{"AAPL"}
	for len(symbols) < symbolCount {
		symbols = append(symbols, fmt.Sprintf("S%04d", len(symbols)))
	}
	notified := 0
	notify := func(context.Context, Trade) error {
		notified++
		return nil
	}
	out.Printf("subscribing to each symbol's trades of at least %d shares, %d, and so on up to %d", lot, 2*lot, perSymbol*lot)
	start := time.Now()
	for _, symbol := range symbols {
		for i := range perSymbol {
			if _, err := bySize.AtLeast(symbol, (i+1)*lot).Subscribe(notify); err != nil {
				return err
			}
		}
	}
	out.Printf("%d subscriptions over %d symbols, made in %v; the heap is %d MB",
		bus.Stats().Subscriptions, len(symbols), time.Since(start).Round(time.Millisecond), heapMB())

	for _, t := range []Trade{{"AAPL", 500}, {"AAPL", 5000}} {
		report, err := trades.Publish(ctx, t)
		if err != nil {
			return err
		}
		out.Printf("%d shares of %s: %d subscribers told", t.Shares, t.Symbol, report.Succeeded)
	}

	_, errAlert := bySize.AtLeast("AAPL", 50_000).Subscribe(func(_ context.Context, t Trade) error {
		out.Printf("alert, only once: %d shares of %s", t.Shares, t.Symbol)
		return nil
	}, eventbus.Once())
	ticker, errTicker := trades.Subscribe(func(context.Context, Trade) error {
		time.Sleep(time.Millisecond) // far too slow for the feed
		return nil
	}, eventbus.Async(16), eventbus.OnFull(eventbus.DropOldest))
	if err := errors.Join(errAlert, errTicker); err != nil {
		return err
	}

	notified, start = 0, time.Now()
	due := 0
	for i := range tradeCount {
		t := Trade{symbols[rand.N(len(symbols))], 1 + rand.N(10*lot)}
		if i < 2 {
			t = Trade{"AAPL", 60_000 + i*lot}
		}
		due += t.Shares / lot
		if _, err := trades.Publish(ctx, t); err != nil {
			return err
		}
	}
	out.Printf("%d trades at %v each: %d notifications due, %d missed",
		tradeCount, time.Since(start)/time.Duration(tradeCount), due, due-notified)

	if err := bus.Shutdown(ctx); err != nil {
		return err
	}
	out.Printf("the slow ticker showed %d trades and skipped %d, and held nobody up", ticker.Stats().Succeeded, ticker.Stats().Dropped)
	return nil
}

func heapMB() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc / 1e6
}
