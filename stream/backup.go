package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/eventbus/eventbus/internal/driver"
)

// ErrExists means that [Engine.Restore] would have had to replace a stream.
var ErrExists = driver.ErrExists

// Backup writes the named streams to w, or all if none is named, with their
// settings, events, groups and dead letters. The engine may be in use.
//
// A backup holds each event that was acknowledged before the call, unless
// retention removes it before it is copied. A stream's groups are taken at one
// instant, and its events after that. So a restored group may repeat events,
// and counts any that it misses in Lost. Streams are taken one after another.
//
// Each stream passes through a file in [os.TempDir], so memory is bounded and w
// may be slow. After an error, Restore refuses whatever was written.
//
// Backup returns [ErrNotFound] if a named stream does not exist, and on a
// memory engine [errors.ErrUnsupported].
func (e *Engine) Backup(ctx context.Context, w io.Writer, streams ...string) error {
	return e.withArchiver(ctx, "backup", streams, func(a driver.Archiver, names []string) error {
		if w == nil {
			return invalid("the writer is nil")
		}
		return a.Backup(ctx, w, names)
	})
}

// Restore creates the named streams, or all if none is named, from what
// [Engine.Backup] wrote on an embedded engine or a cluster. Members that were
// running then count as having crashed, and MaxAge removes events that have grown
// too old since. A stream keeps its identity: in another process, a handle that
// was idle from the deletion to the restore carries on with the restored stream.
//
// It first reads all of r into a file in [os.TempDir]. It changes nothing if it returns:
//
//   - [ErrInvalid]: r is not a backup, is cut short or damaged, or has a newer format.
//   - [ErrNotFound]: the backup lacks a named stream.
//   - [ErrExists]: the engine has one of the streams. Delete it, or name the others.
//   - [ErrConfigMismatch]: the backup has another prefix, or needs a later NATS server.
//   - [errors.ErrUnsupported]: the engine is in memory.
//
// The streams appear once all are stored. If a fault lets only some appear, or
// someone takes a name at that last step, the error says which were restored.
// Restores take turns, and one whose process died holds up the next for 40 seconds.
func (e *Engine) Restore(ctx context.Context, r io.Reader, streams ...string) error {
	return e.withArchiver(ctx, "restore", streams, func(a driver.Archiver, names []string) error {
		if r == nil {
			return invalid("the reader is nil")
		}
		return a.Restore(ctx, r, names)
	})
}

// withArchiver checks the names, and calls f with them sorted and distinct.
func (e *Engine) withArchiver(ctx context.Context, op string, streams []string, f func(driver.Archiver, []string) error) error {
	if e.unmade() {
		return errNoEngine
	}
	err := checkContext(ctx)
	for _, name := range streams {
		err = firstError(err, checkName(ctx, name))
	}
	switch a, ok := e.driver.(driver.Archiver); {
	case err != nil:
	case ok:
		err = f(a, slices.Compact(slices.Sorted(slices.Values(streams))))
	default:
		err = fmt.Errorf("%w: only the embedded and NATS engines have backups", errors.ErrUnsupported)
	}
	if err != nil {
		return fmt.Errorf("stream: %s: %w", op, err)
	}
	return nil
}
