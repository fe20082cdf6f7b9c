package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/eventbus/eventbus/internal/driver"
)

// A rosterMemo keeps the last roster that a handle has read or written, so that
// it is not decoded again.
type rosterMemo struct{ last atomic.Pointer[decodedRoster] }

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
	if last := m.last.Load(); last != nil && bytes.Equal(last.data, item.Data) {
		return last.clone(), nil
	}
	if err = parse(key, item.Data, &r); err == nil {
		m.remember(item.Data, r)
	}
	return r, err
}

func (m *rosterMemo) remember(data []byte, r roster) { m.last.Store(&decodedRoster{data, r.clone()}) }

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
		g.memo.remember(written, r)
	}
	return r, revision, err
}

// readRoster fails if this life of the group is over.
func (g *group) readRoster(ctx context.Context) (r roster, revision uint64, err error) {
	return g.change(ctx, func(*roster) error { return errUnchanged })
}

// checkExists returns an error if this life of the group is over.
func (g *group) checkExists(ctx context.Context) error {
	_, _, err := g.readRoster(ctx)
	return err
}
