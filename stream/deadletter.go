package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/driver"
)

const (
	// maxDeadLetters keeps a group's list of them within one stored value.
	maxDeadLetters = 30_000
	maxCause       = 1024
)

// A DeadLetter is a record that its group gave up on. It is a copy, which
// outlasts the stream's retention. Attempt is the attempt that failed last.
type DeadLetter[T any] struct {
	Record[T]
	// Cause is the text of the last error, up to 1,024 bytes.
	Cause string
	// Raw holds the stored payload if it does not decode into Value.
	Raw []byte
}

// A letter is stored as a line of JSON, followed by the payload.
type letter struct {
	Key     text      `json:"key,omitempty"`
	ID      text      `json:"id,omitempty"`
	Time    time.Time `json:"time"`
	Headers textMap   `json:"headers,omitempty"`
	Attempt int       `json:"attempt"`
	Lost    uint64    `json:"lost,omitempty"`
	Cause   text      `json:"cause"`
}

// A letterList has a line for each of a group's dead letters, oldest first,
// after an empty one. Being one value, it keeps the count exact however many
// members add to it. A letter is stored before it is listed, and unlisted
// before it is deleted.
type letterList []byte

func listLine(p Position) string { return fmt.Sprintf("%d %d\n", p.Partition, p.Offset) }

func (l letterList) len() int { return max(0, bytes.Count(l, []byte("\n"))-1) }

func (l letterList) positions() (positions []Position, err error) {
	for line := range strings.Lines(strings.TrimPrefix(string(l), "\n")) {
		partition, offset, _ := strings.Cut(strings.TrimSpace(line), " ")
		p, err1 := strconv.Atoi(partition)
		o, err2 := strconv.ParseUint(offset, 10, 64)
		if err := firstError(err1, err2); err != nil {
			return nil, invalid("the stored list of dead letters is damaged: %w", err)
		}
		positions = append(positions, Position{p, o})
	}
	return positions, nil
}

// with returns the list with p in it.
func (l letterList) with(p Position, limit int) (letterList, error) {
	switch line, n := listLine(p), l.len(); {
	case n == 0:
		return letterList("\n" + line), nil
	case bytes.Contains(l, []byte("\n"+line)):
		return l, nil
	case n >= limit:
		return nil, fmt.Errorf("%w: the group has %d dead letters: redrive or discard some", ErrFull, n)
	default:
		return append(l, line...), nil
	}
}

// without returns a copy of the list that lacks the positions.
func (l letterList) without(positions []Position) letterList {
	l = bytes.Clone(l)
	for _, p := range positions {
		line := []byte("\n" + listLine(p))
		if i := bytes.Index(l, line); i >= 0 {
			l = slices.Delete(l, i+1, i+len(line))
		}
	}
	return l
}

// addLetter is idempotent, so an event that is delivered again after a crash
// leaves one letter. With ErrFull it returns the list's revision.
func (g *group) addLetter(ctx context.Context, p Position, e *driver.Entry, at cursor, cause error) (uint64, error) {
	why := fmt.Sprint(cause)
	why = strings.ToValidUTF8(why[:min(len(why), maxCause)], "")
	data, err := json.Marshal(letter{text(e.Key), text(e.ID), e.Time.UTC(), e.Headers, at.attempt(), at.Unreported, text(why)})
	if err != nil {
		return 0, err
	}
	item := driver.Item{Data: append(append(data, '\n'), e.Data...), Value: detach(e.Value)}

	return rewrite(ctx, g.store.table, g.id.lettersKey(), func(list driver.Item) (_ driver.Item, err error) {
		if list.Data, err = letterList(list.Data).with(p, g.policy.MaxDeadLetters); err == nil {
			_, err = rewrite(ctx, g.store.table, g.id.letterKey(p), func(driver.Item) (driver.Item, error) { return item, nil })
		}
		return list, err
	})
}

// detach copies a value that is kept in memory, where it shares an allocation
// with its neighbours. A dead letter would keep them all from being freed.
func detach(pointer any) any {
	if pointer == nil {
		return nil
	}
	v := reflect.ValueOf(pointer).Elem()
	own := reflect.New(v.Type())
	own.Elem().Set(v)
	return own.Interface()
}

