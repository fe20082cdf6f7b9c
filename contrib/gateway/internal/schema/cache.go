package schema

import (
	"context"
	"sync"
)

// maxCached bounds the estimated bytes of a checker's compiled schemas.
const maxCached = 48 << 20

// A cache holds compiled schemas by their text, so streams with one schema
// share it, and no entry can go stale.
type cache struct {
	mu      sync.Mutex
	entries map[string]*entry
	bytes   int
}

type entry struct {
	ready  chan struct{} // closed once the rest is set
	schema *Schema
	err    error
	bytes  int // guarded by the cache's mutex, and 0 until ready
}

// Load returns a schema that was accepted earlier. The limits on a new schema's
// shape do not apply, since it may be older than they are.
func (j *Job) Load(source string) (*Schema, error) {
	c := &j.checker.cache
	e := c.find(source)
	if e == nil {
		if !j.takeTurn() {
			return nil, j.err
		}
		// Others may come to wait for the result, so it must not depend on this request.
		if added, isNew := c.add(source); isNew {
			own := &Job{checker: j.checker, ctx: context.WithoutCancel(j.ctx), hasTurn: true}
			added.schema, added.err = own.compile(source, true)
			c.settle(source, added)
			return added.schema, added.err
		}
		j.End()
		return j.Load(source)
	}
	select {
	case <-e.ready:
		return e.schema, e.err
	case <-j.ctx.Done():
		return nil, context.Cause(j.ctx)
	}
}

func (c *cache) find(source string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[source]
}

func (c *cache) add(source string) (_ *entry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[source]; e != nil {
		return e, false
	}
	if c.entries == nil {
		c.entries = map[string]*entry{}
	}
	e := &entry{ready: make(chan struct{})}
	c.entries[source] = e
	return e, true
}

// settle counts a finished entry, and evicts others at random to make room for it.
func (c *cache) settle(source string, e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(e.ready)
	e.bytes = 1024 + len(source)
	if e.schema != nil {
		e.bytes += e.schema.bytes
	}
	c.bytes += e.bytes
	for key, other := range c.entries {
		if c.bytes <= maxCached {
			break
		}
		if other != e && other.bytes > 0 {
			c.bytes -= other.bytes
			delete(c.entries, key)
		}
	}
}
