package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A floor orders the trimming of a partition against groups that move back in
// it, in any process.
//
// A trimmer reads the floor and then the cursors it lists, and must swap in
// its new Offset before it trims. A group that is created or seeks writes its
// cursor and then the floor. So either the trimmer's swap fails and it looks
// again, or the group learns from Offset what is about to go.
type floor struct {
	Offset uint64   `json:"offset"` // what lies below may be trimmed at any moment
	Groups []anchor `json:"groups,omitempty"`
}

// An anchor makes trimmers respect a group's cursor.
type anchor struct {
	ID    groupID `json:"id"`
	Name  text    `json:"name"`
	Epoch uint64  `json:"epoch"` // of the group's latest move, so that each move changes the floor
}

// anchor enters a in the partition's floor, and returns the floor's offset.
func (s *store) anchor(ctx context.Context, p int, a anchor) (uint64, error) {
	f, _, err := update(ctx, s.table, floorKey(p), func(f *floor, _ bool) error {
		i := slices.IndexFunc(f.Groups, func(old anchor) bool { return old.ID == a.ID })
		if i < 0 {
			f.Groups = append(f.Groups, a)
		} else {
			f.Groups[i].Epoch = max(f.Groups[i].Epoch, a.Epoch)
		}
		return nil
	})
	return f.Offset, err
}

func (s *store) unanchor(ctx context.Context, p int, id groupID) error {
	_, _, err := update(ctx, s.table, floorKey(p), func(f *floor, _ bool) error {
		f.Groups = slices.DeleteFunc(f.Groups, func(a anchor) bool { return a.ID == id })
		return nil
	})
	return err
}

// A holdup is what keeps a partition from being trimmed further: the slowest
// group, or the lack of any.
type holdup struct {
	group    anchor // zero if there is none
	handled  uint64 // every group has handled the offsets below
	key      string // changes when there is reason to look again
	revision uint64
}

func (h holdup) err(p int) error {
	const remedy = "raise MaxEvents, or set OnFull to DropOldest"
	if h.group.ID == "" {
		return fmt.Errorf("%w: partition %d has no group to read it: add a group, %s", ErrFull, p, remedy)
	}
	return fmt.Errorf("%w: group %q has yet to handle the oldest events of partition %d: run or delete the group, %s",
		ErrFull, h.group.Name, p, remedy)
}

// slowest reads the partition's floor, and finds the group that is furthest behind.
func (s *store) slowest(ctx context.Context, p int) (f floor, revision uint64, h holdup, err error) {
	if f, revision, err = load[floor](ctx, s.table, floorKey(p)); err != nil {
		return f, 0, h, err
	}
	groups := make([]holdup, len(f.Groups))
	err = s.engine.each(len(groups), func(i int) error {
		key := f.Groups[i].ID.cursorKey(p)
		c, revision, err := load[cursor](ctx, s.table, key)
		groups[i] = holdup{f.Groups[i], c.Next, key, revision}
		return err
	})
	h = holdup{key: floorKey(p), revision: revision}
	for i, g := range groups {
		if i == 0 || g.handled < h.handled {
			h = g
		}
	}
	return f, revision, h, err
}

// trim removes events that every group has handled: all below need, and as
// many more as it can below want. If it cannot reach need it removes nothing,
// and returns what is in the way.
func (s *store) trim(ctx context.Context, p int, need, want uint64) (*holdup, error) {
	for ctx.Err() == nil {
		f, revision, h, err := s.slowest(ctx, p)
		if err != nil {
			return nil, err
		}
		if h.handled < need {
			if dropped, err := s.dropIfDeleted(ctx, p, h.group); !dropped || err != nil {
				return &h, err
			}
			continue
		}

		before := min(want, h.handled)
		f.Offset = max(f.Offset, before)
		data, err := json.Marshal(f)
		if err == nil {
			_, err = s.table.Swap(ctx, floorKey(p), driver.Item{Revision: revision, Data: data})
		}
		if err == nil {
			err = s.partitions[p].Trim(ctx, before)
		}
		if !errors.Is(err, driver.ErrConflict) {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// dropIfDeleted removes an anchor that an interrupted deletion left behind.
func (s *store) dropIfDeleted(ctx context.Context, p int, a anchor) (bool, error) {
	if a.ID == "" {
		return false, nil
	}
	type header struct {
		ID       groupID `json:"id"`
		Deleting bool    `json:"deleting"`
	}
	r, _, err := load[header](ctx, s.table, rosterKey(string(a.Name)))
	if err != nil || r == (header{ID: a.ID}) {
		return false, err
	}
	return true, s.unanchor(ctx, p, a.ID)
}

// makeRoom is called when a partition has refused an append of n entries. It
// returns nil when that is worth trying again.
func (s *store) makeRoom(ctx context.Context, p, n int) error {
	var hurried holdup
	for {
		settings, h, err := s.trimForRoom(ctx, p, n)
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("%w: partition %d: %w", ErrFull, p, err)
		case err != nil || h == nil:
			return err
		case settings.OnFull != driver.Block:
			if *h == hurried || !s.hurry(ctx, h) {
				return h.err(p)
			}
			hurried = *h
			continue
		}

		// Neither expiry nor new settings change the key that is watched.
		patience := time.Second
		if settings.MaxAge > 0 {
			patience = min(patience, max(settings.MaxAge/8, time.Millisecond))
		}
		waiting, cancel := context.WithTimeout(ctx, patience)
		err = s.table.Wait(waiting, h.key, h.revision)
		lookAgain := err == nil || waiting.Err() != nil
		cancel()
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), h.err(p))
		}
		if !lookAgain {
			return err
		}
	}
}

