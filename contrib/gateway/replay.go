package gateway

import (
	"cmp"
	"context"
	"iter"

	"github.com/eventbus/eventbus/stream"
)

const (
	// A follower fetches events until they weigh this much, and then writes them.
	fetchBytes = 256 << 10

	// visitBytes is how much of one partition is sent before the next has its
	// turn. It is several times what an engine reads ahead, which is then wasted.
	visitBytes = 16 << 20
)

// A replay reads one partition for a follower. It stays open from one fetch to
// the next if it can, since each opening costs the store's read-ahead.
type replay struct {
	partition int
	next      func() (record, error, bool)
	cancel    context.CancelFunc
	stop      func()
}

func (f *follower) openReplay(from stream.Position) *replay {
	ctx, cancel := context.WithCancel(f.call.ctx)
	next, stop := iter.Pull2(f.stream.Read(ctx, stream.From(from), stream.Only(from.Partition), stream.UntilEnd()))
	return &replay{from.Partition, next, cancel, stop}
}

// close does nothing to a nil replay.
func (r *replay) close() {
	if r != nil {
		r.cancel()
		r.stop()
	}
}

// catchUp sends what the store has below the partitions' present ends, taking
// the partitions in turn.
func (f *follower) catchUp(end func(partition int) uint64) error {
	defer func() { f.gateway.replays.unpark(f).close() }()
	until := make([]uint64, len(f.cursor.next))
	for i, at := range f.cursor.next {
		until[i] = end(at.Partition)
	}
	for behind := true; behind; {
		behind = false
		for i := range until {
			at := &f.cursor.next[i]
			for sent := 0; at.Offset < until[i] && sent < visitBytes; {
				if err := f.flush(); err != nil {
					return err
				}
				weight, err := f.sendStored(at, until[i])
				if err != nil {
					return cmp.Or(context.Cause(f.call.ctx), err)
				}
				behind, sent = true, sent+weight
			}
		}
	}
	return nil
}

// sendStored sends some events of a partition, and returns their weight.
func (f *follower) sendStored(at *stream.Position, until uint64) (weight int, err error) {
	waiting, stop := f.gateway.timed(f.call.ctx)
	defer stop()
	share, err := f.gateway.replays.reserve(waiting)
	if err != nil {
		return 0, err
	}
	defer share.shrink(0)
	events, reached, err := f.fetch(*at, until)
	if err != nil {
		return 0, err
	}
	for _, e := range events {
		weight += e.weight()
	}
	share.shrink(weight)

	defer f.gateway.replays.watch(f.output)()
	for i, e := range events {
		events[i] = nil // with what a filter decodes of it
		if err := cmp.Or(f.err, f.call.ctx.Err()); err != nil {
			return 0, err
		}
		f.deliver(e)
	}
	if err := f.call.ctx.Err(); err != nil {
		return 0, err
	}
	f.skipTo(at, reached)
	f.reportProgress()
	return weight, nil
}

// fetch reads some events of a partition, and says up to which offset there are
// no others. It is done with its turn before the client, which may be slow,
// gets any of them.
func (f *follower) fetch(from stream.Position, until uint64) (events []*event, reached uint64, err error) {
	ctx, done, err := f.takeTurn()
	if err != nil {
		return nil, 0, err
	}
	defer done()

	r := f.gateway.replays.unpark(f)
	if r == nil || r.partition != from.Partition {
		r.close()
		r = f.openReplay(from)
	}
	keep := context.AfterFunc(ctx, r.cancel)
	events, reached, err = r.read(until)
	if keep() && err == nil && reached < until {
		f.gateway.replays.park(f, r)
		return events, reached, nil
	}
	r.close()
	if err != nil {
		return nil, 0, cmp.Or(ctx.Err(), err)
	}
	return events, reached, nil
}

func (r *replay) read(until uint64) (events []*event, reached uint64, err error) {
	for room := fetchBytes; ; {
		stored, err, more := r.next()
		if !more {
			return events, until, nil
		}
		e, err := eventOf(stored, err)
		if err != nil {
			return nil, 0, err
		}
		if e.Offset >= until {
			return events, e.Offset, nil
		}
		events = append(events, e)
		if room -= e.weight(); room <= 0 || e.Offset+1 == until {
			return events, e.Offset + 1, nil
		}
	}
}
