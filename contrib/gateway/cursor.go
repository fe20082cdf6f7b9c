package gateway

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus/stream"
)

// A cursor is the next offset to read in each of some partitions. As text it is
// "epoch@0:17,1:4"; one that a person writes may leave out the epoch.
type cursor struct {
	epoch string            // tells the stream from others that have had its name
	next  []stream.Position // in order of partition
}

func epochOf(s stream.Settings) string { return strconv.FormatUint(uint64(s.Created.UnixMicro()), 36) }

func (c cursor) appendTo(b []byte) []byte {
	if c.epoch != "" {
		b = append(append(b, c.epoch...), '@')
	}
	for i, p := range c.next {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(strconv.AppendInt(b, int64(p.Partition), 10), ':')
		b = strconv.AppendUint(b, p.Offset, 10)
	}
	return b
}

func (c cursor) String() string { return string(c.appendTo(nil)) }

func parseCursor(s string) (c cursor, ok bool) {
	if epoch, rest, found := strings.Cut(s, "@"); found {
		if epoch == "" || strings.Trim(epoch, "0123456789abcdefghijklmnopqrstuvwxyz") != "" {
			return cursor{}, false
		}
		c.epoch, s = epoch, rest
	}
	for pair := range strings.SplitSeq(s, ",") {
		partition, offset, _ := strings.Cut(pair, ":")
		p, ok := parsePosition(partition, offset)
		if !ok {
			return cursor{}, false
		}
		c.next = append(c.next, p)
	}
	slices.SortFunc(c.next, func(a, b stream.Position) int { return a.Partition - b.Partition })
	for i := 1; i < len(c.next); i++ {
		if c.next[i].Partition == c.next[i-1].Partition {
			return cursor{}, false
		}
	}
	return c, true
}

func parsePosition(partition, offset string) (stream.Position, bool) {
	p, errP := strconv.ParseUint(partition, 10, 16)
	o, errO := strconv.ParseUint(offset, 10, 64)
	return stream.Position{Partition: int(p), Offset: o}, errP == nil && errO == nil && o < math.MaxUint64
}

// staleIn reports whether a gateway gave out the cursor for other events than
// the stream holds: those of an earlier stream of its name, or those that a
// restore or a power cut took, whose offsets will be given out again. The ends
// can be trusted: a cluster gives them only from a leader that has a quorum.
func (c cursor) staleIn(epoch string, ends []stream.Position) bool {
	_, beyond := c.beyond(ends)
	return c.epoch != "" && (c.epoch != epoch || beyond)
}

// beyond finds a position of the cursor that its partition has not reached.
func (c cursor) beyond(ends []stream.Position) (_ stream.Position, found bool) {
	for _, at := range c.next {
		if at.Partition < len(ends) && at.Offset > ends[at.Partition].Offset {
			return at, true
		}
	}
	return stream.Position{}, false
}

const exampleTime = "2026-01-02T15:04:05Z"

// parseTime reads RFC 3339, and what Python and SQL make of it: a space for the
// T, or a shorter zone. An unescaped query turns the zone's plus into a space.
func parseTime(s string) (time.Time, bool) {
	const date = len(time.DateOnly)
	if len(s) <= date {
		return time.Time{}, false
	}
	s = s[:date] + strings.Replace(s[date:date+1], " ", "T", 1) + strings.Replace(s[date+1:], " ", "+", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"} {
		if t, err := time.Parse(layout, strings.ToUpper(s)); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
