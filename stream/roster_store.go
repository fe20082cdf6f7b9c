package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/eventbus/eventbus/internal/driver"
)

// A rosterMemo keeps the last rosters that a group's handle has read or written.
// Every member reads the roster at each change, and decoding is most of that work.
type rosterMemo struct {
	mu     sync.Mutex
	recent [4]decodedRoster // newest first; a slow reader may be a few changes behind
}

type decodedRoster struct {
	data []byte
	roster
}

// clone copies the parts of r that are changed in place.
func (r roster) clone() roster {
	r.Members, r.Assignments = slices.Clone(r.Members), slices.Clone(r.Assignments)
	return r
}

// decode returns the zero roster for an absent item.
func (m *rosterMemo) decode(key string, item driver.Item) (r roster, err error) {
	if item.Revision == 0 {
		return r, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.recent {
		if known := &m.recent[i]; bytes.Equal(known.data, item.Data) {
			return known.clone(), nil
		}
	}
	if err = parse(key, item.Data, &r); err == nil {
		m.addLocked(item.Data, r)
	}
	return r, err
}

func (m *rosterMemo) add(data []byte, r roster) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.addLocked(data, r)
}

func (m *rosterMemo) addLocked(data []byte, r roster) {
	copy(m.recent[1:], m.recent[:])
	m.recent[0] = decodedRoster{data, r.clone()}
}

// change applies f, which must be idempotent, to the roster, and rebalances it.
// If f returns errUnchanged, nothing is written.
func (g *group) change(ctx context.Context, f func(*roster) error) (r roster, revision uint64, err error) {
	var written []byte
	revision, err = rewrite(ctx, g.store.table, g.key, func(item driver.Item) (_ driver.Item, err error) {
		written = nil
		if r, err = g.memo.decode(g.key, item); err != nil {
			return item, err
		}
		if r.ID != g.id || r.Deleting {
			return item, errDeleting
		}
		if err = f(&r); err == nil {
			r.rebalance()
			written, err = json.Marshal(r)
			item.Data = written
		}
		if errors.Is(err, errUnchanged) {
			err = nil
		}
		return item, err
	})
	if err == nil && written != nil {
		g.memo.add(written, r)
	}
	return r, revision, err
}

// checkExists returns an error if this life of the group is over.
func (g *group) checkExists(ctx context.Context) error {
	_, _, err := g.change(ctx, func(*roster) error { return errUnchanged })
	return err
}

func anyMember(membership) bool { return true }

var errOccupied = errors.New("a membership is in the way")

// changeWithout applies f once no membership is in the way. It evicts such members if
// they prove dead, and returns refusal if one proves alive.
func (g *group) changeWithout(ctx context.Context, inTheWay func(membership) bool, refusal error, f func(*roster) error) (roster, error) {
	w := watch{group: g}
	for {
		r, _, err := g.change(ctx, func(r *roster) error {
			if slices.ContainsFunc(r.Members, inTheWay) {
				return errOccupied
			}
			return f(r)
		})
		if !errors.Is(err, errOccupied) {
			return r, err
		}
		alive, err := w.look(ctx, slices.DeleteFunc(r.Members, func(s membership) bool { return !inTheWay(s) }))
		if alive {
			return r, refusal
		}
		if err == nil && len(w.quiet) > 0 {
			err = sleep(ctx, g.beat())
		}
		if err != nil {
			return r, err
		}
	}
}
