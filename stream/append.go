package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"sync"

	"github.com/eventbus/eventbus/internal/driver"
)

// Append stores v, as firmly as the engine can, and does not wait for any
// group. An append that failed for want of an answer may have been stored all
// the same: give events an ID, and it is safe to repeat.
//
// A nil pointer or nil interface is [ErrInvalid], as is a value that makes one
// of the functions in [Config] panic.
func (s *Stream[T]) Append(ctx context.Context, v T) (r Receipt, err error) {
	if s.unmade() {
		return Receipt{}, errNoStream
	}
	if s.engine.hooks.observeAppends() {
		receipts, err := s.AppendMessages(ctx, Message[T]{Value: v})
		if err != nil {
			return Receipt{}, err
		}
		return receipts[0], nil
	}

	var key, id string
	if err = checkContext(ctx); err == nil {
		r.Partition, err = s.prepare(ctx, v, &key, &id)
	}
	if err == nil && !s.encodes {
		if kept := appendInPlace(s.partitions[r.Partition].Log, key, id, v); kept.OK {
			r.Offset, r.Duplicate = kept.Offset, kept.Duplicate
			return r, nil
		}
	}
	if err == nil {
		r.Offset, r.Duplicate, err = s.appendTo(ctx, r.Partition, key, id, v)
	}
	if err != nil {
		annotate(&err, s.name, "append")
		return Receipt{}, err
	}
	return r, nil
}

func (s *Stream[T]) appendTo(ctx context.Context, p int, key, id string, v T) (offset uint64, duplicate bool, err error) {
	entries := []driver.Entry{{Key: key, ID: id}}
	if err = s.encode(&entries[0], v); err == nil {
		_, err = s.write(ctx, p, entries)
	}
	return entries[0].Offset, entries[0].Duplicate, err
}

// AppendMessages stores messages, keeping their order within each partition,
// and returns a receipt for each. If any is invalid, none is stored.
//
// The batch is not atomic. With an error come the receipts of the first
// messages, as far as all are confirmed; later ones may have been stored too.
func (s *Stream[T]) AppendMessages(ctx context.Context, ms ...Message[T]) (receipts []Receipt, err error) {
	if s.unmade() {
		return nil, errNoStream
	}
	defer annotate(&err, s.name, "append")
	if err := checkContext(ctx); err != nil {
		return nil, err
	}
	b := batch{make([]driver.Entry, len(ms)), make([]Receipt, len(ms))}
	for i := range ms {
		if b.receipts[i].Partition, err = s.prepareMessage(ctx, &b.entries[i], &ms[i]); err != nil {
			if len(ms) > 1 {
				err = fmt.Errorf("message %d: %w", i, err)
			}
			return nil, err
		}
	}
	if s.engine.hooks.observeAppends() {
		return s.writeObserved(ctx, b)
	}
	return s.writeBatch(ctx, b)
}

// prepare validates v, derives a key and an ID that are missing, and returns the partition.
func (s *Stream[T]) prepare(ctx context.Context, v T, key, id *string) (_ int, err error) {
	defer refusePanic(&err)
	c := &s.config
	if s.mayBeNil || c.Validate != nil {
		if err := s.validate(v); err != nil {
			return 0, err
		}
	}
	if *key == "" && c.Key != nil {
		*key = c.Key(v)
	}
	if *id == "" && c.ID != nil {
		*id = c.ID(v)
	}
	if max(len(*key), len(*id)) > driver.MaxKey {
		return 0, firstError(checkSize("the key", len(*key), driver.MaxKey), checkSize("the ID", len(*id), driver.MaxKey))
	}
	return s.route(ctx, *key, *id)
}

// validate may panic.
func (s *Stream[T]) validate(v T) error {
	if s.mayBeNil && isNil(v) {
		return invalid("nil payload")
	}
	if s.config.Validate != nil {
		if err := s.config.Validate(v); err != nil {
			return invalid("%w", err)
		}
	}
	return nil
}

// checkAndEncode makes v the payload of e, if it could be appended.
func (s *Stream[T]) checkAndEncode(e *driver.Entry, v T) (err error) {
	defer refusePanic(&err)
	if err := s.validate(v); err != nil {
		return err
	}
	return s.encode(e, v)
}

func isNil(v any) bool {
	inside := reflect.ValueOf(v)
	return v == nil || inside.Kind() == reflect.Pointer && inside.IsNil()
}

