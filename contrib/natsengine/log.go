package natsengine

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// A log is one partition. An entry's offset is its JetStream sequence less one.
type log struct {
	remote
	appender   *appender
	findFailed atomic.Bool // a look at an entry went unanswered, as it may if the entry is large
}

func newLog(s *store, r remote) *log {
	l := &log{remote: r}
	l.appender = &appender{life: r.life, spawn: s.spawn, writer: newWriter(&l.remote, s.replicas)}
	return l
}

func (l *log) Append(ctx context.Context, entries []driver.Entry) (int, error) {
	return l.appender.append(ctx, entries)
}

func (l *log) Reader(from, until uint64) driver.Reader {
	return &reader{log: &l.remote, next: from, until: until}
}

func (l *log) Bounds(ctx context.Context) (b driver.Bounds, err error) {
	err = l.do(ctx, func(ctx context.Context) error {
		b, err = l.bounds(ctx)
		return err
	})
	return b, err
}

// bounds asks the leader, once. Callers take an offset beyond the end for data
// that the store has lost, so only a leader with a quorum is believed.
func (r *remote) bounds(ctx context.Context) (driver.Bounds, error) {
	i, err := r.info(ctx, infoRequest{})
	if err != nil {
		return driver.Bounds{}, err
	}
	if !i.hasQuorum() {
		return driver.Bounds{}, errNoQuorum
	}
	b := driver.Bounds{First: i.State.LastSeq, Next: i.State.LastSeq}
	if i.State.Msgs > 0 {
		b.First = i.State.FirstSeq - 1
	}
	return b, nil
}

func (l *log) OffsetAt(ctx context.Context, t time.Time) (uint64, error) {
	// The bounds come first, so that an entry appended meanwhile is not passed over.
	b, err := l.Bounds(ctx)
	switch { // The server counts nanoseconds since 1970.
	case err != nil:
		return 0, err
	case !t.After(time.Unix(0, 0)):
		return b.First, nil
	case t.After(time.Unix(0, math.MaxInt64)):
		return b.Next, nil
	}
	// A consumer tells where it would start without sending the event, which may be large.
	var offset uint64
	err = l.do(ctx, func(ctx context.Context) error {
		since := t.UTC()
		created, err := l.createConsumer(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since})
		if err != nil {
			return err
		}
		l.deleteConsumer(created.Name)
		if offset = max(created.Delivered.Stream, b.First); created.NumPending > 0 || offset >= b.Next {
			return nil
		}
		// Its replica is behind, or the log's last events have been removed.
		m, err := l.find(ctx, query{NextOn: ">", Sequence: offset + 1})
		if offset = b.Next; m.Sequence > 0 {
			return errCatchingUp
		}
		return err
	})
	return offset, err
}

func (l *log) Trim(ctx context.Context, before uint64) error {
	if before == 0 { // The server takes a purge below the first sequence for a purge of everything.
		return l.life.err()
	}
	return l.do(ctx, func(ctx context.Context) error {
		return l.ask(ctx, "STREAM.PURGE."+l.stream(), jetstream.StreamPurgeRequest{Sequence: before + 1}, nil)
	})
}
