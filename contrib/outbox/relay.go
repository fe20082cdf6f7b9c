package outbox

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/retry"
)

const (
	statementTimeout = 30 * time.Second // after which a database counts as away
	stopTimeout      = 5 * time.Second  // for deleting what was sent, and for releasing the lease
	minBackoff       = 10 * time.Millisecond
	maxBackoff       = 2 * time.Second
)

// A sendFunc sends the first rows of a batch in order, and returns how many are confirmed: at least
// one, unless there is an error. An error is about the next row, and is a poison if that must be parked.
type sendFunc func(ctx context.Context, batch []row) (sent int, err error)

// A poison is the error of a row that no further attempt could send.
type poison struct{ error }

// A relay moves the rows of a table to a destination, while it holds the lease.
type relay struct {
	table
	options
	lease   *lease
	claimed chan struct{}             // signals that the lease has come to be held
	limit   int                       // rows in the next batch
	warned  atomic.Pointer[time.Time] // when a retry was last logged
}

// newRelay takes the destination in the words that an error should use.
func newRelay(t table, o options, destination string) *relay {
	return &relay{table: t, options: o, lease: newLease(t, o.poll, destination), claimed: make(chan struct{}, 1), limit: batchRows}
}

func (r *relay) log() *slog.Logger { return cmp.Or(r.logger, slog.Default()).With("outbox", r.name) }

// run returns a terminal error, or nil once ctx has ended.
func (r *relay) run(ctx context.Context, send sendFunc) (err error) {
	if ctx.Err() != nil {
		return nil
	}
	if r.failsWhenBusy(ctx) {
		r.log().Warn(`SQLite has no busy timeout, so your writes can fail with "database is locked" while the relay runs; ` +
			`set one in the data source name, or call SetMaxOpenConns(1)`)
	}

	ctx, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	var leaseErr error
	keeper.Go(func() {
		defer stop()
		leaseErr = r.keepLease(ctx)
	})
	defer func() {
		stop()
		keeper.Wait()
		err = cmp.Or(err, leaseErr)
		r.releaseLease(ctx)
	}()

	for ctx.Err() == nil {
		var more bool
		err := r.retry(ctx, "relaying", func() (err error) {
			more, err = r.relayBatch(ctx, send)
			return err
		})
		if isTerminal(err) {
			return err
		}
		if !more {
			wait(ctx, r.poll, r.claimed)
		}
	}
	return nil
}

// keepLease claims the lease again and again. It returns a terminal error, or nil once ctx has ended.
func (r *relay) keepLease(ctx context.Context) error {
	for ctx.Err() == nil {
		var held bool
		err := r.retry(ctx, "claiming the lease", func() error {
			held = r.lease.held()
			return r.lease.claim(ctx)
		})
		if isTerminal(err) {
			return err
		}
		if !held && r.lease.held() {
			select {
			case r.claimed <- struct{}{}:
			default:
			}
		}
		wait(ctx, r.lease.term/5, nil)
	}
	return nil
}

func (r *relay) releaseLease(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(r.lease.term, stopTimeout))
	defer cancel()
	if err := r.lease.release(ctx); err != nil && r.lease.held() {
		r.log().Warn("the relay could not release its lease, so the next must wait for it to expire", "error", err)
	}
}

// relayBatch sends the lowest rows, and reports whether more may be waiting.
func (r *relay) relayBatch(ctx context.Context, send sendFunc) (more bool, err error) {
	if !r.lease.held() {
		return false, nil
	}
	reading, cancel := context.WithTimeout(ctx, statementTimeout)
	batch, more, err := r.read(reading, r.limit)
	cancel()
	if err != nil || len(batch) == 0 {
		return false, err
	}

	sent, failure := send(ctx, batch)
	if err := r.confirm(ctx, batch[:sent]); err != nil {
		return false, err
	}
	// Read about as much as gets sent. After a failure that is one row, since the rest of a batch
	// might be stored anew at each attempt while the first is refused.
	cause, poisoned := failure.(poison) //nolint:errorlint // only a sendFunc's own verdict counts
	switch {
	case failure != nil && !poisoned:
		r.limit = 1
	case more || sent < len(batch):
		r.limit = min(2*sent+1, batchRows)
	}
	if poisoned {
		return true, r.parkRow(ctx, &batch[sent], cause.error)
	}
	return more || sent < len(batch), failure
}

// confirm deletes rows that have been sent. It outlasts a busy database, and ctx by stopTimeout,
// because any row that it leaves is sent again.
func (r *relay) confirm(ctx context.Context, sent []row) error {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopTimeout, cancel) })()
	err := r.retry(lasting, "deleting sent events", func() error {
		ctx, cancel := context.WithTimeout(lasting, statementTimeout)
		defer cancel()
		return r.remove(ctx, sent)
	})
	if err != nil {
		r.log().Warn("the relay stopped before it could delete events that it had sent, so they will repeat", "events", len(sent), "error", err)
	}
	return err
}

func (r *relay) parkRow(ctx context.Context, bad *row, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if err := r.park(ctx, bad.seq, cause); err != nil {
		return err
	}
	r.log().Error("an event cannot be sent, and is parked", "seq", bad.seq, "id", string(bad.id), "error", cause)
	return nil
}

// retry repeats f until it succeeds, its error is terminal, or ctx ends. It returns the last error.
func (r *relay) retry(ctx context.Context, doing string, f func() error) error {
	for failures := 1; ; failures++ {
		err := f()
		if err == nil || isTerminal(err) || ctx.Err() != nil {
			return err
		}
		const routineBusy = 5 // failures that are only SQLite's writers taking turns
		if (!isBusy(err) || failures > routineBusy) && r.mayWarn() {
			r.log().Warn("the relay failed, and will try again", "doing", doing, "failures", failures, "error", err)
		}
		if wait(ctx, retry.Pause(failures, minBackoff, maxBackoff), nil); ctx.Err() != nil {
			return err
		}
	}
}

// mayWarn allows one warning a second.
func (r *relay) mayWarn() bool {
	last, now := r.warned.Load(), time.Now()
	return (last == nil || now.Sub(*last) >= time.Second) && r.warned.CompareAndSwap(last, &now)
}

// wait returns after d, at a signal, or when ctx ends.
func wait(ctx context.Context, d time.Duration, signal <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-signal:
	case <-ctx.Done():
	}
}
