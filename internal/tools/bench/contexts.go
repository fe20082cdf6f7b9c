package main

import (
	"context"
	"time"
)

// requestCount is how many request contexts a publisher goes round. It is more than a queue
// holds, so a context comes back only after its last event was handled.
const requestCount = 2 * queueSize

type requestKey struct{}

// contexts give one publisher a context for each event. They are made
// beforehand, so that making them is not timed.
type contexts struct {
	all  []context.Context // a power of two of them
	used int
	_    [128 - 32]byte // keeps two publishers' counts on separate cache lines
}

func background() *contexts { return &contexts{all: []context.Context{context.Background()}} }

// newContexts returns context.Background() for every event, or for requests a different
// context each time, with a value and a deadline.
func newContexts(request bool) (c *contexts, release func()) {
	if !request {
		return background(), func() {}
	}
	c = &contexts{all: make([]context.Context, requestCount)}
	cancels := make([]context.CancelFunc, requestCount)
	for i := range c.all {
		c.all[i], cancels[i] = context.WithTimeout(context.WithValue(context.Background(), requestKey{}, i), time.Hour)
	}
	return c, func() {
		for _, cancel := range cancels {
			cancel()
		}
	}
}

func (c *contexts) next() context.Context {
	ctx := c.all[c.used&(len(c.all)-1)]
	c.used++
	return ctx
}

// fill puts the next context in a message's slot, if it has one.
func (c *contexts) fill(slot *context.Context) {
	if slot != nil {
		*slot = c.next()
	}
}
