package stream

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/driver"
)

// maxDeadLetters keeps a group's list of them within one stored value.
const maxDeadLetters = 30_000

// A DeadLetter is a record that its group gave up on. It is a copy, which
// outlasts the stream's retention. Attempt is the attempt that failed last.
type DeadLetter[T any] struct {
	Record[T]
	// Cause is the text of the last error, up to 1,024 bytes.
	Cause string
	// Raw holds the stored payload if it does not decode into Value.
	Raw []byte
}

// among returns the positions that are also in chosen, keeping their order.
func among(positions, chosen []Position) (both []Position) {
	set := make(map[Position]bool, len(chosen))
	for _, p := range chosen {
		set[p] = true
	}
	for _, p := range positions {
		if set[p] {
			both = append(both, p)
		}
	}
	return both
}

var errNoLetter = fmt.Errorf("%w: the group has no dead letter there", ErrNotFound)

// A decodedLetter is a dead letter as it was found.
type decodedLetter[T any] struct {
	DeadLetter[T]
	revision uint64 // 0 if it is gone
	unfit    error  // why it has no Value
}

func (g *Group[T]) loadLetter(ctx context.Context, p Position) (d decodedLetter[T], err error) {
	l, err := g.readLetter(ctx, p)
	if err != nil || l.revision == 0 {
		return d, err
	}
	d.revision, d.Attempt, d.Lost, d.Cause = l.revision, l.Attempt, l.Lost, string(l.Cause)
	if d.unfit = g.stream.decode(&d.Record, p.Partition, &l.entry); d.unfit != nil {
		d.Raw, _ = payload(&l.entry) // a value kept in memory may have no encoding at all
	}
	return d, nil
}

// DeadLetter returns the dead letter at p, or [ErrNotFound].
func (g *Group[T]) DeadLetter(ctx context.Context, p Position) (_ DeadLetter[T], err error) {
	if g.unmade() {
		return DeadLetter[T]{}, errNoGroup
	}
	defer g.annotate(&err, "read a dead letter")
	if err := g.checkLetterCall(ctx, p); err != nil {
		return DeadLetter[T]{}, err
	}
	d, err := g.loadLetter(ctx, p)
	if err == nil && d.revision == 0 {
		err = errNoLetter
	}
	return d.DeadLetter, err
}

func (g *group) checkLetterCall(ctx context.Context, p Position) error {
	if err := firstError(checkContext(ctx), g.store.checkPartition(p.Partition)); err != nil {
		return err
	}
	return g.checkExists(ctx)
}

// Amend replaces the payload of the dead letter at p, even one that does not
// decode, or returns [ErrNotFound]. It checks v as [Stream.Append] does. The
// letter keeps its key, ID, time, headers and cause, and the event in the stream
// does not change. Follow it with [Group.Requeue] or [Group.Redrive].
func (g *Group[T]) Amend(ctx context.Context, p Position, v T) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "amend")
	if err := g.checkLetterCall(ctx, p); err != nil {
		return err
	}
	var amended driver.Entry
	if err := g.stream.checkAndEncode(&amended, v); err != nil {
		return err
	}
	amendment := newToken()
	l, err := g.updateLetter(ctx, p, func(l *storedLetter) { l.Amendment, l.Calls, l.entry = amendment, 0, amended })
	if err == nil && l.revision == 0 {
		err = errNoLetter
	}
	return err
}

// DeadLetters yields the group's dead letters, oldest first. An error is the
// last thing yielded.
func (g *Group[T]) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter[T], error] {
	if g.unmade() {
		return onlyError[DeadLetter[T]](errNoGroup)
	}
	return func(yield func(DeadLetter[T], error) bool) {
		positions, err := g.listLetters(ctx)
		removal := g.newRemoval(len(positions))
		// A process that died while removing letters left them on the list. A later call makes up for a failure here.
		defer func() { _ = removal.flush(ctx) }()
		for i := 0; i < len(positions) && err == nil; i++ {
			var d decodedLetter[T]
			switch d, err = g.loadLetter(ctx, positions[i]); {
			case err != nil:
			case d.revision == 0:
				removal.add(positions[i])
			case !yield(d.DeadLetter, nil):
				return
			}
		}
		if g.annotate(&err, "list dead letters"); err != nil {
			yield(DeadLetter[T]{}, err)
		}
	}
}

// Redrive calls h once for each dead letter, oldest first, or only for those
// at the given positions. It deletes each that succeeds, and returns how many
// did. A letter that fails again, or does not decode, stays as it was: Redrive
// goes on to the next, and returns the failures joined.
//
// No positions means all of them, so check a list that may be empty. The
// record's Attempt is one more than the letter's, however often it is redriven.
//
// Redrive runs on the caller's goroutine and needs no membership, so it is not
// ordered against the group's members, or against another Redrive. While it
// runs, the count in [GroupStats] may trail by a second and one call of h.
// To have the members try a letter instead, use [Group.Requeue].
func (g *Group[T]) Redrive(ctx context.Context, h eventbus.Handler[Record[T]], only ...Position) (n int, err error) {
	if g.unmade() {
		return 0, errNoGroup
	}
	defer g.annotate(&err, "redrive")
	if h == nil {
		return 0, invalid("nil handler")
	}
	positions, err := g.listLetters(ctx)
	if err != nil {
		return 0, err
	}
	removal := g.newRemoval(len(positions))
	if len(only) > 0 {
		positions = among(positions, only)
	}

	var failures []error
	defer func() { err = errors.Join(append(failures, err, removal.flush(ctx))...) }()
	for _, p := range positions {
		d, err := g.loadLetter(ctx, p)
		if err := firstError(err, removal.flushIfDue(ctx)); err != nil {
			return n, err
		}
		if d.revision != 0 {
			d.Attempt++
			failure := d.unfit
			if failure == nil {
				failure = g.handle(ctx, h, &d.Record)
			}
			if failure != nil {
				failures = append(failures, fmt.Errorf("partition %d, offset %d: %w", p.Partition, p.Offset, failure))
				continue
			}
			n++
		}
		if err := removal.remove(ctx, p, d.revision); err != nil {
			return n, err
		}
	}
	return n, nil
}

// Discard deletes the dead letters at the given positions, and returns how
// many there were. With no positions it deletes nothing.
func (g *Group[T]) Discard(ctx context.Context, ps ...Position) (_ int, err error) {
	if g.unmade() {
		return 0, errNoGroup
	}
	defer g.annotate(&err, "discard")
	positions, err := g.listLetters(ctx)
	if err != nil {
		return 0, err
	}
	removal := g.newRemoval(len(positions))
	positions = among(positions, ps)
	err = g.store.engine.each(len(positions), func(i int) error {
		item, err := g.store.table.Get(ctx, g.id.letterKey(positions[i]))
		if err := firstError(err, ctx.Err()); err != nil {
			return err
		}
		return removal.remove(ctx, positions[i], item.Revision)
	})
	if err := firstError(err, removal.flush(ctx)); err != nil {
		return 0, err
	}
	return len(positions), nil
}
