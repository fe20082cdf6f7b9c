package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"
)

// These stand beside filterKey in a group's metadata.
const (
	// filterIDKey tells a filter from that of an earlier group of the same name.
	// One that lacks it keeps the meaning that it was stored with, in which integers divide without remainder.
	filterIDKey      = "gateway.filter.id"
	onFilterErrorKey = "gateway.filter.on_error"
)

// What becomes of an event on which a group's filter fails.
const (
	skipOnError       = "skip"
	deadLetterOnError = "dead-letter"
)

// A storedFilter is what a group's metadata says of its filter.
type storedFilter struct{ source, id, onError string }

func storedFilterOf(metadata map[string]string) storedFilter {
	if metadata[filterKey] == "" {
		return storedFilter{}
	}
	return storedFilter{metadata[filterKey], metadata[filterIDKey], cmp.Or(metadata[onFilterErrorKey], skipOnError)}
}

// filterMetadata checks a group's filter, and returns what to store of it.
func (g *Gateway) filterMetadata(ctx context.Context, s *groupSettings) (map[string]string, error) {
	onError := cmp.Or(s.OnFilterError, skipOnError)
	if onError != skipOnError && onError != deadLetterOnError {
		return nil, invalid.because("on_filter_error is %.40q, and must be %q or %q", onError, skipOnError, deadLetterOnError)
	}
	if _, err := g.compileFilter(ctx, streamScope, s.Filter); err != nil || s.Filter == "" {
		return nil, err
	}
	return map[string]string{filterKey: s.Filter, filterIDKey: rand.Text(), onFilterErrorKey: onError}, nil
}

const (
	filterLogInterval = time.Minute // for each group
	maxFilterCounts   = 10_000      // groups, beyond which the one that has been quiet longest is forgotten
)

// filterErrors tell how often a group's filter has failed on this gateway, and how it did last.
type filterErrors struct {
	Count uint64 `json:"count"`
	position
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
}

type filterErrorCounts struct {
	mu     sync.Mutex
	groups map[groupKey]*filterErrorCount
}

type filterErrorCount struct {
	filterErrors
	filter storedFilter
	next   map[int]uint64 // by partition, the offset after the furthest that is counted
	logged time.Time
}

// add counts an event once, however often it is read, and reports whether a line of the log is due.
func (c *filterErrorCounts) add(key groupKey, f storedFilter, r record, cause error) (count uint64, due bool) {
	now, text := time.Now(), cause.Error()
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.groups[key]
	if n == nil || n.filter != f {
		c.makeRoomLocked()
		n = &filterErrorCount{filter: f, next: map[int]uint64{}}
		c.groups[key] = n
	}
	if r.Offset < n.next[r.Partition] {
		return n.Count, false
	}
	n.next[r.Partition] = r.Offset + 1
	n.filterErrors = filterErrors{n.Count + 1, position(r.Position), now.UTC(), text}
	if due = now.Sub(n.logged) >= filterLogInterval; due {
		n.logged = now
	}
	return n.Count, due
}

func (c *filterErrorCounts) makeRoomLocked() {
	if c.groups == nil {
		c.groups = map[groupKey]*filterErrorCount{}
	}
	if len(c.groups) >= maxFilterCounts {
		delete(c.groups, slices.MinFunc(slices.Collect(maps.Keys(c.groups)), func(a, b groupKey) int {
			return c.groups[a].Time.Compare(c.groups[b].Time)
		}))
	}
}

// of returns nil if the filter has not failed.
func (c *filterErrorCounts) of(key groupKey, f storedFilter) *filterErrors {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.groups[key]; n != nil && n.filter == f {
		shown := n.filterErrors
		return &shown
	}
	return nil
}
