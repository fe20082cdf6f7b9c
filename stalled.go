package eventbus

import (
	"context"
	"log/slog"
	"time"
)

// How long a publisher waits for room before that is logged.
const stallTime = 5 * time.Second

// The waiters that have yet to be logged share one timer. Setting a timer costs more than a short wait, so it
// is left to run out. It is set again only for a waiter that is still to be logged, as one that repeated would
// keep testing/synctest from ever reporting a deadlock.

func (wl *waitList) watch(w *waiter) {
	w.since, w.list = wl.bus.now(), &wl.recent
	if wl.recent.Push(w, &w.inList); !wl.timerSet {
		wl.timerSet = true
		time.AfterFunc(stallTime, wl.logStalled)
	}
}

// logStalled logs the waits that have just become long, at most once a second for each queue.
func (wl *waitList) logStalled() {
	type record struct {
		ctx   context.Context
		attrs []slog.Attr
	}
	var records []record
	b := wl.bus
	b.mu.Lock()
	now := b.now()
	for w := wl.recent.First(); w != nil && now-w.since >= stallTime; w = wl.recent.First() {
		wl.recent.Remove(&w.inList)
		wl.stalled.Push(w, &w.inList)
		w.list = &wl.stalled
		if q := w.culprit(); q != nil && q.waiting.log.allow(now) {
			records = append(records, record{w.ctx, []slog.Attr{
				slog.String("topic", w.topic.name), slog.String("subscription", q.sub.name), slog.Uint64("id", uint64(q.sub.id)),
				slog.Duration("waited", now-w.since), slog.Int("waiting", q.waitingLocked()),
			}})
		}
	}
	if wl.timerSet = wl.recent.Len() > 0; wl.timerSet {
		time.AfterFunc(wl.recent.First().since+stallTime-now, wl.logStalled)
	}
	b.mu.Unlock()

	for _, r := range records {
		b.log(r.ctx, slog.LevelWarn, "eventbus: publisher is waiting for room", r.attrs...)
	}
}

// culprit returns the queue that has kept w waiting longest, or nil if none has.
func (w *waiter) culprit() (culprit *queue) {
	if w.line == nil {
		return nil
	}
	for _, q := range w.line.lacking(w.arrival) {
		if culprit == nil || q.waiting.movedAt < culprit.waiting.movedAt {
			culprit = q
		}
	}
	return culprit
}
