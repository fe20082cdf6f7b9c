package natsengine

import (
	"context"
	"io"

	"github.com/eventbus/eventbus/internal/driver"
)

// A reader is a place in a log. The consumer that feeds it holds nothing of
// value, and is replaced at the first sign of a fault.
type reader struct {
	log         *remote
	next, until uint64
	consumer    *consumer // nil until it is needed
	entries     []driver.Entry
	stalls      int // consumers in a row that were lost while they owed entries
}

func (r *reader) Next(ctx context.Context) ([]driver.Entry, error) {
	ctx, release := r.log.life.bound(ctx)
	defer release()
	clear(r.entries)
	r.entries = r.entries[:0]
	for failures := 0; len(r.entries) == 0; {
		if ctx.Err() != nil {
			return nil, interrupted(ctx, nil)
		}
		if err := r.prepare(ctx); err != nil {
			return nil, err
		}
		if healthy := r.consumer.receive(ctx, r.accept); !healthy {
			if r.consumer.behind {
				r.stalls++
			}
			r.Close()
			if failures++; failures > 1 && len(r.entries) == 0 {
				sleep(ctx, maxPause)
			}
		}
	}
	r.stalls = 0
	return r.entries, nil
}

func (r *reader) accept(e driver.Entry) {
	// A consumer that is asked to start beyond its replica's end starts at the end.
	if e.Offset >= r.next {
		if r.next = e.Offset + 1; e.Offset < r.until {
			r.entries = append(r.entries, e)
		}
	}
}

// prepare makes sure of a consumer, or returns io.EOF if nothing is left for one.
func (r *reader) prepare(ctx context.Context) error {
	if r.next >= r.until {
		return io.EOF
	}
	if r.consumer != nil && (r.until == driver.NoEnd || r.consumer.behind) {
		return nil
	}
	return r.log.do(ctx, func(ctx context.Context) (err error) {
		if err = r.skipWhatIsGone(ctx); err == nil && r.consumer == nil {
			err = r.startConsumer(ctx)
		}
		return err
	})
}

// startConsumer gives each consumer more time than the last that stalled. Beyond a
// slow link to a leaf node, a large event may take longer than a silence to arrive.
func (r *reader) startConsumer(ctx context.Context) (err error) {
	const maxDoublings = 3
	if r.consumer, err = newConsumer(ctx, r.log, r.next); err == nil && r.consumer.behind {
		r.consumer.patience <<= min(r.stalls, maxDoublings)
	}
	return err
}

// skipWhatIsGone moves past what the leader no longer holds. Only the leader can
// say: a consumer may sit on a replica that is slow, or that has yet to expire
// the same entries, as each does by its own clock.
func (r *reader) skipWhatIsGone(ctx context.Context) error {
	b, err := r.log.bounds(ctx)
	switch {
	case err != nil:
		return err
	case b.First >= r.until:
		return io.EOF
	case r.consumer == nil: // otherwise what lies before First may be on its way
		r.next = max(r.next, b.First)
	case r.consumer.idle: // The last entries may have been damaged or deleted.
		m, err := r.log.find(ctx, query{NextOn: ">", Sequence: r.next + 1})
		if err == nil && (m.Sequence == 0 || m.Sequence > r.until) {
			return io.EOF
		}
		return err
	}
	return nil
}

func (r *reader) Close() {
	if r.consumer != nil {
		r.consumer.close()
		r.consumer = nil
	}
}
