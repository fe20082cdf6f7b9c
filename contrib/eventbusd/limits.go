package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus/contrib/gateway"
)

// A limit is a field of [gateway.Limits], as -limit knows it.
type limit struct {
	name, meaning string
	set           func(value string) error
}

func limitsOf(l *gateway.Limits) []limit {
	return []limit{
		{"body", "size of a request's body", size(&l.Body)},
		{"batch", "events in a batch, a poll or a page", count(&l.Batch)},
		{"filter", "size of a filter", size(&l.Filter)},
		{"filter-cost", "CEL cost of a filter on one event", count(&l.FilterCost)},
		{"streams", "streams", count(&l.Streams)},
		{"partitions", "partitions of a stream", count(&l.Partitions)},
		{"groups", "groups of a stream", count(&l.Groups)},
		{"members", "members of groups", count(&l.Members)},
		{"assignments", "partitions of the groups that have members", count(&l.Assignments)},
		{"unsettled", "size of the events that members hold", size(&l.Unsettled)},
		{"connections", "event streams and long polls at once", count(&l.Connections)},
		{"requests", "other requests at once", count(&l.Requests)},
		{"transfers", "backups and restores at once", count(&l.Transfers)},
		{"bodies", "size of all bodies at once", size(&l.Bodies)},
		{"replays", "size of the stored events on their way to all followers", size(&l.Replays)},
		{"backlog", "size of the events that wait for one client", size(&l.Backlog)},
		{"backlogs", "size of the live events that wait for all followers, and for all slow subscribers", size(&l.Backlogs)},
		{"write-timeout", "time that a client may keep a write waiting", duration(&l.WriteTimeout)},
		{"request-timeout", "time for a request to arrive and be answered", duration(&l.RequestTimeout)},
	}
}

func limitUsage() string {
	var b strings.Builder
	b.WriteString("set a limit as `name=value`: streams=50, body=8MiB, write-timeout=5s; repeatable")
	for _, l := range limitsOf(new(gateway.Limits)) {
		fmt.Fprintf(&b, "\n  %-16s %s", l.name, l.meaning)
	}
	return b.String()
}

func setLimit(limits *gateway.Limits, setting string) error {
	name, value, _ := strings.Cut(setting, "=")
	var names []string
	for _, l := range limitsOf(limits) {
		if l.name == name {
			return l.set(value)
		}
		names = append(names, l.name)
	}
	return fmt.Errorf("want name=value, where the name is one of %s", strings.Join(names, ", "))
}

func count(field *int) func(string) error {
	return func(value string) error {
		return setMultiple(field, value, 1, "a whole number above 0 and below 2^31")
	}
}

func size(field *int) func(string) error {
	return func(value string) error {
		const want = "a size above 0 and below 2 GiB, such as 4096, 64KiB or 8MiB"
		for suffix, unit := range map[string]int{"KiB": 1 << 10, "MiB": 1 << 20} {
			if digits, ok := strings.CutSuffix(value, suffix); ok {
				return setMultiple(field, digits, unit, want)
			}
		}
		return setMultiple(field, value, 1, want)
	}
}

func setMultiple(field *int, digits string, unit int, want string) error {
	n, err := strconv.Atoi(digits)
	if err != nil || n < 1 || n > math.MaxInt32/unit {
		return errors.New("want " + want)
	}
	*field = n * unit
	return nil
}

func duration(field *time.Duration) func(string) error {
	return func(value string) (err error) {
		if *field, err = time.ParseDuration(value); err != nil || *field <= 0 {
			return errors.New("want a time above 0, such as 500ms or 10s")
		}
		return nil
	}
}