// prepareMessage makes e the entry for m, and returns its partition.
func (s *Stream[T]) prepareMessage(ctx context.Context, e *driver.Entry, m *Message[T]) (int, error) {
	if year := m.Time.UTC().Year(); year < 0 || year > 9999 {
		return 0, invalid("the time is not within the years 0 to 9999")
	}
	e.Key, e.ID, e.Time, e.Headers = m.Key, m.ID, m.Time.Round(0), cloneMap(m.Headers)
	p, err := s.prepare(ctx, m.Value, &e.Key, &e.ID)
	if err != nil {
		return 0, err
	}
	return p, firstError(checkHeaders(e.Headers), s.encode(e, m.Value))
}

func checkHeaders(headers map[string]string) error {
	return checkMap("the set of headers", headers, driver.MaxHeaderSize)
}

// A batch is entries with their receipts, of which only Partition is set at first.
type batch struct {
	entries  []driver.Entry
	receipts []Receipt
}

// writeObserved is writeBatch inside the Append hooks.
func (s *store) writeObserved(ctx context.Context, b batch) ([]Receipt, error) {
	dones := make([]func(Receipt, error), len(b.entries))
	for i := range b.entries {
		e := &b.entries[i]
		headers := make(map[string]string, len(e.Headers))
		maps.Copy(headers, e.Headers)
		dones[i] = s.engine.hooks.append(ctx, Envelope{s.name, e.Key, e.ID, headers})
		if checkHeaders(headers) == nil {
			e.Headers = cloneMap(headers)
		}
	}
	receipts, err := s.writeBatch(ctx, b)
	for i, done := range dones {
		if i < len(receipts) {
			done(receipts[i], nil)
		} else {
			done(Receipt{}, err)
		}
	}
	return receipts, err
}

// A run is the entries of a batch that one call to the driver appends.
type run struct {
	partition int
	entries   []driver.Entry
	indexes   []int // of each entry in the batch
}

// writeBatch returns the confirmed prefix of b.receipts.
func (s *store) writeBatch(ctx context.Context, b batch) ([]Receipt, error) {
	if s.engine.inMemory() {
		// With no round trips to save, keeping to the caller's order means
		// that nothing is stored beyond a failure.
		for i := range b.entries {
			if _, err := s.write(ctx, b.receipts[i].Partition, b.entries[i:i+1]); err != nil {
				return b.receipts[:i], err
			}
			b.confirm(i, &b.entries[i])
		}
		return b.receipts, nil
	}

	runs := b.split(len(s.partitions))
	var mu sync.Mutex
	var failure error
	confirmed := len(b.entries)
	_ = s.engine.each(len(runs), func(i int) error {
		r := runs[i]
		n, err := s.write(ctx, r.partition, r.entries)
		for j := range n {
			b.confirm(r.indexes[j], &r.entries[j])
		}
		mu.Lock()
		defer mu.Unlock()
		if n < len(r.indexes) && r.indexes[n] < confirmed {
			confirmed, failure = r.indexes[n], err
		}
		return nil
	})
	return b.receipts[:confirmed], failure
}

func (b batch) confirm(i int, e *driver.Entry) {
	b.receipts[i].Offset, b.receipts[i].Duplicate = e.Offset, e.Duplicate
}

// split returns a run for each partition that the batch has entries for.
func (b batch) split(partitions int) (runs []run) {
	indexes := make([][]int, partitions)
	for i, r := range b.receipts {
		indexes[r.Partition] = append(indexes[r.Partition], i)
	}
	sorted := make([]driver.Entry, 0, len(b.entries))
	for p, own := range indexes {
		if len(own) > 0 {
			for _, i := range own {
				sorted = append(sorted, b.entries[i])
			}
			runs = append(runs, run{p, sorted[len(sorted)-len(own):], own})
		}
	}
	return runs
}

// write appends to one partition, making room as needed, and returns how many
// of the entries are confirmed.
func (s *store) write(ctx context.Context, p int, entries []driver.Entry) (confirmed int, err error) {
	refused := refusal{partition: p, roomAt: driver.NoEnd}
	for {
		n, err := s.partitions[p].Append(ctx, entries[confirmed:])
		confirmed += n
		if err == nil || !errors.Is(err, ErrFull) {
			return confirmed, err
		}
		refused.entries = len(entries) - confirmed
		if err := s.makeRoom(ctx, &refused); err != nil {
			return confirmed, err
		}
	}
}
