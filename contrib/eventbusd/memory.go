package main

import (
	"context"
	"os"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"time"
)

// Go lets a heap double between collections, to spread their cost. But most of
// a large heap here is bytes that cost a collection nothing: the embedded
// store's cache of each busy partition, and the buffers of open connections.
// So the heap may grow only by as much as a collection has to scan.
const (
	minGrowth    = 64 << 20
	minGCPercent = 20
	maxGCPercent = 100
)

// tuneCollector keeps the collector's target in step with the heap until ctx
// ends. It leaves the choice to GOGC, if that is set.
func tuneCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	samples := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	for current := maxGCPercent; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		runtimemetrics.Read(samples)
		live, scanned, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		growth := max(scanned+stacks, minGrowth)
		if percent := int(max(min(100*growth/max(live+stacks, 1), maxGCPercent), minGCPercent)); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}
