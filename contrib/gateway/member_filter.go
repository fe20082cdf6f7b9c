package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/contrib/gateway/internal/celfilter"
	"github.com/eventbus/eventbus/stream"
)

// filterFailed begins the cause of a dead letter that a filter has made.
const filterFailed = "the filter failed: "

var errFilterUnusable = errors.New("the member was dismissed, as its group's filter cannot be used")

// A memberFilter applies a group's filter to what is read for one member. It
// looks for a change only when there is an event to judge, so it costs an idle
// member nothing.
type memberFilter struct {
	gateway *Gateway
	stream  *openStream
	member  *member
	current atomic.Pointer[filterVersion]

	mu      sync.Mutex // held while the store is asked
	checked time.Time
	changes uint64 // the gateway's count at that time
}

// A filterVersion is a stored filter, compiled.
type filterVersion struct {
	*filter
	stored  storedFilter
	release context.CancelFunc // gives back its memory, and abandons its work
}

// openFiltered opens a group for a member, with the filter that is stored with it.
func (g *Gateway) openFiltered(c *call, s *openStream, m *member) (*group, error) {
	f := &memberFilter{gateway: g, stream: s, member: m, checked: time.Now(), changes: g.filters.changes.Load()}
	f.current.Store(&filterVersion{release: func() {}})
	m.filter = f
	group, err := g.openGroup(c, groupConfig{Filter: f.admit})
	if err != nil {
		return nil, err
	}
	return group, f.adopt(c.ctx, group)
}

// adopt compiles the filter that a group was opened with, unless it is the current one.
func (f *memberFilter) adopt(ctx context.Context, opened *group) error {
	stored, old := storedFilterOf(opened.Settings().Metadata), f.current.Load()
	if stored == old.stored {
		return nil
	}
	life, release := context.WithCancel(f.member.life)
	compiled, err := f.gateway.loadFilter(ctx, life, stored.source, celfilter.Options{Scope: streamScope, Legacy: stored.id == ""})
	if err != nil {
		release()
		return err
	}
	f.current.Store(&filterVersion{compiled, stored, release})
	old.release()
	return nil
}

// refresh adopts a change that this gateway has made, or that another made over trustTime ago.
func (f *memberFilter) refresh() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, changes := time.Now(), f.gateway.filters.changes.Load()
	if now.Sub(f.checked) < trustTime && changes == f.changes {
		return nil
	}
	ctx, cancel := f.gateway.timed(f.member.life)
	defer cancel()
	opened, err := f.stream.Group(ctx, f.member.key.group, groupConfig{MustExist: true})
	if err == nil {
		err = f.adopt(ctx, opened)
	}
	if err == nil {
		f.checked, f.changes = time.Now(), changes
	}
	return err
}

// present returns the filter, or nil once the member has ended. It waits out a
// fault, since an old filter might pass over an event that the new one wants.
func (f *memberFilter) present() *filterVersion {
	for m := f.member; m.life.Err() == nil; {
		err := f.refresh()
		if err == nil {
			return f.current.Load()
		}
		if invalidFilter.is(err) || errors.Is(err, stream.ErrNotFound) || errors.Is(err, stream.ErrClosed) {
			m.end(errFilterUnusable)
		}
		select {
		case <-m.life.Done():
		case <-time.After(trustTime):
		}
	}
	return nil
}

// admit sees each record that is read for the member.
func (f *memberFilter) admit(r record) bool {
	v := f.judge(r)
	if v == rejected {
		return false
	}
	if !f.member.held.add(r, v) {
		f.member.end(errCrowdedOut)
	}
	return true
}

func (f *memberFilter) judge(r record) verdict {
	for version := f.present(); version != nil; version = f.present() {
		v, failure := version.judgeWithCause(&event{record: r})
		if failure != nil {
			f.report(version.stored, r, failure)
		}
		if v != abandoned { // as it is when the filter is replaced meanwhile
			return v
		}
	}
	return abandoned
}

// report counts a filter's failure, and does not return if that is to make a dead letter.
func (f *memberFilter) report(stored storedFilter, r record, failure error) {
	g, key := f.gateway, f.member.key.groupKey
	if count, due := g.filters.errors.add(key, stored, r, failure); due {
		g.log().Warn("a group's filter failed on an event", "stream", key.stream, "group", key.group,
			"partition", r.Partition, "offset", r.Offset, "error", failure.Error(), "count", count, "on_filter_error", stored.onError)
	}
	if stored.onError == deadLetterOnError {
		panic(fmt.Errorf("%s%w", filterFailed, failure)) // how a group's Filter makes a dead letter
	}
}
