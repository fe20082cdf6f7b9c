// Package idle notices when nobody has used something for a while. It expires
// polling members, in streams and in the gateway.
package idle

import (
	"sync"
	"time"
)

// A Timer calls a function once it has not been held for its timeout. It starts
// when the first hold is released, and starts again after each later one.
type Timer struct {
	expire func()

	mu       sync.Mutex
	timeout  time.Duration
	holds    int
	released time.Time   // when a hold last ended
	timer    *time.Timer // nil until then
	stopped  bool
}

// NewTimer returns a timer that calls expire. Hold and Stop wait for a running
// expire, so neither may be called from it, or with a lock that it takes.
func NewTimer(timeout time.Duration, expire func()) *Timer {
	return &Timer{timeout: timeout, expire: expire}
}

// Hold keeps the timer from expiring until the matching Release.
func (t *Timer) Hold() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holds++
}

// SetTimeout changes the timeout. The caller must have a hold.
func (t *Timer) SetTimeout(timeout time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timeout = timeout
}

// Release ends a hold.
func (t *Timer) Release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.holds--; t.holds > 0 || t.stopped {
		return
	}
	t.released = time.Now()
	if t.timer == nil {
		t.timer = time.AfterFunc(t.timeout, t.fire)
	} else {
		t.timer.Reset(t.timeout)
	}
}

func (t *Timer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A hold may have come and gone while this call waited for the mutex.
	if !t.stopped && t.holds == 0 && time.Since(t.released) >= t.timeout {
		t.expire()
	}
}

// Stop ends the timer for good.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	if t.timer != nil {
		t.timer.Stop()
	}
}
