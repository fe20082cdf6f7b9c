package main

import (
	"context"
	"os"
	"runtime"
	runtimemetrics "runtime/metrics"
	"time"
)

// minGrowth is how much the heap may always grow between collections.
const minGrowth = 48 << 20

// collectEarly starts a garbage collection whenever one is worth its cost, until ctx ends. It leaves the
// choice to GOGC, if that is set.
//
// Go lets a heap double between collections, to spread their cost. But most of a large heap here is bytes
// that cost a collection nothing: the embedded store's cache of each busy partition, and the buffers of open
// connections. A lower GOGC would save the same memory, but a collection that is near its target makes
// whoever allocates help it, and so holds up events. One that starts early runs in the background.
func collectEarly(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	samples := []runtimemetrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"},
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		runtimemetrics.Read(samples)
		heap, live, toScan := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		if heap > live+max(toScan/4, minGrowth) {
			runtime.GC()
		}
	}
}
