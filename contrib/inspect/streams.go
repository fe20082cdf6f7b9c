package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/eventbus/eventbus/stream"
)

const (
	maxPartitions = 64              // shown of a group
	engineTimeout = 5 * time.Second // for all that one survey asks
)

type streamsView struct {
	Time     int64            `json:"time"`
	Problem  label            `json:"problem,omitempty"` // why some streams are missing
	History  []lagPoint       `json:"history"`
	Troubled int              `json:"troubled"` // groups, whatever the search
	Groups   table[groupRow]  `json:"groups"`
	Streams  table[streamRow] `json:"streams"`
}

type lagPoint struct {
	Time int64  `json:"time"`
	Lag  uint64 `json:"lag"`
}

type streamRow struct {
	Name       label  `json:"name"`
	Partitions int    `json:"partitions"`
	Groups     int    `json:"groups"`
	Retained   uint64 `json:"retained"`
	Appended   uint64 `json:"appended"`
}

func longestFirst(a, b *streamRow) int { return cmp.Compare(b.Appended, a.Appended) }

type groupRow struct {
	Stream      label               `json:"stream"`
	Name        label               `json:"name"`
	Trouble     trouble             `json:"trouble"`
	Members     int                 `json:"members"`
	Lag         uint64              `json:"lag"`
	Lost        uint64              `json:"lost"`
	DeadLetters int                 `json:"deadLetters"`
	Partitions  table[partitionRow] `json:"partitions"`
}

func furthestBehindFirst(a, b *groupRow) int {
	return cmp.Or(cmp.Compare(b.Trouble, a.Trouble), magnitude(b.Lag)-magnitude(a.Lag), cmp.Compare(b.DeadLetters, a.DeadLetters))
}

type partitionRow struct {
	Partition int    `json:"partition"`
	Owner     label  `json:"owner"`
	Offset    uint64 `json:"offset"`
	Lag       uint64 `json:"lag"`
	Failures  int    `json:"failures,omitempty"`
	Blocked   bool   `json:"blocked,omitempty"`
}

// A streamSurveyor surveys an engine.
type streamSurveyor struct {
	engine *stream.Engine

	lag     history[lagPoint]
	sampled time.Time // when lag last got a point
	marks   map[groupKey]groupMark
}

type groupKey struct{ stream, group string }

// A groupMark is what one survey leaves for the next.
type groupMark struct {
	lost, deadLetters watch
	partitions        []probe
}

// diagnose is given how many events a partition can hold.
func (m *groupMark) diagnose(g stream.GroupStats, capacity int, now time.Time) trouble {
	baseline := len(m.partitions) == len(g.Positions)
	if !baseline {
		m.partitions = make([]probe, len(g.Positions))
	}
	worst := healthy
	note := func(t trouble, found bool) {
		if found {
			worst = max(worst, t)
		}
	}
	note(dropping, m.lost.see(g.Lost, now, baseline))
	note(failing, m.deadLetters.see(uint64(g.DeadLetters), now, baseline))
	for i, p := range g.Positions {
		note(blocked, p.Blocked)
		note(backedUp, nearlyFull(p.Lag, capacity))
		note(failing, p.Failures > 0)
		note(unattended, p.Lag > 0 && p.Owner == "")
		note(lagging, m.partitions[i].see(p.Offset, p.Lag, now))
	}
	return worst
}

func (s *streamSurveyor) survey(ctx context.Context, searches []string) []any {
	now := time.Now()
	all, err := s.read(ctx)
	view := streamsView{Time: now.UnixMilli()}
	streams, groups := newTables(searches, longestFirst), newTables(searches, furthestBehindFirst)
	marks := make(map[groupKey]groupMark, len(s.marks))
	var lag uint64
	for _, stats := range all {
		streams.add(describeStream(stats), stats.Name)
		for _, g := range stats.Groups {
			key := groupKey{stats.Name, g.Name}
			m, row := s.marks[key], describeGroup(stats.Name, g)
			row.Trouble = m.diagnose(g, stats.MaxEvents, now)
			marks[key] = m
			if row.Trouble != healthy {
				view.Troubled++
			}
			lag += g.Lag
			groups.add(row, append([]string{stats.Name, g.Name}, g.Members...)...)
		}
	}
	s.marks = marks
	if err != nil {
		view.Problem = label(err.Error())
	} else if now.Sub(s.sampled) >= freshFor {
		s.lag.add(lagPoint{view.Time, lag})
		s.sampled = now
	}
	view.History = s.lag.snapshot()

	views := make([]any, len(searches))
	for i := range views {
		view.Groups, view.Streams = groups.result(i), streams.result(i)
		views[i] = view
	}
	return views
}

// read returns the stats of as many streams as it can, and the first reason that one is missing.
func (s *streamSurveyor) read(ctx context.Context) (all []stream.Stats, problem error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	names, problem := s.engine.Streams(ctx)
	for _, name := range names {
		switch stats, err := s.engine.Stats(ctx, name); {
		case err == nil:
			all = append(all, stats)
		case ctx.Err() != nil:
			return all, cmp.Or(problem, err)
		case !errors.Is(err, stream.ErrNotFound): // which only means that it was deleted meanwhile
			problem = cmp.Or(problem, err)
		}
	}
	return all, problem
}

func describeStream(stats stream.Stats) *streamRow {
	row := &streamRow{Name: label(stats.Name), Partitions: len(stats.Bounds), Groups: len(stats.Groups)}
	for _, b := range stats.Bounds {
		row.Retained += b.Next - b.First
		row.Appended += b.Next
	}
	return row
}

func describeGroup(streamName string, g stream.GroupStats) *groupRow {
	row := &groupRow{
		Stream: label(streamName), Name: label(g.Name), Members: len(g.Members),
		Lag: g.Lag, Lost: g.Lost, DeadLetters: g.DeadLetters,
	}
	partitions := make([]partitionRow, len(g.Positions))
	for i, p := range g.Positions {
		partitions[i] = partitionRow{p.Partition, label(p.Owner), p.Offset, p.Lag, p.Failures, p.Blocked}
	}
	if len(partitions) > maxPartitions {
		slices.SortStableFunc(partitions, func(a, b partitionRow) int { return cmp.Compare(b.Lag, a.Lag) })
		partitions = partitions[:maxPartitions]
		slices.SortFunc(partitions, func(a, b partitionRow) int { return a.Partition - b.Partition })
	}
	row.Partitions = table[partitionRow]{Total: len(g.Positions), Rows: partitions}
	return row
}
