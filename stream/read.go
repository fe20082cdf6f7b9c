package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A Start says where in each partition to begin. The zero value is [Oldest].
type Start struct {
	newest bool
	since  time.Time
	from   []Position
}

// Oldest starts at the oldest event that is held.
func Oldest() Start { return Start{} }

// Newest starts after the last event, with those yet to come.
func Newest() Start { return Start{newest: true} }

// Since starts at the first event that was stored at or after t. It goes by
// the store's clock, not by [Message.Time]. With no such event it is [Newest].
func Since(t time.Time) Start { return Start{since: t} }

// From starts at the given positions, and at the oldest event of any other
// partition. To resume after a record, add 1 to its offset. If the event at a
// position is gone, the first [Record] counts the gap in Lost.
func From(positions ...Position) Start { return Start{from: slices.Clone(positions)} }

// An origin is a [Start] resolved for one partition.
type origin struct {
	Offset uint64 `json:"offset"`
	Named  bool   `json:"named,omitempty"` // the caller asked for this very offset
}

// resolve returns an origin for each of the partitions.
func (s *store) resolve(ctx context.Context, start Start, partitions []int) ([]origin, error) {
	named := map[int]uint64{}
	for _, at := range start.from {
		if err := s.checkPartition(at.Partition); err != nil {
			return nil, err
		}
		if offset, ok := named[at.Partition]; ok && offset != at.Offset {
			return nil, invalid("there are two offsets for partition %d", at.Partition)
		}
		if at.Offset == driver.NoEnd {
			return nil, invalid("offset %d is out of range", at.Offset)
		}
		named[at.Partition] = at.Offset
	}
	origins := make([]origin, len(partitions))
	return origins, s.engine.each(len(partitions), func(i int) (err error) {
		o, log := &origins[i], s.partitions[partitions[i]]
		if o.Offset, o.Named = named[partitions[i]]; o.Named {
			return nil
		}
		if !start.since.IsZero() {
			o.Offset, err = log.OffsetAt(ctx, start.since)
			return err
		}
		b, err := log.Bounds(ctx)
		if o.Offset = b.First; start.newest {
			o.Offset = b.Next
		}
		return err
	})
}

func (s *store) allPartitions() []int {
	all := make([]int, len(s.partitions))
	for p := range all {
		all[p] = p
	}
	return all
}

// selectPartitions checks a caller's choice, and returns it sorted without repeats.
func (s *store) selectPartitions(chosen []int) ([]int, error) {
	if len(chosen) == 0 {
		return nil, invalid("no partition is named")
	}
	chosen = slices.Compact(slices.Sorted(slices.Values(chosen)))
	return chosen, firstError(s.checkPartition(chosen[0]), s.checkPartition(chosen[len(chosen)-1]))
}

// Positions returns where from lies at this moment, for each partition in
// order. Give them to [From] to begin later at the same place.
func (s *Stream[T]) Positions(ctx context.Context, from Start) (_ []Position, err error) {
	if s.unmade() {
		return nil, errNoStream
	}
	defer annotate(&err, s.name, "find positions")
	if err := checkContext(ctx); err != nil {
		return nil, err
	}
	origins, err := s.resolve(ctx, from, s.allPartitions())
	if err != nil {
		return nil, err
	}
	positions := make([]Position, len(origins))
	for p, o := range origins {
		positions[p] = Position{p, o.Offset}
	}
	return positions, nil
}

// A ReadOption changes what [Stream.Read] covers.
type ReadOption func(*readOptions)

type readOptions struct {
	partitions []int
	untilEnd   bool
}

// UntilEnd ends the read after the events that were stored when it began.
func UntilEnd() ReadOption { return func(o *readOptions) { o.untilEnd = true } }

// Only reads the given partitions and no others.
func Only(partitions ...int) ReadOption {
	partitions = slices.Clone(partitions)
	return func(o *readOptions) { o.partitions = partitions }
}

// Read yields the stream's records, each partition in order, and then follows
// it. The start is resolved when the loop begins. A reader belongs to no
// group: it leaves no trace, and does not keep events from being trimmed.
//
// A payload that does not decode yields its record, without a Value, and
// [ErrInvalid]; the loop may go on. Any other error is the last thing yielded,
// as is the context's when that ends.
func (s *Stream[T]) Read(ctx context.Context, from Start, opts ...ReadOption) iter.Seq2[Record[T], error] {
	if s.unmade() {
		return onlyError[Record[T]](errNoStream)
	}
	return func(yield func(Record[T], error) bool) {
		err := s.scan(ctx, from, opts, func(p int, e *driver.Entry, lost uint64) bool {
			r := Record[T]{Lost: lost}
			err := s.decode(&r, p, e)
			if err != nil {
				annotate(&err, s.name, fmt.Sprintf("read partition %d, offset %d", p, e.Offset))
			}
			return yield(r, err)
		})
		if annotate(&err, s.name, "read"); err != nil {
			yield(Record[T]{}, err)
		}
	}
}

// A tail reads one partition for scan, a batch at a time.
type tail struct {
	partition   int
	next, until uint64
	entries     []driver.Entry
	err         error
	taken       wakeup // scan is done with the entries
}

// scan calls visit, on this goroutine, for each entry until it returns false.
func (s *store) scan(ctx context.Context, from Start, opts []ReadOption, visit func(p int, e *driver.Entry, lost uint64) bool) error {
	tails, err := s.planScan(ctx, from, opts)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready := make(chan *tail, len(tails))
	for _, t := range tails {
		r := s.partitions[t.partition].Reader(t.next, t.until)
		wg.Go(func() { s.follow(ctx, r, t, ready) })
	}

	for open := len(tails); open > 0; {
		var t *tail
		select {
		case t = <-ready:
		case <-ctx.Done():
			return ctx.Err()
		}
		if t.err != nil {
			return t.err
		}
		if len(t.entries) == 0 {
			open--
		}
		for i := range t.entries {
			e := &t.entries[i]
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if !visit(t.partition, e, e.Offset-t.next) {
				return nil
			}
			t.next = e.Offset + 1
		}
		t.taken.raise()
	}
	return nil
}

func (s *store) planScan(ctx context.Context, from Start, opts []ReadOption) ([]*tail, error) {
	o := readOptions{partitions: s.allPartitions()}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	partitions, err := s.selectPartitions(o.partitions)
	if err := firstError(checkContext(ctx), err); err != nil {
		return nil, err
	}
	origins, err := s.resolve(ctx, from, partitions)
	if err != nil {
		return nil, err
	}
	tails := make([]*tail, len(partitions))
	return tails, s.engine.each(len(tails), func(i int) (err error) {
		end := driver.Bounds{Next: driver.NoEnd}
		if o.untilEnd {
			end, err = s.partitions[partitions[i]].Bounds(ctx)
		}
		tails[i] = &tail{partition: partitions[i], next: origins[i].Offset, until: end.Next, taken: newWakeup()}
		return err
	})
}

func (s *store) follow(ctx context.Context, r driver.Reader, t *tail, ready chan<- *tail) {
	defer r.Close()
	for {
		t.entries, t.err = s.next(ctx, r)
		last := len(t.entries) == 0
		ready <- t
		if last {
			return
		}
		select {
		case <-t.taken:
		case <-ctx.Done():
			return
		}
	}
}

// next returns the reader's next batch, which is empty at its end.
func (s *store) next(ctx context.Context, r driver.Reader) (entries []driver.Entry, err error) {
	err = s.retry(ctx, func() (err error) {
		if entries, err = r.Next(ctx); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return entries, err
}
