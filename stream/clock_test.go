package stream

import (
	"sync/atomic"
	"testing"
	"time"
)

// SteppableClock returns a function that steps the wall clock, and leaves the
// monotonic one alone. A test that uses it must not be parallel.
func SteppableClock(t *testing.T) (step func(time.Duration)) {
	var offset atomic.Int64
	wallClock = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	t.Cleanup(func() { wallClock = time.Now })
	return func(d time.Duration) { offset.Add(int64(d)) }
}
