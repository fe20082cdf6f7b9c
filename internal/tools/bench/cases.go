package main

import (
	"fmt"
	"slices"
	"time"
)

// A loadCase is a load, with what the bus must reach under it.
type loadCase struct {
	name string
	load
	large    bool // the 1 KB payload
	procs    int
	headline bool
	// stretch lengthens the samples of a case whose queues are slow to fill.
	stretch int
	// targets hold for both kinds of context, unless there are requestTargets.
	targets, requestTargets []target
}

func loadCases() []loadCase {
	syncTo := func(n int) load { return load{mode: syncMode, subscribers: n} }
	asyncTo := func(n int) load { return load{mode: asyncMode, subscribers: n} }
	two := func(m mode, topics int) load { return load{mode: m, subscribers: 1, publishers: 2, topics: topics} }
	roundTrip := load{mode: asyncMode, subscribers: 1, roundTrip: true}

	ahead := fasterThan(bestPeer, 1)
	keepUp := []target{atMost(channels, 1), versus(bestPeer)}
	syncRatios := []target{versus(bareLoop), versus(bestPeer)}
	asyncRatios := []target{versus(channels), versus(bestPeer)}

	return []loadCase{
		{name: "Sync, 1 subscriber", load: syncTo(1), headline: true,
			targets: []target{fasterThan(asaskevich, 8)}, requestTargets: []target{fasterThan(asaskevich, 4)}},
		{name: "Sync, 10 subscribers", load: syncTo(10), headline: true, targets: []target{atMost(bareLoop, 2)}},
		{name: "Sync, 100 subscribers", load: syncTo(100), targets: []target{atMost(bareLoop, 1.4)}},
		{name: "Async, 1 subscriber", load: asyncTo(1), headline: true,
			targets: []target{fasterThan(channels, 1.5), ahead}, requestTargets: keepUp},
		{name: "Async, 10 subscribers", load: asyncTo(10), headline: true,
			targets: []target{fasterThan(channels, 4), ahead}, requestTargets: keepUp},
		{name: "Async, 100 subscribers", load: asyncTo(100), headline: true,
			targets: []target{fasterThan(channels, 3), ahead}, requestTargets: keepUp},
		{name: "Round trip", load: roundTrip, headline: true, targets: []target{atMost(channels, 1.5)}},
		{name: "Two publishers, one topic, Sync", load: two(syncMode, 1), targets: []target{ahead}},
		{name: "Two publishers, two topics, Sync", load: two(syncMode, 2), targets: []target{ahead}},
		{name: "Two publishers, one topic, Async", load: two(asyncMode, 1), targets: []target{ahead, versus(channels)}},
		{name: "Two publishers, two topics, Async", load: two(asyncMode, 2), headline: true, targets: []target{ahead, versus(channels)}},

		// These have no targets: they are here to show a cliff.
		{name: "1 KB payload, Sync, 10 subscribers", load: syncTo(10), large: true, targets: syncRatios},
		{name: "1 KB payload, Async, 10 subscribers", load: asyncTo(10), large: true, targets: asyncRatios},
		{name: "Wide, Sync, 1,000 subscribers", load: syncTo(1000), targets: syncRatios},
		{name: "Wide, Async, 1,000 subscribers", load: asyncTo(1000), stretch: 3, targets: asyncRatios},
		{name: "GOMAXPROCS 1, Async, 10 subscribers", load: asyncTo(10), procs: 1, targets: asyncRatios},
		{name: "GOMAXPROCS 8, Async, 10 subscribers", load: asyncTo(10), procs: 8, targets: asyncRatios},
	}
}

// chosenContests returns the contests that the flags ask for. Those that start
// thousands of goroutines come last, as the runtime never forgets a goroutine
// and every later collection is the slower for it.
func chosenContests(cfg *config) []contest {
	var all []contest
	for _, c := range loadCases() {
		all = append(all, c.contest(cfg), c.withRequest().contest(cfg))
	}
	all = append(all,
		churnContest(cfg, syncMode), churnContest(cfg, asyncMode),
		idleContest(cfg, syncMode, 300), idleContest(cfg, asyncMode, 600))
	return slices.DeleteFunc(all, func(c contest) bool { return !cfg.cases.MatchString(c.name) || len(c.entrants) == 0 })
}

func (c loadCase) withRequest() loadCase {
	c.name += ", request context"
	c.request, c.headline = true, false
	if c.requestTargets != nil {
		c.targets = c.requestTargets
	}
	return c
}

func (c loadCase) contest(cfg *config) contest {
	k := contest{name: c.name, metrics: []metric{{"", formatTime, c.targets}}, procs: c.procs, headline: c.headline}
	if c.large {
		k.entrants = loadEntrants(cfg, c, largePayload)
	} else {
		k.entrants = loadEntrants(cfg, c, smallPayload)
	}
	return k
}

func loadEntrants[P comparable](cfg *config, c loadCase, p payload[P]) []entrant {
	return enter(cfg, contenders(p, c.request), c.mode, timed(cfg.sample*time.Duration(max(c.stretch, 1)),
		func(b bus[P], watch *stopwatch) (float64, error) { return loadTurn(cfg, b, p, c.load, watch) }))
}

// churnContest leaves the baselines out: their subscribers are fixed.
func churnContest(cfg *config, m mode) contest {
	buses := slices.DeleteFunc(contenders(smallPayload, false),
		func(c contender[small]) bool { return c.name != ours && !isPeer(c.name) })
	return contest{
		name:     fmt.Sprintf("Subscribe and unsubscribe among %s, %s", formatCount(cfg.crowd), m),
		metrics:  []metric{{"", formatTime, []target{fasterThan(bestPeer, 5)}}},
		headline: m == asyncMode,
		entrants: enter(cfg, buses, m, timed(cfg.sample,
			func(b bus[small], watch *stopwatch) (float64, error) { return churnTurn(cfg, b, watch) })),
	}
}

func idleContest(cfg *config, m mode, bytes float64) contest {
	const noise = 0.01 // of a core: what the runtime and the measuring may use on their own
	return contest{
		name: fmt.Sprintf("Idle, %s", m),
		metrics: []metric{
			{": memory of a new subscriber", formatBytes, []target{limit(bytes, formatBytes)}},
			{": memory after one event", formatBytes, []target{limit(bytes, formatBytes)}},
			{": goroutines per subscriber", formatNumber, []target{limit(0, formatNumber)}},
			{": share of a core for " + formatCount(cfg.crowd), formatPercent, []target{limit(noise, formatPercent)}},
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
