package natsengine

import (
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// A log is one partition. An entry's offset is its JetStream sequence less one.
type log struct {
	remote
	appender *appender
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

// bounds asks the leader, once.
func (r *remote) bounds(ctx context.Context) (driver.Bounds, error) {
	i, err := r.info(ctx, infoRequest{})
	b := driver.Bounds{First: i.State.LastSeq, Next: i.State.LastSeq}
	if i.State.Msgs > 0 {
		b.First = i.State.FirstSeq - 1
	}
	return b, err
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
	var m storedMessage
	err = l.do(ctx, func(ctx context.Context) error {
		m, err = l.find(ctx, query{NextOn: ">", Since: t.UTC()})
		return err
	})
	if m.Sequence == 0 {
		return b.Next, err
	}
	return m.Sequence - 1, err
}

func (l *log) Trim(ctx context.Context, before uint64) error {
	if before == 0 { // The server takes a purge below the first sequence for a purge of everything.
		return l.life.err()
	}
	return l.do(ctx, func(ctx context.Context) error {
		return l.ask(ctx, "STREAM.PURGE."+l.stream(), jetstream.StreamPurgeRequest{Sequence: before + 1}, nil)
	})
}
