package natsengine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// tableChanges maps keys to values, which replace those of earlier changes. An empty value deletes its key.
type tableChanges map[string][]byte

// maxHeldChanges is how many bytes of a table are held before they are written.
const maxHeldChanges = 4 << 20

// snapshotTable writes changes to w that add up to the table as it stood at one instant.
//
// The server's own snapshot will not do: it stops at the sequence where the table
// ended when it began, so it lacks each key that is overwritten meanwhile. This
// reads on instead. A gap in the sequence is a write that has been replaced, and
// its replacement lies before any end that is asked for later. So once a round
// reads to the end and meets no gap, nothing is missing. Writers are not held up.
func snapshotTable(ctx context.Context, t *table, w snapshotWriter) error {
	r := tableReader{table: t, out: w, live: map[string]bool{}, held: tableChanges{}}
	if err := r.subscribe(ctx); err != nil {
		return err
	}
	defer r.close()
	for {
		again, err := r.readToEnd(ctx)
		if err == nil && !again {
			again, err = r.dropDeleted(ctx)
		}
		if err != nil {
			return err
		}
		if !again {
			return r.flush(ctx)
		}
	}
}

// A tableReader follows a table's writes, in order.
type tableReader struct {
	table    *table
	consumer jetstream.Consumer
	messages jetstream.MessagesContext
	sequence uint64          // of the last write that was read, or found to be gone
	live     map[string]bool // the keys that have a value

	out       snapshotWriter
	held      tableChanges
	heldBytes int
}

func (r *tableReader) subscribe(ctx context.Context) error {
	js, err := jetstream.NewWithAPIPrefix(r.table.conn, r.table.apiPrefix)
	if err != nil {
		return err
	}
	return r.table.do(ctx, func(ctx context.Context) error {
		r.consumer, err = js.OrderedConsumer(ctx, r.table.stream(), jetstream.OrderedConsumerConfig{InactiveThreshold: 30 * time.Second, MaxResetAttempts: 3})
		if err == nil {
			r.messages, err = r.consumer.Messages(jetstream.PullMaxBytes(2 * maxMessage))
		}
		if code(err) != 0 {
			return err
		}
		return sendError(err)
	})
}

func (r *tableReader) close() {
	r.messages.Stop()
	if c := r.consumer.CachedInfo(); c != nil {
		r.table.deleteConsumer(c.Name)
	}
}

// readToEnd reads as far as the table now reaches, and reports whether it met a gap.
func (r *tableReader) readToEnd(ctx context.Context) (gap bool, err error) {
	var b driver.Bounds
	err = r.table.do(ctx, func(ctx context.Context) error {
		b, err = r.table.bounds(ctx)
		return err
	})
	for end := b.Next; err == nil && r.sequence < end; {
		before := r.sequence
		var read bool
		if read, err = r.readNext(ctx); read {
			gap = gap || r.sequence != before+1
		} else if err == nil {
			err = r.skipIfGone(ctx, end)
			gap = gap || r.sequence != before
		}
	}
	return gap, err
}

// readNext takes the next write, if one comes soon.
func (r *tableReader) readNext(ctx context.Context) (read bool, err error) {
	m, err := r.messages.Next(jetstream.NextMaxWait(maxPause))
	if errors.Is(err, nats.ErrTimeout) || errors.Is(err, jetstream.ErrNoHeartbeat) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read the table: %w", err)
	}
	meta, err := m.Metadata()
	if err != nil {
		return false, err
	}
	r.sequence = max(r.sequence, meta.Sequence.Stream)
	return true, errors.Join(ctx.Err(), r.record(ctx, strings.TrimPrefix(m.Subject(), r.table.subject("")), m.Data()))
}

// skipIfGone moves to end if nothing is left to read, as when the last write was a tombstone that has expired.
func (r *tableReader) skipIfGone(ctx context.Context, end uint64) error {
	return r.table.do(ctx, func(ctx context.Context) error {
		m, err := r.table.find(ctx, query{NextOn: ">", Sequence: r.sequence + 1})
		if err == nil && m.Sequence == 0 {
			r.sequence = end
		}
		return err
	})
}

// dropDeleted records the deletions whose tombstones expired before they were read, and reports whether there were any.
func (r *tableReader) dropDeleted(ctx context.Context) (dropped bool, err error) {
	keys, err := r.table.Keys(ctx, "")
	if err != nil {
		return false, err
	}
	unlisted := maps.Clone(r.live)
	for _, key := range keys {
		delete(unlisted, key)
	}
	for key := range unlisted {
		item, err := r.table.Get(ctx, key) // A list that takes several pages can miss a key.
		if err == nil && item.Revision == 0 {
			dropped, err = true, r.record(ctx, key, nil)
		}
		if err != nil {
			return false, err
		}
	}
	return dropped, nil
}

func (r *tableReader) record(ctx context.Context, key string, value []byte) error {
	if len(value) > 0 {
		r.live[key] = true
	} else {
		delete(r.live, key)
	}
	r.heldBytes += len(value) - len(r.held[key])
	if r.held[key] = value; r.heldBytes < maxHeldChanges {
		return nil
	}
	return r.flush(ctx)
}

func (r *tableReader) flush(ctx context.Context) error {
	changes := r.held
	r.held, r.heldBytes = tableChanges{}, 0
	return r.out.writeTable(ctx, changes)
}
