package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/eventbus/eventbus/stream"
)

// A follower sends a stream to one client. Whether an event comes from the
// store or from the shared feed, its offset alone decides what is sent: nothing
// if the cursor has passed it, and a gap first if it is ahead of the cursor.
type follower struct {
	*eventWriter
	gateway *Gateway
	call    *call
	stream  *openStream
	filter  *filter
	cursor  cursor
	id      []byte // the cursor as it was last sent
	moved   bool   // the filter has moved the cursor since
	stopped bool   // the filter has abandoned an event, so the cursor must stay
}

func (g *Gateway) follow(c *call) error {
	f := &follower{gateway: g, call: c}
	live, err := strconv.ParseBool(cmp.Or(c.query.Get("follow"), "true"))
	if err != nil {
		return invalid.because("follow is %q, and must be true or false", c.query.Get("follow"))
	}
	if f.filter, err = g.compileFilter(c.ctx, streamScope, c.query.Get("filter")); err != nil {
		return err
	}
	from := "newest"
	if !live {
		from = "oldest"
	}
	// EventSource reconnects to the same URL, so the header must win.
	ends, stale, err := f.locate(cmp.Or(c.r.Header.Get("Last-Event-ID"), c.query.Get("from"), from))
	if err != nil {
		return err
	}

	f.eventWriter = c.openEvents(usualRetry)
	defer f.close()
	if stale {
		f.announce("reset")
	}
	f.announce("ready")
	if live {
		err = f.followLive(ends)
	} else {
		err = f.catchUp(func(p int) uint64 { return ends[p].Offset })
	}
	f.reportProgress()
	g.finish(f.eventWriter, err)
	return nil
}

// takeTurn waits until the follower may use the store. The turn is timed apart
// from the wait, or in a long queue each would begin just as its time ran out.
func (f *follower) takeTurn() (_ context.Context, done func(), err error) {
	turns := f.gateway.turns
	waiting, stop := f.gateway.timed(f.call.ctx)
	defer stop()
	if turns.Acquire(waiting, 1) != nil {
		return nil, nil, cmp.Or[error](context.Cause(f.call.ctx), overloaded.because("too many followers are waiting for the store"))
	}
	ctx, cancel := f.gateway.timed(f.call.ctx)
	return ctx, func() {
		turns.Release(1)
		cancel()
	}, nil
}

// locate opens the stream, sets the cursor, and returns where the partitions end.
func (f *follower) locate(from string) (ends []stream.Position, stale bool, err error) {
	c := f.call
	ctx, done, err := f.takeTurn()
	if err != nil {
		return nil, false, err
	}
	defer done()
	err = f.gateway.streams.use(ctx, c.Name, func(s *openStream) (err error) {
		f.stream = s
		ends, err = s.Positions(ctx, stream.Newest())
		return err
	})
	if err != nil {
		return nil, false, err
	}
	next := slices.Clone(ends)
	if c.query.Has("partitions") {
		if next, err = choosePartitions(next, c.query.Get("partitions")); err != nil {
			return nil, false, err
		}
	}
	next, stale, err = f.stream.locate(ctx, from, ends, next)
	f.cursor = cursor{f.stream.epoch, next}
	return ends, stale, err
}

func choosePartitions(all []stream.Position, list string) ([]stream.Position, error) {
	chosen := make([]bool, len(all))
	for item := range strings.SplitSeq(list, ",") {
		p, err := strconv.Atoi(strings.TrimSpace(item))
		if err != nil || p < 0 || p >= len(all) {
			return nil, invalid.because("partitions has %q, and must be numbers from 0 to %d with commas between", item, len(all)-1)
		}
		chosen[p] = true
	}
	return slices.DeleteFunc(all, func(p stream.Position) bool { return !chosen[p.Partition] }), nil
}

// followLive alternates between the store and the feed, which it leaves only
// if the client cannot keep up.
func (f *follower) followLive(ends []stream.Position) error {
	feed, err := f.gateway.hub.acquire(feedKey{f.call.Name, f.stream.epoch}, f.stream.source(ends))
	if err != nil {
		return err
	}
	defer feed.release()
	for {
		if err := f.join(feed); !errors.Is(err, errBehind) {
			return err
		}
	}
}

func (f *follower) join(feed *feed) error {
	head := func(p int) uint64 { return feed.heads[p].Load() }
	// Most of the way is made up first, or the queue would overflow meanwhile.
	if err := f.catchUp(head); err != nil {
		return err
	}
	l, err := feed.listen(f.call, f)
	if err != nil {
		return err
	}
	defer l.close()
	if err := f.catchUp(head); err != nil {
		return err
	}
	return l.relay()
}

// source feeds the events of a stream from the given positions on.
func (s *openStream) source(from []stream.Position) source {
	return func(f *feed) (func() error, error) {
		f.heads = make([]atomic.Uint64, len(from))
		for p := range from {
			f.heads[p].Store(from[p].Offset)
		}
		return func() error {
			for r, err := range s.Read(f.ctx, stream.From(from...)) {
				e, err := eventOf(r, err)
				if err != nil {
					return err
				}
				// The head moves first. A client that listens and then sees
				// the old head is therefore sure to get this event.
				f.heads[r.Partition].Store(r.Offset + 1)
				if err := f.publish(e); err != nil {
					return err
				}
			}
			return nil
		}, nil
	}
}

// eventOf takes what a read yields. An event that cannot be read, such as a Go
// value with no JSON form in the memory engine, comes without data.
func eventOf(r record, err error) (*event, error) {
	switch {
	case err == nil:
		return newStreamEvent(r), nil
	case errors.Is(err, stream.ErrInvalid) && !r.Time.IsZero(): // a failure of the read itself has no record
		return &event{record: r}, nil
	}
	return nil, err
}

func (f *follower) deliver(e *event) {
	i, followed := slices.BinarySearchFunc(f.cursor.next, e.Partition, func(at stream.Position, p int) int { return at.Partition - p })
	if !followed || e.Offset < f.cursor.next[i].Offset || f.err != nil {
		return
	}
	v := f.filter.judge(e)
	if f.stopped = v == abandoned; f.stopped {
		return
	}
	at := &f.cursor.next[i]
	f.skipTo(at, e.Offset)
	if e.data == nil {
		f.skipTo(at, e.Offset+1)
		return
	}
	at.Offset++
	f.moved = true
	if v != rejected {
		f.sendWithCursor("", e.dataWith(v))
	}
}

// skipTo tells the client of the events before an offset that it cannot have.
func (f *follower) skipTo(at *stream.Position, offset uint64) {
	if offset <= at.Offset || f.stopped {
		return
	}
	gap := struct {
		position
		Lost uint64 `json:"lost"`
	}{position(*at), offset - at.Offset}
	at.Offset = offset
	f.sendWithCursor("gap", encode(gap))
}

func (f *follower) sendWithCursor(name string, data []byte) {
	f.id, f.moved = f.cursor.appendTo(f.id[:0]), false
	f.send(name, f.id, data)
}

func (f *follower) announce(name string) {
	f.sendWithCursor(name, encode(map[string]string{"cursor": f.cursor.String()}))
}

// reportProgress moves the client past events that its filter rejected, or it
// would read them again on resuming, or be told that it had lost them.
func (f *follower) reportProgress() {
	if f.moved {
		f.announce("cursor")
	}
}

func (f *follower) ping() {
	f.reportProgress()
	f.eventWriter.ping()
}