// hurry commits what a member in this engine has handled of the holdup's
// partition, and reports whether there was anything. Commits are batched, and
// an append should not be refused for the sake of events that are done with.
func (s *store) hurry(ctx context.Context, h *holdup) bool {
	l := s.engine.claim(h.key)
	return l != nil && l.cursor().Next > h.handled && l.saveOrAbort(ctx) == nil
}

// trimForRoom frees up to a sixteenth of a full partition: enough to spread
// the cost over many appends, and little enough to leave history for replay.
// Appenders take turns, so that one trim serves all who found it full.
func (s *store) trimForRoom(ctx context.Context, p, n int) (settings driver.Settings, h *holdup, err error) {
	log := s.partitions[p]
	if err := log.trimming.enter(ctx); err != nil {
		return settings, nil, err
	}
	defer log.trimming.exit()
	if settings, err = s.stored.Settings(ctx); err != nil {
		return settings, nil, err
	}
	b, err := log.Bounds(ctx)
	if err != nil || b.Next-b.First < uint64(settings.MaxEvents) || settings.OnFull == driver.DropOldest {
		return settings, nil, err
	}
	h, err = s.trim(ctx, p, b.First+1, min(b.Next, b.First+uint64(max(n, settings.MaxEvents/16))))
	return settings, h, err
}

// shrink trims every partition to size, unless that would take unread events.
func (s *store) shrink(ctx context.Context, size uint64) error {
	return s.engine.each(len(s.partitions), func(p int) error {
		b, err := s.partitions[p].Bounds(ctx)
		if err != nil || b.Next-b.First <= size {
			return err
		}
		h, err := s.trim(ctx, p, b.Next-size, b.Next-size)
		if err == nil && h != nil {
			err = fmt.Errorf("lowering MaxEvents to %d: %w", size, h.err(p))
		}
		return err
	})
}

// mend winds back groups that are past the end of a partition. A store that
// lost its last writes in a power cut gives their offsets out again, and the
// groups would skip the new events.
func (s *store) mend(ctx context.Context, p int) error {
	f, _, err := load[floor](ctx, s.table, floorKey(p))
	if err != nil || len(f.Groups) == 0 {
		return err
	}
	// Each offset is read before the end is, so only damage puts it further on.
	var end uint64
	beyond := func(offset uint64) (bool, error) {
		if offset <= end {
			return false, nil
		}
		b, err := s.partitions[p].Bounds(ctx)
		end = b.Next
		return err == nil && offset > end, err
	}
	for _, a := range f.Groups {
		_, _, err := update(ctx, s.table, a.ID.cursorKey(p), func(c *cursor, _ bool) error {
			past, err := beyond(c.Next)
			if !past {
				return firstError(err, errUnchanged)
			}
			s.log().Error("the store has lost the end of a partition", "partition", p, "group", string(a.Name), "lost", c.Next-end)
			*c = cursor{Next: end, Lost: c.Lost} // without an epoch, it fences off its holder
			return nil
		})
		if err != nil {
			return err
		}
	}
	if past, err := beyond(f.Offset); !past {
		return err
	}
	_, _, err = update(ctx, s.table, floorKey(p), func(f *floor, _ bool) error {
		f.Offset = min(f.Offset, end)
		return nil
	})
	return err
}
