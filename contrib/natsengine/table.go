package natsengine

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/internal/driver"
)

// A table is a JetStream stream that keeps the last message on each subject.
// The subject is the key and the sequence is the revision. An empty message
// marks a deletion, until the server expires it.
type table struct{ remote }

const (
	tombstoneTTL = "1s"
	// maxLookInterval is the longest that Wait goes without a look at its key.
	maxLookInterval = 2 * time.Second
)

func (t *table) Get(ctx context.Context, key string) (driver.Item, error) {
	m, err := t.last(ctx, t.subject(key))
	if err != nil || len(m.Data) == 0 {
		return driver.Item{}, err
	}
	return driver.Item{Revision: m.Sequence, Data: m.Data}, nil
}

func (t *table) Swap(ctx context.Context, key string, item driver.Item) (uint64, error) {
	for expected := item.Revision; ; {
		revision, err := t.put(ctx, key, expected, item.Data)
		if item.Revision != 0 || !errors.Is(err, driver.ErrConflict) {
			return revision, err
		}
		// A key is absent under a tombstone too.
		m, err := t.last(ctx, t.subject(key))
		if err != nil {
			return 0, err
		}
		if len(m.Data) > 0 {
			return 0, driver.ErrConflict
		}
		expected = m.Sequence
	}
}

func (t *table) Delete(ctx context.Context, key string, revision uint64) error {
	_, err := t.put(ctx, key, revision, nil)
	return err
}

func (t *table) put(ctx context.Context, key string, expected uint64, data []byte) (revision uint64, err error) {
	m := &nats.Msg{Subject: t.subject(key), Data: data, Header: nats.Header{headerExpected: {strconv.FormatUint(expected, 10)}}}
	if len(data) == 0 {
		m.Header.Set(headerTTL, tombstoneTTL)
	}
	err = t.doWrite(ctx, func(ctx context.Context) error {
		if err := t.window.admit(ctx, len(data)+framing); err != nil {
			return err
		}
		ack, err := t.publish(ctx, m)
		revision = ack.Sequence
		return err
	})
	if code(err) == codeWrongSequence {
		return 0, driver.ErrConflict
	}
	return revision, err
}

// Wait listens for the server's announcement of a write. An announcement is
// lost in a reconnect, or while the subscription is still spreading through a
// cluster, so it also looks: soon at first, and then seldom.
func (t *table) Wait(ctx context.Context, key string, revision uint64) error {
	const soon = 20 * time.Millisecond
	ctx, release := t.life.bound(ctx)
	defer release()
	announcements, err := t.conn.SubscribeSync(t.changes().subject(key))
	if err != nil {
		return sendError(err)
	}
	defer announcements.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.
	for interval := soon; ; interval = min(10*interval, maxLookInterval) {
		if item, err := t.Get(ctx, key); err != nil || item.Revision != revision {
			return err
		}
		next, cancel := context.WithTimeout(ctx, interval)
		_, err := announcements.NextMsgWithContext(next)
		cancel()
		if err == nil || errors.Is(err, nats.ErrSlowConsumer) {
			return nil
		}
		if err := sendError(err); !errors.Is(err, errNoAnswer) {
			return err
		}
	}
}

func (t *table) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	for {
		var page info
		err = t.do(ctx, func(ctx context.Context) error {
			page, err = t.info(ctx, infoRequest{Subjects: t.subject(prefix + ">"), Offset: len(keys)})
			return err
		})
		if err != nil {
			return nil, err
		}
		for subject := range page.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, t.subject("")))
		}
		if len(keys) >= page.Total || len(page.State.Subjects) == 0 {
			return keys, nil
		}
	}
}
