package gateway

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus/stream"
)

var errStaleCursor = conflict.because("the cursor belongs to another stream, to an earlier one of this name, or to events that the store has lost")

// locate returns where a client's start lies in each of the chosen partitions.
// Ends are where all the partitions end, and chosen are some of those.
func (s *openStream) locate(ctx context.Context, from string, ends, chosen []stream.Position) (_ []stream.Position, stale bool, err error) {
	if from == "newest" {
		return chosen, false, nil
	}
	start, stale, err := s.parseStart(ctx, from, ends, chosen)
	if err != nil {
		return nil, false, err
	}
	all, err := s.Positions(ctx, start)
	if err != nil {
		return nil, false, err
	}
	located := make([]stream.Position, len(chosen))
	for i, p := range chosen {
		located[i] = all[p.Partition]
	}
	return located, stale, nil
}

// parseStart reads where a client wants to begin, given the ends as for locate.
// A cursor that is stale stands for the stream's beginning.
func (s *openStream) parseStart(ctx context.Context, from string, ends, chosen []stream.Position) (_ stream.Start, stale bool, err error) {
	switch from {
	case "oldest":
		return stream.Oldest(), false, nil
	case "newest":
		return stream.Newest(), false, nil
	}
	if t, ok := parseTime(from); ok {
		return stream.Since(t), false, nil
	}
	if ago, err := time.ParseDuration(from); err == nil && strings.HasPrefix(from, "-") {
		return stream.Since(time.Now().Add(ago)), false, nil
	}
	if count, found := strings.CutPrefix(from, "last:"); found {
		if n, err := strconv.ParseUint(count, 10, 64); err == nil {
			positions, err := s.lastEvents(ctx, n, chosen)
			return stream.From(positions...), false, err
		}
	}
	c, ok := parseCursor(from)
	if !ok {
		return stream.Start{}, false, invalid.because("cannot start from %.100q: use oldest, newest, a time such as %s, "+
			"a time before now such as -90s or -48h, the last events such as last:100, or a cursor such as 0:17,1:4", from, exampleTime)
	}
	if stale = c.staleIn(s.epoch, ends); stale {
		c.next = make([]stream.Position, len(ends))
		for p := range c.next {
			c.next[p].Partition = p
		}
	}
	if at, beyond := c.beyond(ends); beyond {
		return stream.Start{}, false, invalid.because(
			"cannot start from offset %d of partition %d, whose next offset is %d", at.Offset, at.Partition, ends[at.Partition].Offset)
	}
	return stream.From(c.next...), stale, nil
}

// lastEvents returns the positions that leave n events before the given ends,
// or all that are held. Their times decide between partitions.
//
// It goes back in strides of at most n divided by the number of partitions. The
// partition whose next stride begins latest has all of that stride among the last
// n. So the number of reads grows with the logarithm of n.
func (s *openStream) lastEvents(ctx context.Context, n uint64, ends []stream.Position) ([]stream.Position, error) {
	firsts, err := s.Positions(ctx, stream.Oldest())
	if err != nil {
		return nil, err
	}
	starts := slices.Clone(ends)
	times := map[stream.Position]time.Time{}
	for stride := n; n > 0; {
		var open []*stream.Position
		for i, p := range starts {
			if p.Offset > firsts[p.Partition].Offset {
				open = append(open, &starts[i])
			}
		}
		if len(open) == 0 {
			break
		}
		for stride > max(n/uint64(len(open)), 1) {
			stride /= 2
		}
		back := func(p stream.Position) stream.Position {
			p.Offset -= min(stride, p.Offset-firsts[p.Partition].Offset)
			return p
		}
		for _, p := range open {
			if _, known := times[back(*p)]; !known && len(open) > 1 {
				if err := s.noteTimes(ctx, times, back(*p), p.Offset); err != nil {
					return nil, err
				}
			}
		}
		latest := slices.MaxFunc(open, func(a, b *stream.Position) int { return times[back(*a)].Compare(times[back(*b)]) })
		n -= latest.Offset - back(*latest).Offset
		*latest = back(*latest)
	}
	return starts, nil
}

// maxScan is the most events whose times are noted in one read. The store sends
// them in batches anyway, and that spares the reads of the shorter strides.
const maxScan = 256

// noteTimes notes the time of the event at a position, or of the next that is
// held, and if it is cheap those of the others before an offset.
func (s *openStream) noteTimes(ctx context.Context, times map[stream.Position]time.Time, at stream.Position, end uint64) error {
	times[at] = time.Time{}
	var read int64
	for r, err := range s.Read(ctx, stream.From(at), stream.Only(at.Partition), stream.UntilEnd()) {
		if err != nil && r.Time.IsZero() { // a payload that has no encoding still has its time
			return err
		}
		if times[r.Position] = r.Time; read == 0 {
			times[at] = r.Time
		}
		if read += recordBytes(r); end-at.Offset > maxScan || r.Offset+1 >= end || read >= maxScan<<10 {
			break
		}
	}
	return nil
}
