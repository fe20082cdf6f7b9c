package main

import (
	"context"
	"os"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"time"
)

// Go lets a heap double between collections. A large heap here is mostly held
// for long, as the embedded store's cache of each busy partition and the
// buffers of open connections, so doubling it wastes memory.
const (
	heapGrowth   = 64 << 20 // allowed between collections
	minGCPercent = 20       // so that collecting costs in proportion to allocating, however large the heap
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
	samples := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	for current := maxGCPercent; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		runtimemetrics.Read(samples)
		live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), heapGrowth)
		if percent := max(int(maxGCPercent*heapGrowth/live), minGCPercent); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}
