package gateway

import (
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/eventbus/eventbus/stream"
)

type groupView struct {
	Name string `json:"name"`
	groupSettings
	Paused      bool            `json:"paused"`
	Lag         uint64          `json:"lag"`
	LagReason   *lagReason      `json:"lag_reason,omitempty"`
	Lost        uint64          `json:"lost"`
	DeadLetters int             `json:"dead_letters"`
	Members     []string        `json:"members"`
	Positions   []groupPosition `json:"positions"`

	FilterErrors *filterErrors `json:"filter_errors,omitempty"`
}

type groupPosition struct {
	position
	Owner     string    `json:"owner,omitempty"`
	Lag       uint64    `json:"lag"`
	Lost      uint64    `json:"lost"`
	Failures  int       `json:"failures"`
	Blocked   bool      `json:"blocked"`
	Damaged   bool      `json:"damaged,omitempty"`
	LastError string    `json:"last_error,omitempty"`
	RetryAt   time.Time `json:"retry_at,omitzero"`
	Oldest    time.Time `json:"oldest,omitzero"`
}

func (g *Gateway) viewGroupStats(streamName string, s stream.GroupStats) groupView {
	f := storedFilterOf(s.Metadata)
	v := groupView{
		Name: s.Name, Paused: s.Paused, Lag: s.Lag, Lost: s.Lost, DeadLetters: s.DeadLetters, Members: append([]string{}, s.Members...),
		groupSettings: groupSettings{
			Filter: f.source, OnFilterError: f.onError,
			Attempts: s.Attempts, Backoff: duration(s.Backoff), MaxBackoff: duration(s.MaxBackoff),
			SessionTimeout: duration(s.SessionTimeout), MaxDeadLetters: s.MaxDeadLetters,
		},
		FilterErrors: g.filters.errors.of(groupKey{streamName, s.Name}, f),
	}
	for _, p := range s.Positions {
		v.Positions = append(v.Positions, groupPosition{
			position: position(p.Position), Owner: p.Owner, Lag: p.Lag, Lost: p.Lost, Failures: p.Failures, Blocked: p.Blocked,
			Damaged: p.Damaged, LastError: p.LastError, RetryAt: p.RetryAt.UTC(), Oldest: p.Oldest.UTC(),
		})
	}
	v.LagReason = v.explainLag("/v1/streams/" + url.PathEscape(streamName) + "/groups/" + url.PathEscape(s.Name))
	return v
}

// A lagReason says why a group is behind, and what to do about it.
type lagReason struct {
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

// explainLag gives the gravest reason, for the group at the given path, or nil if all is well.
func (v *groupView) explainLag(path string) *lagReason {
	because := func(code, format string, args ...any) *lagReason {
		return &lagReason{code, fmt.Sprintf(format, args...)}
	}
	first := func(is func(groupPosition) bool) *groupPosition {
		if i := slices.IndexFunc(v.Positions, is); i >= 0 {
			return &v.Positions[i]
		}
		return nil
	}
	damaged := first(func(p groupPosition) bool { return p.Damaged })
	blocked := first(func(p groupPosition) bool { return p.Blocked })
	failing := first(func(p groupPosition) bool { return p.Lag > 0 && (p.Failures > 0 || p.LastError != "") })
	unassigned := first(func(p groupPosition) bool { return p.Lag > 0 && p.Owner == "" })
	switch {
	case damaged != nil:
		return because("damaged", "the group's place in partition %d is missing from the store; POST %s/move sets it", damaged.Partition, path)
	case v.Paused:
		return because("paused", "the group is paused; POST %s/resume ends that", path)
	case v.Lag == 0:
		return nil
	case len(v.Members) == 0:
		return because("no-members", "the group has no members; start its workers, or remove it with DELETE %s", path)
	case blocked != nil:
		return because("blocked", "partition %d waits for room for a dead letter; POST %s/requeue, discard some, or raise max_dead_letters with PATCH %[2]s",
			blocked.Partition, path)
	case failing != nil:
		return because("retrying", "offset %d of partition %d failed with %q and is being retried; POST %s/skip makes it a dead letter",
			failing.Offset, failing.Partition, failing.LastError, path)
	case unassigned != nil:
		return because("unassigned", "no member holds partition %d; unless it is changing hands, start one that names it", unassigned.Partition)
	}
	return because("catching-up", "the members have yet to handle or commit the events, and none has failed")
}
