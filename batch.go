package eventbus

import (
	"context"
	"slices"

	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/spare"
)

// SubscribeBatch has h called with up to size events of s at a time, in order. It needs [Buffered] or [Async],
// and takes what is queued without waiting for more, unless there is a [Linger]. So a batch is never larger
// than the queue. The slice is the bus's again when h returns: to keep it, copy it.
//
// Counts, budgets and failures are still per event, so an error fails each event of the batch. The context
// has no publisher's values. [Hooks] see one call, as that of the first event.
func SubscribeBatch[T any](s Source[T], size int, h Handler[[]T], opts ...SubscribeOption) (*Subscription, error) {
	from, o := resolve(s), optionsOf(opts)
	if o.batch = size; size < 1 {
		o.reject("batch size %d is below 1", size)
	}
	if h == nil {
		o.reject("nil handler")
	}
	sub, err := from.newSubscription(&o)
	if err != nil {
		return nil, err
	}
	b := &batcher[T]{buffer: newBuffer[T](sub, &o), size: size}
	b.handler = newHandler(func(ctx context.Context, batch *batch[T]) error { return h(ctx, batch.payloads()) }, sub, &o)
	sub.queue.store = b
	return sub.start(from.connect(b.sink()), codeOf(h))
}

// A batcher is a buffer that is drained a batch at a time.
type batcher[T any] struct {
	buffer[T]
	size    int
	handler handler[*batch[T]]
	spare   spare.Spare[batch[T]]
}

type batch[T any] struct {
	events[T]
	slice []T // for the handler
}

// payloads fills the handler's slice anew, as an earlier attempt may have changed it.
func (b *batch[T]) payloads() []T {
	n := len(b.Elements)
	b.slice = slices.Grow(b.slice[:0], n)[:n]
	for i := range b.slice {
		b.slice[i] = b.Elements[i].value
	}
	return b.slice[:n:n]
}

func (b *batch[T]) metadata(i int) (m metadata) {
	if i < len(b.Values) {
		m.values = b.Values[i]
	}
	if i < len(b.Stamps) {
		m.stamp = b.Stamps[i]
	}
	return m
}

func (b *batcher[T]) free() {
	b.buffer.free()
	b.handler = handler[*batch[T]]{}
}

func (b *batcher[T]) consume(d *drain) {
	q, batch := d.queue, b.spare.Get()
	for d.mayGoOn() && q.readyLocked() {
		if q.maxAge > 0 && q.occupied() > 0 && q.expiredLocked(keyed.Stalest, q.sub.bus.now()) {
			d.expire(keyed.Stalest)
			continue
		}
		// Events that still linger go along, if the batch has room for them.
		b.takeMany(&batch.events, min(b.size, d.budget, q.depth()))
		if q.linger != nil {
			q.linger.withholdAtMost(q.depth())
		}
		d.takenLocked(len(batch.Elements))
		d.unlock()
		b.handle(d, batch)
		d.relock()
		d.settleLocked()
	}
}

func (b *batcher[T]) handle(d *drain, taken *batch[T]) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = interruption(recover())
		}
		var failures []pendingFailure
		for i := 0; err != nil && i < len(taken.Elements); i++ {
			e := event[T]{taken.Elements[i], taken.metadata(i)}
			failures = append(failures, d.queue.sub.failure(e.boxed(), err))
		}
		n := len(taken.Elements)
		taken.Reset()
		empty(&taken.slice)
		if err != nil {
			d.fail(failures...)
		} else {
			d.spend(&d.report.Succeeded, n)
		}
	}()
	ctx := context.Context(d.scope)
	if slices.ContainsFunc(taken.Values, fromOnFailure) {
		ctx = &eventContext{d.scope, withOnFailure(nil, true)}
	}
	first := taken.metadata(0)
	err = b.handler.handle(ctx, Event[*batch[T]]{d.queue.sub.topicOf(&first.stamp), taken.Elements[0].sequence, taken})
	returned = true
}
