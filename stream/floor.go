package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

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

// A blocker is what keeps a partition from being trimmed further: the slowest
// group, or the lack of any.
type blocker struct {
	group    anchor // zero if there is none
	handled  uint64 // every group has handled the offsets below
	key      string // changes when there is reason to look again
	revision uint64
}

func (bl blocker) err(p int) error {
	const remedy = "raise MaxEvents, or set OnFull to DropOldest"
	if bl.group.ID == "" {
		return fmt.Errorf("%w: partition %d has no group to read it: add a group, %s", ErrFull, p, remedy)
	}
	return fmt.Errorf("%w: group %q has yet to handle the oldest events of partition %d: run or delete the group, %s",
		ErrFull, bl.group.Name, p, remedy)
}

// slowest reads the partition's floor, and finds the group that is furthest behind.
func (s *store) slowest(ctx context.Context, p int) (f floor, revision uint64, bl blocker, err error) {
	if f, revision, err = load[floor](ctx, s.table, floorKey(p)); err != nil {
		return f, 0, bl, err
	}
	groups := make([]blocker, len(f.Groups))
	err = s.engine.each(len(groups), func(i int) error {
		key := f.Groups[i].ID.cursorKey(p)
		c, revision, err := load[cursor](ctx, s.table, key)
		groups[i] = blocker{f.Groups[i], c.Next, key, revision}
		return err
	})
	bl = blocker{key: floorKey(p), revision: revision}
	for i, g := range groups {
		if i == 0 || g.handled < bl.handled {
			bl = g
		}
	}
	return f, revision, bl, err
}

// trim removes events that every group has handled: all below need, and as
// many more as it can below want. If it cannot reach need it removes nothing,
// and returns what is in the way.
func (s *store) trim(ctx context.Context, p int, need, want uint64) (*blocker, error) {
	for ctx.Err() == nil {
		f, revision, bl, err := s.slowest(ctx, p)
		if err != nil {
			return nil, err
		}
		if bl.handled < need {
			if dropped, err := s.dropIfDeleted(ctx, p, bl.group); !dropped || err != nil {
				return &bl, err
			}
			continue
		}

		before := min(want, bl.handled)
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
