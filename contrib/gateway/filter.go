package gateway

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/eventbus/eventbus/contrib/gateway/internal/celfilter"
)

var topicScope, streamScope = celfilter.Topic, celfilter.Stream

// maxFilterBytes bounds the memory of the compiled filters that are in use.
const maxFilterBytes = 64 << 20

// filterResources are what a gateway's filters share.
type filterResources struct {
	pool    *celfilter.Pool
	memory  *semaphore.Weighted
	errors  filterErrorCounts
	changes atomic.Uint64 // counts those that this gateway has made to the filters of groups
}

func newFilterResources() *filterResources {
	return &filterResources{pool: celfilter.NewPool(), memory: semaphore.NewWeighted(maxFilterBytes)}
}

// A filter selects events for one request or one member. The nil filter takes them all.
type filter struct {
	compiled *celfilter.Filter
	life     context.Context // of the request or the member
}

// compileFilter compiles a client's filter, which works and holds memory until life ends.
func (g *Gateway) compileFilter(life context.Context, s celfilter.Scope, source string) (*filter, error) {
	if len(source) > g.limits.Filter && strings.TrimSpace(source) != "" {
		return nil, invalidFilter.because("the filter takes %d bytes, and the limit is %d", len(source), g.limits.Filter)
	}
	f, err := g.loadFilter(life, life, source, celfilter.Options{Scope: s})
	if err == nil && f.judge(&event{}) == undecided {
		return nil, invalidFilter.because("the filter costs more than the limit of %d, even for an empty event", g.limits.FilterCost)
	}
	return f, err
}

// loadFilter is compileFilter without the checks that a stored filter has passed already.
func (g *Gateway) loadFilter(ctx, life context.Context, source string, o celfilter.Options) (*filter, error) {
	if strings.TrimSpace(source) == "" {
		return nil, nil
	}
	o.Cost = g.limits.FilterCost
	compiled, err := g.filters.pool.Compile(ctx, source, o)
	if err != nil {
		return nil, explainMistake(err)
	}
	if !g.filters.memory.TryAcquire(compiled.Bytes()) {
		return nil, overloaded.because("the gateway is at its limit of %d bytes for the filters in use", maxFilterBytes)
	}
	context.AfterFunc(life, func() { g.filters.memory.Release(compiled.Bytes()) })
	return &filter{compiled, life}, nil
}

func explainMistake(err error) error {
	var m *celfilter.Mistake
	switch {
	case !errors.As(err, &m):
		return err
	case m.Line == 0:
		return invalidFilter.because("the filter is wrong: %s", m.Message)
	}
	p := invalidFilter.because("the filter is wrong at line %d, column %d: %s%s", m.Line, m.Column, m.Message, filterHint(m.Message))
	p.Line, p.Column = m.Line, m.Column
	return p
}

// filterHint helps those who write a filter as they would in SQL or jq.
func filterHint(fault string) string {
	switch {
	case strings.HasPrefix(fault, "undeclared reference"):
		return "; a field of the payload is written value.name, and text goes in quotes"
	case strings.HasPrefix(fault, "Syntax error"):
		return `; a filter is CEL, such as value.total > 100 && headers.country == "US"`
	}
	return ""
}

type verdict uint8

const (
	accepted verdict = iota
	rejected
	// undecided means that the filter ran into its cost limit. The event may be
	// wanted, so it is delivered, with a mark.
	undecided
	// abandoned means that the request or the member ended first. The event is
	// neither sent nor passed over.
	abandoned
)

// judge rejects an event for which the filter fails, as it does on a missing field.
func (f *filter) judge(e *event) verdict {
	v, _ := f.judgeWithCause(e)
	return v
}

// judgeWithCause also returns the failure, if that is why the event is rejected.
func (f *filter) judgeWithCause(e *event) (_ verdict, failure error) {
	if f == nil {
		return accepted, nil
	}
	matched, err := f.compiled.Match(f.life, celfilter.Event{
		Value: e.Value, Payload: &e.payload, Headers: e.Headers,
		Key: e.Key, ID: e.ID, Time: e.Time, Partition: e.Partition, Offset: e.Offset,
	})
	switch {
	case matched:
		return accepted, nil
	case errors.Is(err, celfilter.ErrCost):
		return undecided, nil
	case err != nil && f.life.Err() != nil:
		return abandoned, nil
	}
	return rejected, err
}
