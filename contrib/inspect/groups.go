package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/eventbus/eventbus/stream"
)

const (
	maxPartitions = 64 // shown of a group
	// How long a filter's error counts as trouble. The event that it skipped leaves no other trace.
	filterErrorsFor = time.Hour
)

type groupRow struct {
	Stream       label   `json:"stream"`
	Name         label   `json:"name"`
	Trouble      trouble `json:"trouble"`
	StaleSince   int64   `json:"staleSince,omitempty"`
	Paused       bool    `json:"paused,omitempty"`
	Members      int     `json:"members"`
	Lag          uint64  `json:"lag"`
	Lost         uint64  `json:"lost"`
	DeadLetters  int     `json:"deadLetters"`
	FilterErrors uint64  `json:"filterErrors,omitempty"` // 0 unless the last is recent
	// Worst is the partition that best explains the group's lag.
	Worst      partitionRow        `json:"worst"`
	Partitions table[partitionRow] `json:"partitions"`

	names []string // that a search looks in
}

func furthestBehindFirst(a, b *groupRow) int {
	return cmp.Or(cmp.Compare(b.Trouble, a.Trouble), magnitude(b.Lag)-magnitude(a.Lag), cmp.Compare(b.DeadLetters, a.DeadLetters))
}

type partitionRow struct {
	Partition int     `json:"partition"`
	Trouble   trouble `json:"trouble,omitempty"`
	Owner     label   `json:"owner"`
	Offset    uint64  `json:"offset"`
	Lag       uint64  `json:"lag"`
	Waited    int64   `json:"waited,omitempty"` // by the first unhandled event, in milliseconds
	Failures  int     `json:"failures,omitempty"`
	Error     label   `json:"error,omitempty"`
	RetryIn   int64   `json:"retryIn,omitempty"` // milliseconds
}

func worstPartitionFirst(a, b partitionRow) int {
	return cmp.Or(cmp.Compare(b.Trouble, a.Trouble), cmp.Compare(b.Waited, a.Waited), cmp.Compare(b.Lag, a.Lag))
}

func describePartition(p *stream.GroupPosition, now time.Time) partitionRow {
	row := partitionRow{
		Partition: p.Partition, Owner: label(p.Owner), Offset: p.Offset, Lag: p.Lag,
		Failures: p.Failures, Error: label(p.LastError), RetryIn: max(p.RetryAt.Sub(now), 0).Milliseconds(),
	}
	if !p.Oldest.IsZero() {
		row.Waited = max(now.Sub(p.Oldest), 0).Milliseconds()
	}
	switch {
	case p.Damaged:
		row.Trouble = damaged
	case p.Blocked:
		row.Trouble = blocked
	case p.Failures > 0 || p.LastError != "":
		row.Trouble = failing
	case p.Lag > 0 && p.Owner == "":
		row.Trouble = unattended
	case row.Waited >= longWait.Milliseconds():
		row.Trouble = lagging
	}
	return row
}

// A groupMark is what one survey leaves for the next.
type groupMark struct {
	lost, deadLetters watch
	seen              bool
}

// describeGroup diagnoses a group of a stream, and brings its mark up to date.
func describeGroup(s *stream.Stats, g *stream.GroupStats, m *groupMark, gateway Gateway, now time.Time) groupRow {
	row := groupRow{
		Stream: label(s.Name), Name: label(g.Name), Paused: g.Paused, Members: len(g.Members),
		Lag: g.Lag, Lost: g.Lost, DeadLetters: g.DeadLetters,
		names: append([]string{s.Name, g.Name}, g.Members...),
	}
	note := func(t trouble, found bool) {
		if found {
			row.Trouble = max(row.Trouble, t)
		}
	}
	partitions := make([]partitionRow, len(g.Positions))
	for i := range g.Positions {
		partitions[i] = describePartition(&g.Positions[i], now)
		note(partitions[i].Trouble, true)
		note(backedUp, nearlyFull(partitions[i].Lag, s.MaxEvents))
	}
	if gateway != nil {
		if count, last := gateway.FilterErrors(s.Name, *g); now.Sub(last) < filterErrorsFor {
			row.FilterErrors = count
		}
	}
	note(dropping, m.lost.see(g.Lost, now, m.seen))
	note(failing, m.deadLetters.see(uint64(g.DeadLetters), now, m.seen))
	note(paused, g.Paused)
	note(filterErrors, row.FilterErrors > 0)
	note(deadLetters, g.DeadLetters > 0)
	m.seen = true

	slices.SortStableFunc(partitions, worstPartitionFirst)
	row.Worst = partitions[0]
	partitions = slices.Clone(partitions[:min(len(partitions), maxPartitions)])
	slices.SortFunc(partitions, func(a, b partitionRow) int { return a.Partition - b.Partition })
	row.Partitions = table[partitionRow]{Total: len(g.Positions), Rows: partitions}
	return row
}
