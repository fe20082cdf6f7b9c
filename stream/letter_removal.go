package stream

import (
	"context"
	"sync"
	"time"
)

// A letterRemoval deletes dead letters, and takes them off the list in batches. It finishes what it has begun
// even if the caller's context ends.
type letterRemoval struct {
	group    *group
	interval time.Duration
	flushed  time.Time

	mu      sync.Mutex
	deleted []letterState
}

// newRemoval returns a removal from a list of the given length.
func (g *group) newRemoval(listed int) *letterRemoval {
	return &letterRemoval{group: g, interval: listInterval(listed), flushed: time.Now()}
}

// outlive returns a context that lasts for the session timeout, and longer if there is a long batch to read back.
func (r *letterRemoval) outlive(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), r.group.sessionTimeout()+10*r.interval)
}

// remove deletes the letter at p as it was at the revision, which is 0 if it was gone already. A letter that
// has been written again since stays. Calls may overlap.
func (r *letterRemoval) remove(ctx context.Context, p Position, revision uint64) error {
	if revision != 0 {
		ctx, cancel := r.outlive(ctx)
		defer cancel()
		table, key := r.group.store.table, r.group.id.letterKey(p)
		if err := table.Delete(ctx, key, revision); err != nil {
			// The deletion may have happened, and its reply been lost.
			if item, unknown := table.Get(ctx, key); unknown != nil || item.Revision != 0 {
				return firstError(ignoreConflict(err), unknown)
			}
		}
	}
	r.add(p)
	return nil
}

// add notes a letter that is gone.
func (r *letterRemoval) add(p Position) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deleted = append(r.deleted, letterState{p, false})
}

func (r *letterRemoval) flushIfDue(ctx context.Context) error {
	if time.Since(r.flushed) < r.interval {
		return nil
	}
	return r.flush(ctx)
}

// flush takes the letters that are gone off the list.
func (r *letterRemoval) flush(ctx context.Context) error {
	if len(r.deleted) == 0 {
		return nil
	}
	ctx, cancel := r.outlive(ctx)
	defer cancel()
	_, err := r.group.relist(ctx, r.deleted, noLimit)
	if r.flushed = time.Now(); err == nil {
		r.deleted = nil
	}
	return err
}
