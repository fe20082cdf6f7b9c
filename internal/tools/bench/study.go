package main

import (
	"fmt"
	"runtime"
	"slices"
)

// A study measures the bus at sizes, or with features, that the peers lack.
type study struct {
	name string
	run  func(*config) ([]finding, error)
}

type finding struct{ figure, measured string }

func chosenStudies(cfg *config) []study {
	if cfg.headlineOnly || !cfg.contenders.MatchString(ours) {
		return nil
	}
	return slices.DeleteFunc([]study{
		{"Workers, Key and Coalesce", func(cfg *config) ([]finding, error) { return keyed(cfg, "workqueue", workqueuePool, true) }},
		{"Workers and Key", func(cfg *config) ([]finding, error) { return keyed(cfg, "a channel for each shard", shardPool, false) }},
		{"Batches, request context", func(cfg *config) ([]finding, error) { return batches(cfg, true) }},
		{"Batches, no context", func(cfg *config) ([]finding, error) { return batches(cfg, false) }},
		{"Block, capacity 16", func(cfg *config) ([]finding, error) { return blocking(cfg, 16) }},
		{"Block, capacity " + formatCount(queueSize), func(cfg *config) ([]finding, error) { return blocking(cfg, queueSize) }},
		{"Table", joining},
		{"Unrelated topics", unrelatedTopics},
		{"Index, 100 thresholds a symbol", func(cfg *config) ([]finding, error) { return indexed(cfg, 100) }},
		{"Index, one symbol", func(cfg *config) ([]finding, error) { return indexed(cfg, slices.Max(cfg.indexSizes)) }},
		{"Latency, spread out", func(cfg *config) ([]finding, error) { return latency(cfg, false) }},
		{"Latency, all at once", func(cfg *config) ([]finding, error) { return latency(cfg, true) }},
	}, func(s study) bool { return !cfg.cases.MatchString(s.name) })
}

// A variant is an operation at one size, or done in one way.
type variant struct {
	figure string
	op     operation
}

// compare times the variants in turns, and gives each as a multiple of the first.
// All share one heap, which may be too large to collect before every sample.
func compare(cfg *config, variants ...variant) ([]finding, error) {
	runtime.GC()
	watches := slices.Repeat([]stopwatch{{sample: cfg.sample}}, len(variants))
	times := make([]samples, len(variants))
	for range cfg.rounds {
		for i, v := range variants {
			each, err := watches[i].time(v.op)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", v.figure, err)
			}
			times[i] = append(times[i], each)
		}
	}
	findings := make([]finding, len(variants))
	for i, v := range variants {
		findings[i] = finding{v.figure, times[i].cell(formatTime)}
		if i > 0 {
			findings[i].measured += fmt.Sprintf(", %.2f× the time", times[i].median()/times[0].median())
		}
	}
	return findings, nil
}
