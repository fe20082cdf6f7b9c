package memory

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/eventbus/eventbus/internal/driver"
)

// A table locks each key by itself, so that partitions commit independently.
type table struct {
	life      context.Context // ends with the stream; its cause says how
	end       context.CancelCauseFunc
	cells     sync.Map // string → *cell
	revisions atomic.Uint64
}

type cell struct {
	mu      sync.Mutex
	item    driver.Item
	changed chan struct{} // nil unless someone waits
	retired bool          // no longer in the table
}

func (t *table) err() error {
	if t.life.Err() == nil {
		return nil
	}
	return context.Cause(t.life)
}

// lock returns the key's cell, locked. An absent key has an empty one.
func (t *table) lock(key string) *cell {
	for {
		found, ok := t.cells.Load(key)
		if !ok {
			found, _ = t.cells.LoadOrStore(key, new(cell))
		}
		c := found.(*cell)
		c.mu.Lock()
		if !c.retired {
			return c
		}
		c.mu.Unlock()
	}
}

// unlock also drops a cell that has neither a value nor a waiter.
func (t *table) unlock(key string, c *cell) {
	if c.item.Revision == 0 && c.changed == nil {
		c.retired = true
		t.cells.Delete(key)
	}
	c.mu.Unlock()
}

func (t *table) Get(_ context.Context, key string) (driver.Item, error) {
	c := t.lock(key)
	defer t.unlock(key, c)
	item := c.item
	item.Data = bytes.Clone(item.Data)
	return item, t.err()
}

func (t *table) Swap(_ context.Context, key string, item driver.Item) (uint64, error) {
	expected := item.Revision
	item.Revision = t.revisions.Add(1)
	return item.Revision, t.replace(key, expected, item)
}

func (t *table) Delete(_ context.Context, key string, revision uint64) error {
	return t.replace(key, revision, driver.Item{})
}

func (t *table) replace(key string, expected uint64, item driver.Item) error {
	c := t.lock(key)
	defer t.unlock(key, c)
	if err := t.err(); err != nil {
		return err
	}
	if c.item.Revision != expected {
		return driver.ErrConflict
	}
	item.Data = append(c.item.Data[:0], item.Data...)
	c.item = item
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	return nil
}

func (t *table) Wait(ctx context.Context, key string, revision uint64) error {
	c := t.lock(key)
	if c.item.Revision != revision {
		t.unlock(key, c)
		return t.err()
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	changed := c.changed
	t.unlock(key, c)

	select {
	case <-changed:
	case <-t.life.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	return t.err()
}

func (t *table) Keys(_ context.Context, prefix string) ([]string, error) {
	var keys []string
	for key := range t.cells.Range {
		if key := key.(string); strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys, t.err()
}
