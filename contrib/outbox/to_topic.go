package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/retry"
	"github.com/eventbus/eventbus/internal/staging"
)

// confirmEvery bounds the work of slow subscribers that a crash would repeat.
const confirmEvery = 250 * time.Millisecond

var errNoSubscriber = errors.New("the topic has no subscriber")

// ToTopic publishes events to t, one at a time and at least once. An event that a subscriber fails or
// drops is published again, to every subscriber, for ever, and later ones wait. It is parked instead if
// it is invalid or undecodable, or if all its failures are [eventbus.Permanent].
//
// Events wait while the topic has no subscriber at all. Still, start the relay after the last subscriber,
// and stop it before the first: one that is absent misses what the others handle. Subscribe synchronously,
// because an event is deleted once it is queued; the relay warns of that once. Subscribers may use the
// database, as the relay holds no connection.
//
// One relay sends at a time, so only its process hears an event. It returns nil when ctx ends, and an
// error if a table is missing, the bus is closed, or another relay sends the outbox elsewhere.
func (o *Outbox[T]) ToTopic(ctx context.Context, t *eventbus.Topic[T]) (err error) {
	if err := o.checkCall(ctx); err != nil {
		return err
	}
	defer annotate(&err, o.name, "relay")
	if t.Name() == "" {
		return invalid("the topic is nil or was not made by NewTopic")
	}
	r := newRelay(o.table, o.options, fmt.Sprintf("the topic %q", t.Name()))
	warnOfQueue := sync.OnceFunc(func() {
		r.log().Warn("a subscriber queues its events, which are deleted before it handles them and would not survive a crash", "topic", t.Name())
	})
	return r.run(ctx, topicSender[T]{o, t, warnOfQueue}.send)
}

type topicSender[T any] struct {
	outbox      *Outbox[T]
	topic       *eventbus.Topic[T]
	warnOfQueue func()
}

func (s topicSender[T]) send(ctx context.Context, batch []row) (sent int, err error) {
	for began := time.Now(); sent < len(batch) && (sent == 0 || time.Since(began) < confirmEvery); sent++ {
		if err := s.publish(ctx, &batch[sent]); err != nil {
			return sent, err
		}
	}
	return sent, nil
}

func (s topicSender[T]) publish(ctx context.Context, r *row) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m, v, err := s.outbox.decode(r)
	if err != nil {
		return err
	}
	before := staging.AudienceOf(s.topic)
	report, err := s.topic.Publish(staging.ExtractTrace(ctx, m.Headers), v)
	if report.Queued > 0 {
		s.warnOfQueue()
	}
	switch {
	case errors.Is(err, eventbus.ErrClosed):
		return terminalError{err}
	case err != nil:
		return err
	case report.Dropped > 0:
		return errors.Join(eventbus.ErrQueueFull, report.Err())
	case report.Failed > 0 && allPermanent(report.Err()):
		return poison{report.Err()}
	case report.Succeeded+report.Failed+report.Queued == 0:
		// The event was declined only if the same subscribers were there throughout.
		if !before.Present || staging.AudienceOf(s.topic) != before {
			return errNoSubscriber
		}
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
