package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/eventbus/eventbus"
)

// calls counts the calls of Sync handlers that one goroutine publishes to.
type calls int

// expect runs f and checks that it causes exactly n calls.
func (c *calls) expect(n int, f func()) error {
	*c = 0
	if f(); int(*c) != n {
		return fmt.Errorf("%w: %d handler calls, want %d", errCount, *c, n)
	}
	return nil
}

func countInto[T any](c *calls) eventbus.Handler[T] {
	return func(context.Context, T) error { *c++; return nil }
}

// unrelatedTopics compares a topic alone on its bus with one among many others,
// each with a subscriber, and patterns that match those others.
func unrelatedTopics(cfg *config) ([]finding, error) {
	beside := func(figure string, topics, patterns int) variant {
		b, c := newOurBus[small](), new(calls)
		b.subscribe(0, countInto[small](c))
		for i := range topics {
			t := must(eventbus.NewTopic[small](b.bus, fmt.Sprintf("orders.region%d.shop%d", i%patterns, i)))
			must(t.Subscribe(countInto[small](c)))
		}
		for i := range patterns {
			must(eventbus.Match[small](b.bus, fmt.Sprintf("orders.region%d.*", i)).Subscribe(countInto[eventbus.Event[small]](c)))
		}
		return variant{figure, func(n int) error {
			return c.expect(n, func() { b.publish(background(), 0, smallPayload.from(0), n) })
		}}
	}
	topics, patterns := cfg.crowd, cfg.crowd/10
	return compare(cfg,
		beside("Publish to a topic alone", 0, 0),
		beside(fmt.Sprintf("Publish beside %s topics and %s patterns", formatCount(topics), formatCount(patterns)), topics, patterns))
}

type trade struct {
	symbol string
	shares int
}

// A desk has subscriptions to trades in a symbol of at least 1, 2, 3... shares.
type desk struct {
	trades  *eventbus.Topic[trade]
	index   *eventbus.RangeIndex[trade, string, int]
	symbols []string
	subs    []*eventbus.Subscription
	handler eventbus.Handler[trade]
	calls   calls
	random  *rand.Rand
}

func newDesk(size, perSymbol int) *desk {
	d := &desk{
		trades: must(eventbus.NewTopic[trade](eventbus.New(), "trades")),
		subs:   make([]*eventbus.Subscription, size),
		random: rand.New(rand.NewPCG(1, 2)),
	}
	d.index = eventbus.NewRangeIndex(d.trades, func(t trade) (string, int) { return t.symbol, t.shares })
	d.handler = countInto[trade](&d.calls)
	for i := range max(size/perSymbol, 1) {
		d.symbols = append(d.symbols, fmt.Sprintf("S%05d", i))
	}
	for i := range d.subs {
		d.subscribe(i)
	}
	return d
}

func (d *desk) subscribe(i int) {
	d.subs[i] = must(d.index.AtLeast(d.symbols[i%len(d.symbols)], 1+i/len(d.symbols)).Subscribe(d.handler))
}

// trade publishes n trades with five matches each, going round the given symbols.
func (d *desk) trade(n int, symbols []string) error {
	const matches = 5
	return d.calls.expect(n*matches, func() {
		for i := range n {
			must(d.trades.Publish(context.Background(), trade{symbols[i%len(symbols)], matches}))
		}
	})
}

func (d *desk) sameTrade(n int) error   { return d.trade(n, d.symbols[:1]) }
func (d *desk) everySymbol(n int) error { return d.trade(n, d.symbols) }

// replace ends n subscriptions, picked at random, and makes each anew.
func (d *desk) replace(n int) error {
	for range n {
		i := d.random.IntN(len(d.subs))
		d.subs[i].Unsubscribe()
		d.subscribe(i)
	}
	return nil
}

// audit checks that every subscription is there, once.
func (d *desk) audit() error {
	return d.calls.expect(len(d.subs), func() {
		for _, symbol := range d.symbols {
			must(d.trades.Publish(context.Background(), trade{symbol, len(d.subs)}))
		}
	})
}

// indexed measures desks of every size.
func indexed(cfg *config, perSymbol int) ([]finding, error) {
	var desks []*desk
	var before float64
	for i, size := range cfg.indexSizes {
		if i == len(cfg.indexSizes)-1 {
			before = liveBytes()
		}
		desks = append(desks, newDesk(size, perSymbol))
	}
	bytes, largest := liveBytes()-before, desks[len(desks)-1]
	findings := []finding{{
		fmt.Sprintf("Memory of %s subscriptions", formatCount(len(largest.subs))),
		formatBytes(bytes),
	}}

	type comparison struct {
		figure string
		op     func(*desk, int) error
		desks  []*desk
	}
	ends := []*desk{desks[0], largest}
	comparisons := []comparison{{"The same trade, five matches", (*desk).sameTrade, ends}}
	if len(largest.symbols) > 1 {
		comparisons = append(comparisons, comparison{"Each symbol in turn, five matches", (*desk).everySymbol, ends})
	}
	for _, c := range append(comparisons, comparison{"Remove and add one at random", (*desk).replace, desks}) {
		var variants []variant
		for _, d := range c.desks {
			variants = append(variants, variant{c.figure + " among " + formatCount(len(d.subs)), func(n int) error { return c.op(d, n) }})
		}
		more, err := compare(cfg, variants...)
		if err != nil {
			return nil, err
		}
		findings = append(findings, more...)
	}
	for _, d := range desks {
		if err := d.audit(); err != nil {
			return nil, err
		}
	}
	return findings, nil
}
