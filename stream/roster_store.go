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

// A rosterMemo keeps the last roster that a group's handle read or wrote. Every
// member reads the roster at each change, and decoding is most of that work.
type rosterMemo struct {
	mu     sync.Mutex
	data   []byte
	roster roster
}

// clone copies the parts of r that are changed in place.
func (r roster) clone() roster {
	r.Seats, r.Grants = slices.Clone(r.Seats), slices.Clone(r.Grants)
	return r
}

// decode may keep data. An absent roster is the zero one.
func (m *rosterMemo) decode(key string, data []byte) (r roster, err error) {
	if len(data) == 0 {
		return r, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !bytes.Equal(data, m.data) {
		if err := parse(key, data, &r); err != nil {
			return r, err
		}
		m.data, m.roster = data, r
	}
	return m.roster.clone(), nil
}

func (m *rosterMemo) encode(r roster) ([]byte, error) {
	data, err := json.Marshal(r)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.data, m.roster = data, r.clone()
	}
	return data, err
}

// change applies f, which must be idempotent, to the roster, and rebalances it.
// If f returns errUnchanged, nothing is written.
func (g *group) change(ctx context.Context, f func(*roster) error) (r roster, revision uint64, err error) {
	revision, err = rewrite(ctx, g.store.table, g.key, func(item driver.Item) (_ driver.Item, err error) {
		if r, err = g.memo.decode(g.key, item.Data); err != nil {
			return item, err
		}
		if r.ID != g.id || r.Deleting {
			return item, errDeleting
		}
		if err = f(&r); err == nil {
			r.rebalance()
			item.Data, err = g.memo.encode(r)
		}
		if errors.Is(err, errUnchanged) {
			err = nil
		}
		return item, err
	})
	return r, revision, err
}

// checkExists returns an error if this life of the group is over.
func (g *group) checkExists(ctx context.Context) error {
	_, _, err := g.change(ctx, func(*roster) error { return errUnchanged })
	return err
}

func anySeat(seat) bool { return true }

var errOccupied = errors.New("a seat is in the way")

// changeWithout applies f once no seat is in the way. It evicts such seats if
// they prove dead, and returns refusal if one proves alive.
func (g *group) changeWithout(ctx context.Context, inTheWay func(seat) bool, refusal error, f func(*roster) error) (roster, error) {
	w := watch{group: g}
	for {
		r, _, err := g.change(ctx, func(r *roster) error {
			if slices.ContainsFunc(r.Seats, inTheWay) {
				return errOccupied
			}
			return f(r)
		})
		if !errors.Is(err, errOccupied) {
			return r, err
		}
		alive, err := w.look(ctx, slices.DeleteFunc(r.Seats, func(s seat) bool { return !inTheWay(s) }))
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
