package stream

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/eventbus/eventbus/internal/driver"
)

// A letterList has a line for each of a group's dead letters, oldest first,
// after an empty one. It is an index of the letters' own keys: whoever stores
// or deletes a letter calls relist afterwards.
type letterList []byte

func listLine(p Position) string { return fmt.Sprintf("%d %d\n", p.Partition, p.Offset) }

func (l letterList) len() int { return max(0, bytes.Count(l, []byte("\n"))-1) }

func (l letterList) has(p Position) bool { return bytes.Contains(l, []byte("\n"+listLine(p))) }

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

// A letterState says whether a letter is stored at a position.
type letterState struct {
	Position
	stored bool
}

// apply returns a copy of the list that agrees with the states.
func (l letterList) apply(states []letterState) letterList {
	if len(states) == 1 && states[0].stored && len(l) > 0 && !l.has(states[0].Position) {
		return slices.Concat(l, []byte(listLine(states[0].Position))) // spares a lone new letter the pass below
	}
	pending := make(map[string]bool, len(states))
	for _, s := range states {
		pending[listLine(s.Position)] = s.stored
	}
	list := append(make(letterList, 0, len(l)+1), '\n')
	for line := range strings.Lines(strings.TrimPrefix(string(l), "\n")) {
		stored, named := pending[line]
		if stored || !named {
			list = append(list, line...)
		}
		delete(pending, line)
	}
	for _, s := range states {
		if line := listLine(s.Position); pending[line] {
			list = append(list, line...)
			delete(pending, line)
		}
	}
	return list
}

func errLettersFull(n int) error {
	return fmt.Errorf("%w: the group has %d dead letters: redrive or discard some", ErrFull, n)
}

const noLimit = math.MaxInt

// relist makes the list agree with the letters that the caller has just stored or deleted. If the list would
// grow beyond limit, it returns ErrFull and the list's revision.
//
// Another caller may be deleting a letter that this one has stored, or the reverse. So each reads the letters
// again after writing the list, and corrects it. Whoever writes last then leaves it right.
func (g *group) relist(ctx context.Context, states []letterState, limit int) (revision uint64, err error) {
	for ; len(states) > 0 && err == nil; limit = noLimit {
		revision, err = rewrite(ctx, g.store.table, g.id.lettersKey(), func(item driver.Item) (driver.Item, error) {
			old := letterList(item.Data)
			list := old.apply(states)
			if list.len() > max(limit, old.len()) {
				return item, errLettersFull(old.len())
			}
			return driver.Item{Data: list}, nil
		})
		if err == nil {
			states, err = g.changedSince(ctx, states)
		}
	}
	return revision, err
}

// changedSince returns the present state of each letter that is no longer as given.
func (g *group) changedSince(ctx context.Context, states []letterState) (changed []letterState, err error) {
	stored := make([]bool, len(states))
	err = g.store.engine.each(len(states), func(i int) error {
		item, err := g.store.table.Get(ctx, g.id.letterKey(states[i].Position))
		stored[i] = item.Revision != 0
		return err
	})
	for i, s := range states {
		if s.stored != stored[i] {
			changed = append(changed, letterState{s.Position, stored[i]})
		}
	}
	return changed, err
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
