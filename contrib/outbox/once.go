package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// Pruning takes more rows than are added between two prunings, so that it catches up.
const (
	pruneEvery = 64 // events
	pruneRows  = 4 * pruneEvery
)

// Once returns a handler that runs h in a transaction, and records the event there under name. It
// commits if h returns nil. An event that is already recorded succeeds without h, so what h does
// through the transaction happens once. Anything else that it does may repeat.
//
// An event is known by its ID, or failing that by its partition, offset and time. Use one name for each
// stream and group. A rewind is a repeat too: to rebuild, take a new name.
//
// A record lasts for keep, which must be positive and should exceed the longest that a repeat can take
// to arrive. The handler deletes older ones, a few at a time.
//
// A failure before h runs, such as an outage, a missing table or a bad argument, is no fault of the
// event. It is marked with [stream.RetryAfter], so that the group waits and makes no dead letter.
func Once[T any](db *sql.DB, d Dialect, name string, keep time.Duration,
	h func(context.Context, *sql.Tx, stream.Record[T]) error,
) eventbus.Handler[stream.Record[T]] {
	in := &inbox{database: database{db, d}, name: name, keep: keep}
	misuse := in.check(name)
	switch {
	case h == nil:
		misuse = invalid("nil handler")
	case keep <= 0:
		misuse = invalid("keep is %v, and must be positive", keep)
	}
	return func(ctx context.Context, r stream.Record[T]) error {
		switch {
		case misuse != nil:
			return in.postpone(misuse)
		case ctx == nil:
			return in.postpone(errNilContext)
		}
		return in.handle(ctx, identify(r), func(tx *sql.Tx) error { return h(ctx, tx, r) })
	}
}

// identify returns what the inbox records of an event. The prefixes keep an ID from passing for a position.
func identify[T any](r stream.Record[T]) []byte {
	if r.ID != "" {
		return []byte("id " + r.ID)
	}
	return fmt.Appendf(nil, "at %d:%d %s", r.Partition, r.Offset, r.Time.UTC().Format(time.RFC3339Nano))
}

// An inbox is the rows of one name in eventbus_inbox.
type inbox struct {
	database
	name string
	keep time.Duration

	mu       sync.Mutex
	unpruned int // events since prunedAt
	prunedAt time.Time
}

func (in *inbox) handle(ctx context.Context, event []byte, effect func(*sql.Tx) error) error {
	if in.pruneIsDue() {
		if _, err := in.exec(ctx, in.statements().prune, in.name, in.keep.Milliseconds()); err != nil {
			return in.postpone(err)
		}
	}
	tx, err := in.db.BeginTx(ctx, nil)
	if err != nil {
		return in.postpone(err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit, and otherwise there is a better error

	// Recording first makes a concurrent repeat wait for this transaction. On SQLite it also takes the
	// write lock, which a transaction that has already read could not wait for.
	first, err := in.record(ctx, tx, event)
	if err != nil || !first {
		return in.postpone(err)
	}
	if err := effect(tx); err != nil {
		return err
	}
	if err = tx.Commit(); isBusy(err) {
		return in.postpone(err)
	}
	annotate(&err, in.name, "once: commit") // it may be the event's fault, as with a deferred constraint
	return err
}

// record reports whether the event is new.
func (in *inbox) record(ctx context.Context, tx *sql.Tx, event []byte) (bool, error) {
	result, err := tx.ExecContext(ctx, `INSERT INTO eventbus_inbox (name, event, handled_at)
		VALUES ($1, $2, `+in.statements().now+`) ON CONFLICT DO NOTHING`, in.name, event)
	if err != nil {
		return false, explain(err)
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// pruneIsDue counts an event. Time counts as well, for the sake of a handler that is seldom called.
func (in *inbox) pruneIsDue() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.unpruned++; in.unpruned < pruneEvery && time.Since(in.prunedAt) < min(in.keep, time.Minute) {
		return false
	}
	in.unpruned, in.prunedAt = 0, time.Now()
	return true
}

// postpone makes err, if there is one, cost the event no attempt.
func (in *inbox) postpone(err error) error {
	annotate(&err, in.name, "once")
	return stream.RetryAfter(err, 0)
}
