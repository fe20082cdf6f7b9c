package eventbus

import (
	"slices"

	"github.com/eventbus/eventbus/internal/keyed"
)

// Under Coalesce, a waiter stops needing room as soon as another publisher's event with its key is queued.
// So the wait list also finds waiters by key.

type queueKey struct {
	queue *queue
	key   any
}

func (wl *waitList) indexKeys(w *waiter) {
	w.keys = w.typed.keysLocked()
	for _, k := range w.keys {
		if wl.byKey == nil {
			wl.byKey = map[queueKey][]*waiter{}
		}
		wl.byKey[k] = append(wl.byKey[k], w)
	}
}

func (wl *waitList) unindexKeys(w *waiter) {
	for _, k := range w.keys {
		waiters := wl.byKey[k]
		switch i := slices.Index(waiters, w); {
		case len(waiters) == 1:
			delete(wl.byKey, k)
		case i == 0: // the usual case, which must not take longer for a longer list
			waiters[0], wl.byKey[k] = nil, waiters[1:]
		default:
			wl.byKey[k] = slices.Delete(waiters, i, i+1)
		}
	}
	if len(wl.byKey) == 0 {
		wl.byKey = nil
	}
}

// keyQueued has the next call of serve review the waiters whose events would now replace another in q.
func (wl *waitList) keyQueued(q *queue, key keyed.Key) {
	if wl.byKey != nil && key != nil && q.hasWaiters() {
		wl.replacements = append(wl.replacements, wl.byKey[queueKey{q, key.Value()}]...)
		wl.recheck(q)
	}
}

func (wl *waitList) reviewReplacements() {
	for i := 0; i < len(wl.replacements); i++ { //nolint:intrange // it grows meanwhile
		wl.review(wl.replacements[i])
	}
	empty(&wl.replacements)
}
