package main

import (
	"os"
	"runtime/debug"
)

// gcPercent is how far the heap may grow between collections. Most of it is
// held for long: the embedded store's cache of each busy partition, and the
// buffers of open connections. Go's default would double all that.
const gcPercent = 20

// tuneCollector leaves the choice to GOGC, if that is set.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
