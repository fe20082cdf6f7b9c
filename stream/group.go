package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A Group is a handle to a named place in a stream, which the engine keeps as
// it keeps the events. Its members, in any number of processes, share the
// partitions. Until the group is deleted, what it has not handled takes up room.
type Group[T any] struct {
	*group
	stream *Stream[T]
	filter func(Record[T]) bool
}

// A group is the part of a [Group] that does not depend on its type.
type group struct {
	store   *store
	name    string
	key     string // of its roster
	id      groupID
	opened  policy // as it was when the group was opened; a session follows the stored one
	memo    rosterMemo
	timeout atomic.Int64 // the SessionTimeout that was last seen stored
}

var errDeleting = fmt.Errorf("%w: the group has been deleted", ErrNotFound)

// Group creates the named group, or opens it if it exists. A name is any text
// that is not blank, up to 255 bytes.
func (s *Stream[T]) Group(ctx context.Context, name string, c GroupConfig[T]) (_ *Group[T], err error) {
	if s.unmade() {
		return nil, errNoStream
	}
	g := &group{store: s.store, name: name, key: rosterKey(name)}
	defer g.annotate(&err, "open")
	if err := firstError(checkName(ctx, name), c.check()); err != nil {
		return nil, err
	}
	for {
		r, _, err := update(ctx, s.table, g.key, func(r *roster, exists bool) error {
			switch {
			case r.Deleting:
				return errDeleting
			case !exists && c.MustExist:
				return ErrNotFound
			case !exists:
				origins, err := g.resolve(ctx, c.Start)
				if err != nil {
					return err
				}
				*r = newRoster(name, c.Metadata, origins)
			}
			r.Policy = c.over(r.Policy)
			return nil
		})
		g.id, g.opened = r.ID, r.Policy
		g.timeout.Store(int64(r.Policy.SessionTimeout))
		switch {
		case errors.Is(err, errDeleting):
			err = g.purge(ctx)
		case err == nil:
			if err = g.finishMove(ctx, r); err == nil {
				s.engine.rosters.share(ctx, g)
				return &Group[T]{g, s, c.Filter}, nil
			}
		}
		if err != nil && !errors.Is(err, errDeleting) {
			return nil, err
		}
	}
}

// Name returns the group's name.
func (g *Group[T]) Name() string {
	if g.unmade() {
		return ""
	}
	return g.name
}

// Settings returns what was stored with the group when it was opened.
func (g *Group[T]) Settings() GroupSettings {
	if g.unmade() {
		return GroupSettings{}
	}
	return g.opened.public()
}

func (g *group) sessionTimeout() time.Duration { return time.Duration(g.timeout.Load()) }

// Seek moves the group, forwards or back, but not past the end of a partition.
// It returns [ErrGroupActive] if the group has live members; telling whether
// members in another process are alive can take their session timeout.
// [Group.Move] works while members run.
func (g *Group[T]) Seek(ctx context.Context, to Start) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "seek")
	if err := checkContext(ctx); err != nil {
		return err
	}
	origins, err := g.resolve(ctx, to)
	if err != nil {
		return err
	}
	r, err := g.changeWithout(ctx, membership.hasProcess, ErrGroupActive, func(r *roster) error {
		r.move(origins)
		return nil
	})
	if err != nil {
		return err
	}
	return g.finishMove(ctx, r)
}

// Delete removes the group with its place and its dead letters. Like
// [Group.Seek], it returns [ErrGroupActive] if the group has live members.
func (g *Group[T]) Delete(ctx context.Context) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "delete")
	if err := checkContext(ctx); err != nil {
		return err
	}
	r, err := g.changeWithout(ctx, membership.hasProcess, ErrGroupActive, func(r *roster) error {
		r.Deleting = true
		return nil
	})
	if errors.Is(err, errDeleting) && r.ID == g.id {
		err = nil // finish what an earlier try began
	}
	if err != nil {
		return err
	}
	return g.purge(ctx)
}

// resolve refuses a start past the end: the group would skip events yet to come.
func (g *group) resolve(ctx context.Context, start Start) ([]origin, error) {
	s := g.store
	origins, err := s.resolve(ctx, start, s.allPartitions())
	if err != nil {
		return nil, err
	}
	return origins, s.engine.each(len(start.from), func(i int) error {
		at := start.from[i]
		b, err := s.partitions[at.Partition].Bounds(ctx)
		if err == nil && at.Offset > b.Next {
			return invalid("offset %d is past the end of partition %d, whose next is %d", at.Offset, at.Partition, b.Next)
		}
		return err
	})
}

// finishMove carries out the roster's move, if it has one. Whoever finds a
// move does so, since the process that began it may have died.
func (g *group) finishMove(ctx context.Context, r roster) error {
	if r.Move == nil {
		return nil
	}
	epoch := r.Move.Epoch
	err := g.store.engine.each(len(r.Move.To), func(p int) error {
		return g.moveCursor(ctx, p, epoch, r.Move.To[p])
	})
	if err != nil {
		return err
	}
	_, _, err = g.change(ctx, func(r *roster) error {
		if r.Move != nil && r.Move.Epoch == epoch {
			r.Move = nil
		}
		return nil
	})
	return err
}

// finishStoredMove finishes an interrupted seek, until when the cursors do not say where the group stands.
func (g *group) finishStoredMove(ctx context.Context) error {
	r, _, err := g.readRoster(ctx)
	if err != nil {
		return err
	}
	return g.finishMove(ctx, r)
}

func (g *group) moveCursor(ctx context.Context, p int, epoch uint64, to origin) error {
	_, _, err := update(ctx, g.store.table, g.id.cursorKey(p), func(c *cursor, _ bool) error {
		if c.Epoch < epoch {
			*c = cursor{Epoch: epoch, Next: to.Offset, Lost: c.Lost}
		}
		return nil
	})
	if err != nil {
		return err
	}
	trimmed, err := g.store.anchor(ctx, p, anchor{g.id, text(g.name), epoch})
	if err != nil || to.Named || trimmed <= to.Offset {
		return err
	}
	// A trim came first, so what it takes was never this group's to lose.
	_, _, err = update(ctx, g.store.table, g.id.cursorKey(p), func(c *cursor, _ bool) error {
		if c.Epoch == epoch {
			c.Next = max(c.Next, trimmed)
		}
		return nil
	})
	return err
}

// purge removes what is stored for a group that is marked as deleted. The
// roster goes last, so that an interrupted purge is found and finished.
func (g *group) purge(ctx context.Context) error {
	s := g.store
	if err := s.engine.each(len(s.partitions), func(p int) error { return s.unanchor(ctx, p, g.id) }); err != nil {
		return err
	}
	keys, err := s.table.Keys(ctx, g.id.prefix())
	if err != nil {
		return err
	}
	if err := s.engine.each(len(keys), func(i int) error { return erase(ctx, s.table, keys[i]) }); err != nil {
		return err
	}
	r, revision, err := load[roster](ctx, s.table, g.key)
	if err != nil || r.ID != g.id {
		return err
	}
	return ignoreConflict(s.table.Delete(ctx, g.key, revision))
}

func (g *group) annotate(err *error, op string) {
	if *err != nil {
		annotate(err, g.store.name, fmt.Sprintf("group %.*q: %s", driver.MaxName, g.name, op))
	}
}

func (g *group) log() *slog.Logger { return g.store.log().With("group", g.name) }
