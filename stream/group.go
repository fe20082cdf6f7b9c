package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// GroupConfig describes a group to [Stream.Group]. The zero value is ready for use.
//
// Attempts, Backoff, MaxBackoff, SessionTimeout and MaxDeadLetters are stored
// with the group. Left at zero they take the stored value, or the default for
// a new group. Otherwise they replace it, for this handle and later ones.
type GroupConfig[T any] struct {
	// Start is where a new group begins. An existing one keeps its place.
	Start Start

	// Filter selects the records to handle; the rest are committed unhandled.
	// It is not stored, so all members must be given the same one. A record
	// that makes it panic becomes a dead letter.
	Filter func(Record[T]) bool

	// Attempts is how often a record is tried before it becomes a dead
	// letter: 5 by default.
	Attempts int

	// Backoff is the least pause before a retry, 100 ms by default. The pause
	// doubles with each failure, with jitter, up to MaxBackoff, which is by
	// default 30 s or Backoff if that is longer.
	Backoff, MaxBackoff time.Duration

	// SessionTimeout is how long a member may be silent before it loses its
	// partitions, and how long [Group.Consume] waits for handlers when it
	// stops: 15 s by default, and at least 10 ms.
	SessionTimeout time.Duration

	// MaxDeadLetters is how many dead letters the group keeps: 10,000 by
	// default, 30,000 at most. A partition that needs room for another waits.
	MaxDeadLetters int

	// Metadata is stored when the group is created, and never changes.
	Metadata map[string]string

	// MustExist makes Group return [ErrNotFound] rather than create the group.
	MustExist bool
}

// GroupSettings are what is stored with a group. See [GroupConfig] for their meaning.
type GroupSettings struct {
	Attempts            int
	Backoff, MaxBackoff time.Duration
	SessionTimeout      time.Duration
	MaxDeadLetters      int
	Metadata            map[string]string
}

// A policy is the stored form of GroupSettings.
type policy struct {
	Attempts       int           `json:"attempts"`
	Backoff        time.Duration `json:"backoff"`
	MaxBackoff     time.Duration `json:"max_backoff"`
	SessionTimeout time.Duration `json:"session_timeout"`
	MaxDeadLetters int           `json:"max_dead_letters"`
	Metadata       textMap       `json:"metadata,omitempty"`
}

var defaultPolicy = policy{
	Attempts: 5, Backoff: 100 * time.Millisecond, MaxBackoff: 30 * time.Second,
	SessionTimeout: 15 * time.Second, MaxDeadLetters: 10_000,
}

const minSessionTimeout = 10 * time.Millisecond

func (p policy) public() GroupSettings {
	return GroupSettings{p.Attempts, p.Backoff, p.MaxBackoff, p.SessionTimeout, p.MaxDeadLetters, maps.Clone(p.Metadata)}
}

// pause returns how long to wait after a number of failed attempts.
func (p policy) pause(failures int) time.Duration {
	d := p.Backoff
	for ; failures > 1 && d < p.MaxBackoff; failures-- {
		d += min(d, p.MaxBackoff-d)
	}
	longest := d + min(d/4, p.MaxBackoff-d)
	shortest := max(p.Backoff, longest-longest/5)
	return shortest + rand.N(longest-shortest+1)
}

func (c *GroupConfig[T]) check() error {
	switch {
	case c.Attempts < 0:
		return invalid("Attempts is negative")
	case c.Backoff < 0 || c.MaxBackoff < 0:
		return invalid("Backoff or MaxBackoff is negative")
	case c.MaxBackoff > 0 && c.Backoff > c.MaxBackoff:
		return invalid("Backoff exceeds MaxBackoff")
	case c.SessionTimeout != 0 && c.SessionTimeout < minSessionTimeout:
		return invalid("SessionTimeout is %v, and must be at least %v", c.SessionTimeout, minSessionTimeout)
	case c.MaxDeadLetters < 0 || c.MaxDeadLetters > maxDeadLetters:
		return invalid("MaxDeadLetters is %d, and must be from 1 to %d", c.MaxDeadLetters, maxDeadLetters)
	}
	return checkMap("metadata", c.Metadata, driver.MaxMetadata)
}

// over returns p with the values that c sets. A backoff bound that c does not
// set gives way to one that it does.
func (c *GroupConfig[T]) over(p policy) policy {
	p.Attempts = cmp.Or(c.Attempts, p.Attempts)
	p.MaxBackoff = cmp.Or(c.MaxBackoff, max(p.MaxBackoff, c.Backoff))
	p.Backoff = cmp.Or(c.Backoff, min(p.Backoff, p.MaxBackoff))
	p.SessionTimeout = cmp.Or(c.SessionTimeout, p.SessionTimeout)
	p.MaxDeadLetters = cmp.Or(c.MaxDeadLetters, p.MaxDeadLetters)
	return p
}

// A Group is a handle to a durable subscription. Its members, in any number of
// processes, share the stream's partitions. Until it is deleted, the group
// keeps its place, and the events it has not handled take up room.
type Group[T any] struct {
	*group
	stream *Stream[T]
	filter func(Record[T]) bool
}

// A group is the part of a [Group] that does not depend on its type.
type group struct {
	store  *store
	name   string
	key    string // of its roster
	id     groupID
	policy policy // as it was when the group was opened
}

var errDeleting = fmt.Errorf("%w: the group has been deleted", ErrNotFound)

// Group creates the named group, or opens it if it exists. A name is any text
// that is not blank, up to 255 bytes.
func (s *Stream[T]) Group(ctx context.Context, name string, c GroupConfig[T]) (_ *Group[T], err error) {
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
		g.id, g.policy = r.ID, r.Policy
		switch {
		case errors.Is(err, errDeleting):
			err = g.purge(ctx)
		case err == nil:
			if err = g.finishMove(ctx, r); err == nil {
				return &Group[T]{g, s, c.Filter}, nil
			}
		}
		if err != nil && !errors.Is(err, errDeleting) {
			return nil, err
		}
	}
}

// Name returns the group's name.
func (g *Group[T]) Name() string { return g.name }

// Settings returns what was stored with the group when it was opened.
func (g *Group[T]) Settings() GroupSettings { return g.policy.public() }

// Seek moves the group, forwards or back, but not past the end of a partition.
// It returns [ErrGroupActive] if the group has live members; telling whether
// members in another process are alive can take their session timeout.
func (g *Group[T]) Seek(ctx context.Context, to Start) (err error) {
	defer g.annotate(&err, "seek")
	if err := checkContext(ctx); err != nil {
		return err
	}
	origins, err := g.resolve(ctx, to)
	if err != nil {
		return err
	}
	r, err := g.changeWithout(ctx, anySeat, ErrGroupActive, func(r *roster) error {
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
	defer g.annotate(&err, "delete")
	if err := checkContext(ctx); err != nil {
		return err
	}
	r, err := g.changeWithout(ctx, anySeat, ErrGroupActive, func(r *roster) error {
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
