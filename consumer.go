package eventbus

import (
	"context"

	"github.com/eventbus/eventbus/internal/ring"
)

// A consumer is a queue with a handler of single events.
type consumer[T any] struct {
	queue
	handler handler[T]
}

func (c *consumer[T]) setHandler(h handler[T]) { c.handler = h }

// A run is the events that a drain handles between two holds of the mutex.
type run[T any] struct {
	first event[T]
	rest  ring.Loan[entry[T], valuer, stamp]
}

// handle calls the handler for each event of the run, until one fails or the rest are recalled.
//
// It is kept lean, as are its callers: a worker that outgrows its first stack takes several times
// longer to start.
func (c *consumer[T]) handle(d *drain, run *run[T]) {
	var err error
	e, m, returned := &run.first.entry, &run.first.metadata, false
	defer func() {
		if !returned {
			err = interruption(recover())
		}
		if err != nil {
			failEvent(d, e, m, err)
		}
	}()
	plain, buffered, rest := c.handler.plain, c.mode == ModeBuffered, &run.rest
	for i := 0; ; i++ {
		ctx := context.Context(d.scope)
		if m.values != nil {
			ctx = d.contexts.get(d.scope, m.values, len(rest.Elements)-i+1)
		}
		if plain != nil {
			err = plain(ctx, e.value)
		} else {
			err = c.handleInFull(ctx, e, m)
		}
		if err != nil {
			break
		}
		*e = entry[T]{}
		if buffered && !d.spend(&d.report.Succeeded, 1) || !rest.Claim(i) {
			break
		}
		if e = &rest.Elements[i]; i < len(rest.Values) {
			m.values, rest.Values[i] = rest.Values[i], nil
		} else {
			m.values = nil
		}
		if i < len(rest.Stamps) {
			m.stamp = rest.Stamps[i]
		}
	}
	returned = true
}

func (c *consumer[T]) handleInFull(ctx context.Context, e *entry[T], m *metadata) error {
	return c.handler.full(ctx, Event[T]{c.sub.topicOf(&m.stamp), e.sequence, e.value})
}

func failEvent[T any](d *drain, e *entry[T], m *metadata, err error) {
	f := d.queue.sub.failure(event[any]{entry[any]{e.sequence, e.value}, *m}, err)
	*e = entry[T]{}
	d.fail(f)
}
