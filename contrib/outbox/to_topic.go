package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/retry"
	"github.com/eventbus/eventbus/internal/staging"
)

// confirmEvery bounds the work of slow subscribers that a crash would repeat.
const confirmEvery = 250 * time.Millisecond

// ToTopic publishes events to t, one at a time and at least once. An event that a subscriber fails or
// drops is published again, to every subscriber, for ever, and later ones wait. It is parked instead if
// it is invalid or undecodable, or if all its failures are [eventbus.Permanent].
//
// Subscribe first, because an event that nobody wants is deleted. Subscribe synchronously, because an
// event is deleted once it is queued. Subscribers may use the database: the relay holds no connection.
//
// One relay sends at a time, so only its process hears an event. It returns nil when ctx ends, and an
// error if a table is missing or the bus is closed.
func (o *Outbox[T]) ToTopic(ctx context.Context, t *eventbus.Topic[T]) (err error) {
	if err := o.checkCall(ctx); err != nil {
		return err
	}
	defer annotate(&err, o.name, "relay")
	if t.Name() == "" {
		return invalid("the topic is nil or was not made by NewTopic")
	}
	return newRelay(o.table, o.options).run(ctx, func(ctx context.Context, batch []row) (sent int, err error) {
		for began := time.Now(); sent < len(batch) && (sent == 0 || time.Since(began) < confirmEvery); sent++ {
			if err := o.publish(ctx, t, &batch[sent]); err != nil {
				return sent, err
			}
		}
		return sent, nil
	})
}

func (o *Outbox[T]) publish(ctx context.Context, t *eventbus.Topic[T], r *row) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m, v, err := o.decode(r)
	if err != nil {
		return err
	}
	report, err := t.Publish(staging.ExtractTrace(ctx, m.Headers), v)
	switch {
	case errors.Is(err, eventbus.ErrClosed):
		return terminalError{err}
	case err != nil:
		return err
	case report.Dropped > 0:
		return errors.Join(eventbus.ErrQueueFull, report.Err())
	case report.Failed > 0 && allPermanent(report.Err()):
		return poison{report.Err()}
	}
	return report.Err()
}

// allPermanent reports whether no subscriber among those that failed could gain by another attempt.
func allPermanent(failures error) bool {
	joined, ok := failures.(interface{ Unwrap() []error })
	if !ok {
		return retry.IsPermanent(failures)
	}
	for _, err := range joined.Unwrap() {
		if !retry.IsPermanent(err) {
			return false
		}
	}
	return true
}
