package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"
)

// A contest is one case, run by every contender that can do it.
type contest struct {
	name     string
	metrics  []metric
	entrants []entrant
	procs    int  // GOMAXPROCS, unless 0
	headline bool // in the first table
	charted  bool
}

// A metric is one row of the table. Less is always better.
type metric struct {
	suffix string
	format func(float64) string
	ratios bool // compare the bus with its rivals
}

// An entrant is a contender's part in a contest. A turn yields a value for each metric.
type entrant struct {
	name string
	turn func() ([]float64, error)
}

// A result holds the samples of one metric, by contender.
type result struct {
	metric
	name    string
	charted bool
	samples map[string]samples
}

// hold runs the contest. Each round starts with a different entrant.
func (c contest) hold(cfg *config, log io.Writer) ([]result, error) {
	if c.procs > 0 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(c.procs))
	}
	results := make([]result, len(c.metrics))
	for i, m := range c.metrics {
		results[i] = result{m, c.name + m.suffix, c.charted, map[string]samples{}}
	}
	for round := range cfg.rounds {
		for i := range c.entrants {
			e := c.entrants[(round+i)%len(c.entrants)]
			start := time.Now()
			values, err := e.turn()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			fmt.Fprintf(log, "%s: %s: %.1f in %v\n", c.name, e.name, values, time.Since(start).Round(time.Millisecond))
			for j, v := range values {
				results[j].samples[e.name] = append(results[j].samples[e.name], v)
			}
		}
	}
	return results, nil
}

type samples []float64

// quantile interpolates between the two nearest samples.
func (s samples) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	i := int(at)
	return sorted[i] + (at-float64(i))*(sorted[min(i+1, len(s)-1)]-sorted[i])
}

func (s samples) median() float64 { return s.quantile(0.5) }

// spread is half the interquartile range, as a fraction of the median.
func (s samples) spread() float64 {
	if s.median() == 0 {
		return 0
	}
	return (s.quantile(0.75) - s.quantile(0.25)) / 2 / s.median()
}

// An operation does something n times over, and returns once all its effects have happened.
type operation func(n int) error

// A stopwatch times an operation, and remembers how many repeats fill a sample.
type stopwatch struct {
	sample time.Duration
	n      int
	// collect makes the stopwatch collect garbage before it starts, so that
	// the operation pays for its own and for nobody else's.
	collect bool
}

// time warms op up and returns the nanoseconds that one repeat takes.
func (w *stopwatch) time(op operation) (float64, error) {
	if err := w.warmUp(op); err != nil {
		return 0, err
	}
	if w.collect {
		runtime.GC()
	}
	return w.lap(op, w.n)
}

// warmUp runs op for about a quarter of a sample, feeling its way there the first time.
func (w *stopwatch) warmUp(op operation) error {
	if w.n > 0 {
		return op(w.n/4 + 1)
	}
	for n := 1; ; n = max(2*n, min(10*n, w.n/3)) {
		each, err := w.lap(op, n)
		if err != nil || each*float64(n) >= float64(w.sample/4) {
			return err
		}
	}
}

func (w *stopwatch) lap(op operation, n int) (float64, error) {
	start := time.Now()
	err := op(n)
	each := float64(max(time.Since(start), 1)) / float64(n)
	w.n = int(min(float64(w.sample)/each, 1e9)) + 1
	return each, err
}

// liveBytes is the memory that reachable objects and goroutine stacks take up.
func liveBytes() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool outlives one collection
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
