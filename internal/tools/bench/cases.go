package main

import (
	"fmt"
	"slices"
	"time"
)

// A loadCase is a load, and how to measure it.
type loadCase struct {
	name string
	load
	large    bool // the 1 KB payload
	procs    int
	headline bool
	// stretch lengthens the samples of a case whose queues are slow to fill.
	stretch int
}

func loadCases() []loadCase {
	syncTo := func(n int) load { return load{mode: syncMode, subscribers: n} }
	asyncTo := func(n int) load { return load{mode: asyncMode, subscribers: n} }
	two := func(m mode, topics int) load { return load{mode: m, subscribers: 1, publishers: 2, topics: topics} }
	roundTrip := load{mode: asyncMode, subscribers: 1, roundTrip: true}

	return []loadCase{
		{name: "Sync, 1 subscriber", load: syncTo(1), headline: true},
		{name: "Sync, 10 subscribers", load: syncTo(10), headline: true},
		{name: "Sync, 100 subscribers", load: syncTo(100)},
		{name: "Async, 1 subscriber", load: asyncTo(1), headline: true},
		{name: "Async, 10 subscribers", load: asyncTo(10), headline: true},
		{name: "Async, 100 subscribers", load: asyncTo(100), headline: true},
		{name: "Round trip", load: roundTrip, headline: true},
		{name: "Two publishers, one topic, Sync", load: two(syncMode, 1)},
		{name: "Two publishers, two topics, Sync", load: two(syncMode, 2)},
		{name: "Two publishers, one topic, Async", load: two(asyncMode, 1)},
		{name: "Two publishers, two topics, Async", load: two(asyncMode, 2), headline: true},

		// These are here to show a cliff.
		{name: "1 KB payload, Sync, 10 subscribers", load: syncTo(10), large: true},
		{name: "1 KB payload, Async, 10 subscribers", load: asyncTo(10), large: true},
		{name: "Wide, Sync, 1,000 subscribers", load: syncTo(1000)},
		{name: "Wide, Async, 1,000 subscribers", load: asyncTo(1000), stretch: 3},
		{name: "GOMAXPROCS 1, Async, 10 subscribers", load: asyncTo(10), procs: 1},
		{name: "GOMAXPROCS 8, Async, 10 subscribers", load: asyncTo(10), procs: 8},
	}
}

// chosenContests returns the contests that the flags ask for. The headline ones come first, with
// request contexts before none. Those that start thousands of goroutines come last, as the
// runtime never forgets a goroutine and every later collection is the slower for it.
func chosenContests(cfg *config) []contest {
	var withRequest, without, rest []contest
	for _, c := range loadCases() {
		if c.headline {
			withRequest, without = append(withRequest, c.contest(cfg, true)), append(without, c.contest(cfg, false))
		} else {
			rest = append(rest, c.contest(cfg, true), c.contest(cfg, false))
		}
	}
	rest = append(rest, churnContest(cfg, syncMode), churnContest(cfg, asyncMode), idleContest(cfg, syncMode), idleContest(cfg, asyncMode))
	return slices.DeleteFunc(slices.Concat(withRequest, without, rest), func(c contest) bool {
		return !cfg.cases.MatchString(c.name) || len(c.entrants) == 0 || cfg.headlineOnly && !c.headline
	})
}

func (c loadCase) contest(cfg *config, request bool) contest {
	c.request = request
	k := contest{name: c.name + ", no context", metrics: timeOnly, procs: c.procs, headline: c.headline, charted: c.headline && request}
	if request {
		k.name = c.name + ", request context"
	}
	if c.large {
		k.entrants = loadEntrants(cfg, c, largePayload)
	} else {
		k.entrants = loadEntrants(cfg, c, smallPayload)
	}
	return k
}

var timeOnly = []metric{{format: formatTime, ratios: true}}

func loadEntrants[P comparable](cfg *config, c loadCase, p payload[P]) []entrant {
	return enter(cfg, contenders(p, c.request), c.mode, timed(cfg.sample*time.Duration(max(c.stretch, 1)),
		func(b bus[P], watch *stopwatch) (float64, error) { return loadTurn(cfg, b, p, c.load, watch) }))
}

// churnContest leaves the baselines out: their subscribers are fixed.
func churnContest(cfg *config, m mode) contest {
	buses := slices.DeleteFunc(contenders(smallPayload, false),
		func(c contender[small]) bool { return c.name != ours && !isPeer(c.name) })
	return contest{
		name:    fmt.Sprintf("Subscribe and unsubscribe among %s, %s", formatCount(cfg.crowd), m),
		metrics: timeOnly,
		entrants: enter(cfg, buses, m, timed(cfg.sample,
			func(b bus[small], watch *stopwatch) (float64, error) { return churnTurn(cfg, b, watch) })),
	}
}

func idleContest(cfg *config, m mode) contest {
	return contest{
		name: fmt.Sprintf("Idle, %s", m),
		metrics: []metric{
			{suffix: ": memory of a new subscriber", format: formatBytes},
			{suffix: ": memory after one event", format: formatBytes},
			{suffix: ": goroutines per subscriber", format: formatNumber},
			{suffix: ": share of a core for " + formatCount(cfg.crowd), format: formatPercent},
		},
		entrants: enter(cfg, contenders(smallPayload, false), m, func() turn[small] {
			return func(b bus[small]) ([]float64, error) { return idleTurn(cfg, b) }
		}),
	}
}

// A turn measures a new bus, and closes it.
type turn[P any] func(bus[P]) ([]float64, error)

// timed gives each entrant a stopwatch that it keeps from round to round.
func timed[P any](sample time.Duration, measure func(bus[P], *stopwatch) (float64, error)) func() turn[P] {
	return func() turn[P] {
		watch := &stopwatch{sample: sample, collect: true}
		return func(b bus[P]) ([]float64, error) {
			each, err := measure(b, watch)
			return []float64{each}, err
		}
	}
}

// enter makes an entrant of each chosen contender that has the mode.
func enter[P any](cfg *config, all []contender[P], m mode, newTurn func() turn[P]) []entrant {
	var entrants []entrant
	for _, c := range all {
		if open := c.open[m]; open != nil && cfg.contenders.MatchString(c.name) {
			take := newTurn()
			entrants = append(entrants, entrant{c.name, func() ([]float64, error) { return take(open()) }})
		}
	}
	return entrants
}
