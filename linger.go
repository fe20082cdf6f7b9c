package eventbus

import "time"

// Linger lets events gather before they are handled: nothing is, until the first in line has waited d, or a
// batch or the queue is full, and then all that is queued is. [Bus.Flush], [Bus.Close] and either Shutdown
// end the wait. It needs [Async], and any [MaxAge] must exceed d.
//
// Under [Coalesce] a replacement does not restart the wait, so a busy key is throttled and never starved. A
// queue that coalesces without a [Key] cannot overflow, and never counts as full.
func Linger(d time.Duration) SubscribeOption {
	return func(o options) options {
		if d <= 0 {
			o.reject("Linger %v is not positive", d)
		}
		set(&o, "Linger", &o.linger, d)
		return o
	}
}

// A linger withholds the last events of a queue from its workers. The bus's mutex guards it.
type linger struct {
	wait     time.Duration
	batch    int // the size of a full batch; 0 if there are none
	withheld int
	timer    *time.Timer // runs while any is withheld
}

func (q *queue) withheld() int {
	if q.linger == nil {
		return 0
	}
	return q.linger.withheld
}

// lingerLocked withholds n events that have just been queued, or releases all if there is reason to.
func (q *queue) lingerLocked(n int) {
	b, l := q.sub.bus, q.linger
	full := q.atCapacity() && !q.singleKey || l.batch > 0 && q.depth() >= l.batch
	if full || b.scheduler.flushes > 0 || !b.lifecycle.open() || q.sub.sealedLocked() {
		l.withholdAtMost(0)
		return
	}
	if l.withheld += n; l.timer != nil || l.withheld == 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(l.wait, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if l.timer == timer {
			q.hurryLocked()
		}
	})
	l.timer = timer
}

// hurryLocked releases whatever the queue withholds.
func (q *queue) hurryLocked() {
	if q.withheld() > 0 {
		q.linger.withholdAtMost(0)
		q.sub.bus.scheduler.updateLocked(q)
	}
}

func (l *linger) withholdAtMost(n int) {
	if l.withheld = min(l.withheld, n); l.withheld == 0 && l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
