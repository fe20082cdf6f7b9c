package inspect

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/eventbus/eventbus/stream"
)

const engineTimeout = 5 * time.Second // for all that one survey asks

type streamsView struct {
	Time    int64          `json:"time"`
	Gateway bool           `json:"gateway"`
	Problem label          `json:"problem,omitempty"` // why some streams are stale or missing
	History []streamsPoint `json:"history"`
	// Whatever the search:
	Troubled        int `json:"troubled"` // groups
	TroubledStreams int `json:"troubledStreams"`

	Groups  table[groupRow]  `json:"groups"`
	Streams table[streamRow] `json:"streams"`
}

// A streamsPoint is the totals of an engine at one moment.
type streamsPoint struct {
	Time        int64  `json:"time"`
	Appended    uint64 `json:"appended"`
	Lag         uint64 `json:"lag"`
	DeadLetters int    `json:"deadLetters"`
	Lost        uint64 `json:"lost"`
}

type streamRow struct {
	Name       label   `json:"name"`
	Trouble    trouble `json:"trouble"`
	StaleSince int64   `json:"staleSince,omitempty"` // when it was read, if not by this survey
	Partitions int     `json:"partitions"`
	Groups     int     `json:"groups"`
	Retained   uint64  `json:"retained"`
	Appended   uint64  `json:"appended"`
	MaxEvents  int     `json:"maxEvents"`
	Blocks     bool    `json:"blocks,omitempty"` // an append waits for room, and is not refused
	Full       int     `json:"full,omitempty"`   // partitions
	HeldBy     label   `json:"heldBy,omitempty"` // a group that keeps one of them full
}

func fullestFirst(a, b *streamRow) int {
	return cmp.Or(cmp.Compare(b.Trouble, a.Trouble), cmp.Compare(b.Appended, a.Appended))
}

func describeStream(stats *stream.Stats) streamRow {
	row := streamRow{
		Name: label(stats.Name), Partitions: len(stats.Bounds), Groups: len(stats.Groups),
		MaxEvents: stats.MaxEvents, Blocks: stats.OnFull == stream.Block,
	}
	for p, b := range stats.Bounds {
		row.Retained += b.Next - b.First
		row.Appended += b.Next
		if stats.OnFull == stream.DropOldest || b.Next-b.First < uint64(stats.MaxEvents) {
			continue
		}
		// The oldest event makes room for a new one only if there are groups, and all have handled it.
		slowest := slices.IndexFunc(stats.Groups, func(g stream.GroupStats) bool { return g.Positions[p].Offset <= b.First })
		if slowest >= 0 {
			row.HeldBy = label(stats.Groups[slowest].Name)
		}
		if slowest >= 0 || len(stats.Groups) == 0 {
			row.Trouble = full
			row.Full++
		}
	}
	return row
}

// A streamSurveyor surveys an engine. It keeps the last reading of each stream, to show while the engine fails.
type streamSurveyor struct {
	engine  *stream.Engine
	gateway Gateway // or nil

	readings map[string]reading // by stream
	totals   history[streamsPoint]
	sampled  time.Time // when totals last got a point
}

// A reading is a stream and its groups at one moment.
type reading struct {
	time   time.Time // of the survey; zero if the stream has only been listed
	stream streamRow
	groups []groupRow
	marks  map[string]groupMark // by group
}

func (s *streamSurveyor) survey(ctx context.Context, searches []string) []any {
	now := time.Now()
	err := s.read(ctx, now)
	view := streamsView{Time: now.UnixMilli(), Gateway: s.gateway != nil}
	streams, groups := newTables(searches, fullestFirst), newTables(searches, furthestBehindFirst)
	total := streamsPoint{Time: view.Time}
	for _, name := range slices.Sorted(maps.Keys(s.readings)) {
		r := s.readings[name]
		if r.time.IsZero() {
			continue
		}
		if r.time.Before(now) {
			r.stream.StaleSince = r.time.UnixMilli()
		}
		streams.add(&r.stream, name)
		total.Appended += r.stream.Appended
		if r.stream.Trouble != healthy {
			view.TroubledStreams++
		}
		for _, g := range r.groups {
			g.StaleSince = r.stream.StaleSince
			groups.add(&g, g.names...)
			total.Lag += g.Lag
			total.DeadLetters += g.DeadLetters
			total.Lost += g.Lost
			if g.Trouble != healthy {
				view.Troubled++
			}
		}
	}
	if err != nil {
		view.Problem = label(err.Error())
	} else if now.Sub(s.sampled) >= freshFor {
		s.totals.add(total)
		s.sampled = now
	}
	view.History = s.totals.snapshot()

	views := make([]any, len(searches))
	for i := range views {
		view.Groups, view.Streams = groups.result(i), streams.result(i)
		views[i] = view
	}
	return views
}

// read renews as many readings as it can, and returns the first reason that one is not renewed.
func (s *streamSurveyor) read(ctx context.Context, now time.Time) (problem error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	names, err := s.engine.Streams(ctx)
	if err != nil {
		return err
	}
	listed := make(map[string]reading, len(names))
	for _, name := range names {
		listed[name] = s.readings[name]
	}
	s.readings = listed

	// The order is random so that every stream has its turn, if there is not time for all or one hangs.
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for _, name := range names {
		switch stats, err := s.engine.Stats(ctx, name); {
		case err == nil:
			listed[name] = s.newReading(&stats, listed[name].marks, now)
		case ctx.Err() != nil:
			return cmp.Or(problem, err)
		case errors.Is(err, stream.ErrNotFound): // it was deleted meanwhile
			delete(listed, name)
		default:
			problem = cmp.Or(problem, err)
		}
	}
	return problem
}

func (s *streamSurveyor) newReading(stats *stream.Stats, earlier map[string]groupMark, now time.Time) reading {
	r := reading{time: now, stream: describeStream(stats), marks: make(map[string]groupMark, len(stats.Groups))}
	for i := range stats.Groups {
		g := &stats.Groups[i]
		mark := earlier[g.Name]
		r.groups = append(r.groups, describeGroup(stats, g, &mark, s.gateway, now))
		r.marks[g.Name] = mark
	}
	return r
}