// listLetters returns the positions of the group's dead letters, oldest first.
func (g *group) listLetters(ctx context.Context) ([]Position, error) {
	if err := checkContext(ctx); err != nil {
		return nil, err
	}
	if err := g.checkExists(ctx); err != nil {
		return nil, err
	}
	list, err := g.store.table.Get(ctx, g.id.lettersKey())
	if err != nil {
		return nil, err
	}
	return letterList(list.Data).positions()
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

// removeLetters deletes each letter as it was at the revision given for it. One
// that has been written again since is about to be listed again, and stays.
func (g *group) removeLetters(ctx context.Context, positions []Position, revisions []uint64) error {
	_, err := rewrite(ctx, g.store.table, g.id.lettersKey(), func(list driver.Item) (driver.Item, error) {
		return driver.Item{Data: letterList(list.Data).without(positions)}, nil
	})
	if err != nil {
		return err
	}
	return g.store.engine.each(len(positions), func(i int) error {
		if revisions[i] == 0 {
			return nil
		}
		return ignoreConflict(g.store.table.Delete(ctx, g.id.letterKey(positions[i]), revisions[i]))
	})
}

// A storedLetter is a dead letter as it was found.
type storedLetter[T any] struct {
	DeadLetter[T]
	revision uint64 // 0 if it is gone
	unfit    error  // why it has no Value
}

func (g *Group[T]) loadLetter(ctx context.Context, p Position) (d storedLetter[T], err error) {
	key := g.id.letterKey(p)
	item, err := g.store.table.Get(ctx, key)
	if err := firstError(err, ctx.Err()); err != nil || item.Revision == 0 {
		return d, err
	}
	var l letter
	head, data, _ := bytes.Cut(item.Data, []byte("\n"))
	if err := parse(key, head, &l); err != nil {
		return d, err
	}
	e := driver.Entry{Key: string(l.Key), ID: string(l.ID), Time: l.Time, Headers: l.Headers, Data: data, Value: item.Value, Offset: p.Offset}
	d.revision, d.Attempt, d.Lost, d.Cause = item.Revision, l.Attempt, l.Lost, string(l.Cause)
	if d.unfit = g.stream.decode(&d.Record, p.Partition, &e); d.unfit != nil {
		d.Raw, _ = payload(&e) // a value kept in memory may have no encoding at all
	}
	return d, nil
}

// DeadLetters yields the group's dead letters, oldest first. An error is the
// last thing yielded.
func (g *Group[T]) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter[T], error] {
	if g.unmade() {
		return onlyError[DeadLetter[T]](errNoGroup)
	}
	return func(yield func(DeadLetter[T], error) bool) {
		positions, err := g.listLetters(ctx)
		for i := 0; i < len(positions) && err == nil; i++ {
			var d storedLetter[T]
			if d, err = g.loadLetter(ctx, positions[i]); d.revision != 0 && !yield(d.DeadLetter, nil) {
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
// ordered against the group's members, or against another Redrive.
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
	if len(only) > 0 {
		positions = among(positions, only)
	}

	var failures []error
	for _, p := range positions {
		d, err := g.loadLetter(ctx, p)
		if err != nil {
			return n, errors.Join(append(failures, err)...)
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
		// What has been handled is deleted even if ctx ended meanwhile.
		deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.policy.SessionTimeout)
		err = g.removeLetters(deleting, []Position{p}, []uint64{d.revision})
		cancel()
		if err != nil {
			return n, errors.Join(append(failures, err)...)
		}
	}
	return n, errors.Join(failures...)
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
	positions = among(positions, ps)
	revisions := make([]uint64, len(positions))
	err = g.store.engine.each(len(positions), func(i int) error {
		item, err := g.store.table.Get(ctx, g.id.letterKey(positions[i]))
		revisions[i] = item.Revision
		return err
	})
	if err == nil {
		err = g.removeLetters(ctx, positions, revisions)
	}
	if err != nil {
		return 0, err
	}
	return len(positions), nil
}
