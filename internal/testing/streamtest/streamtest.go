// Package streamtest is the conformance suite that every stream engine passes.
//
// The suite runs on the real clock, as an engine on a network must. It waits
// for conditions rather than for time, and asserts only lower bounds on time.
package streamtest

import (
	"context"
	"crypto/rand"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

const (
	// patience is how long a test may take on a loaded machine.
	patience = 60 * time.Second
	// moment is how long a test watches to see that something does not happen.
	moment = 100 * time.Millisecond
	// session is short enough to wait out, and long enough for a busy cluster.
	session = 2 * time.Second
	// together is how many tests run at once. They mostly wait, so it does
	// not depend on the number of cores.
	together = 8
)

// Run checks the contract of package stream. Each test calls newEngine once and
// closes what it returns. The tests run concurrently, on streams of their own,
// so their engines may share a store.
func Run(t *testing.T, newEngine func(*testing.T) *stream.Engine) {
	runAll(t, func(t *testing.T) *env {
		e := &env{T: t, engine: newEngine(t), name: uniqueName()}
		t.Cleanup(func() { require.NoError(t, e.engine.Close()) })
		e.ctx = testContext(t)
		return e
	}, appendTests, readTests, groupTests, memberTests, failureTests, retryTests, flushTests, retentionTests, configTests, backupTests,
		pauseTests, moveTests, requeueTests, settingsTests)
}

// runAll runs each test as a subtest named after its function.
func runAll[E any](t *testing.T, setUp func(*testing.T) E, suites ...[]func(E)) {
	var wg sync.WaitGroup
	slots := make(chan struct{}, together)
	for _, tests := range suites {
		for _, test := range tests {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			slots <- struct{}{}
			wg.Go(func() {
				defer func() { <-slots }()
				t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) { test(setUp(t)) })
			})
		}
	}
	wg.Wait()
}

func uniqueName() string { return "test-" + rand.Text()[:10] }

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// An event is what most tests append. Its key is K.
type event struct {
	K string
	N int
}

type (
	config      = stream.Config[event]
	groupConfig = stream.GroupConfig[event]
	message     = stream.Message[event]
	record      = stream.Record[event]
	events      = stream.Stream[event]
	group       = stream.Group[event]
	member      = stream.Member[event]
)

// An env is one test's engine, with helpers that fail the test on any error.
type env struct {
	*testing.T
	ctx    context.Context
	engine *stream.Engine
	name   string // of the test's stream
}

func (e *env) open(c config) *events {
	e.Helper()
	c.Key = func(v event) string { return v.K }
	return openAs(e, c)
}

func openAs[T any](e *env, c stream.Config[T]) *stream.Stream[T] {
	e.Helper()
	s, err := stream.Open(e.ctx, e.engine, e.name, c)
	require.NoError(e, err)
	return s
}

func (e *env) group(s *events, name string, c groupConfig) *group {
	e.Helper()
	g, err := s.Group(e.ctx, name, c)
	require.NoError(e, err)
	return g
}

func (e *env) join(g *group, opts ...stream.MemberOption) *member {
	e.Helper()
	m, err := g.Join(e.ctx, opts...)
	require.NoError(e, err)
	return m
}

// append stores events with the given numbers in one partition.
func (e *env) append(s *events, partition int, numbers ...int) {
	e.Helper()
	ms := make([]message, len(numbers))
	for i, n := range numbers {
		ms[i].Value.N = n
	}
	_, err := s.WithRouter(func(string, int) int { return partition }).AppendMessages(e.ctx, ms...)
	require.NoError(e, err)
}

func readAll[T any](e *env, s *stream.Stream[T], from stream.Start, opts ...stream.ReadOption) (all []stream.Record[T]) {
	e.Helper()
	for r, err := range s.Read(e.ctx, from, append(opts, stream.UntilEnd())...) {
		require.NoError(e, err)
		all = append(all, r)
	}
	return all
}

// poll returns exactly n records.
func (e *env) poll(m *member, n int) (all []record) {
	e.Helper()
	for len(all) < n {
		records, err := m.Poll(e.ctx, n-len(all))
		require.NoError(e, err)
		require.NotEmpty(e, records)
		all = append(all, records...)
	}
	require.Len(e, all, n)
	return all
}

func (e *env) pollsNothing(m *member) {
	e.Helper()
	records, err := m.Poll(briefly(e.T), 1)
	require.Empty(e, records)
	require.ErrorIs(e, err, context.DeadlineExceeded)
}

// briefly returns a context that lasts for a moment.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), moment)
	t.Cleanup(cancel)
	return ctx
}

// consume starts a member. Stop ends it and checks that it returned nil.
func (e *env) consume(g *group, h eventbus.Handler[record], opts ...stream.MemberOption) (stop func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	done := background(func() error { return g.Consume(ctx, h, opts...) })
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(e, <-done)
	})
	e.Cleanup(stop)
	return stop
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// collector returns a handler that sends each record to the channel.
func collector() (eventbus.Handler[record], chan record) {
	c := make(chan record, 4096)
	return func(_ context.Context, r record) error {
		c <- r
		return nil
	}, c
}

func receive[T any](e *env, c <-chan T, n int) []T {
	e.Helper()
	all := make([]T, n)
	for i := range all {
		select {
		case all[i] = <-c:
		case <-e.ctx.Done():
			e.Fatalf("received %d of %d", i, n)
		}
	}
	return all
}

func (e *env) stats() stream.Stats {
	e.Helper()
	stats, err := e.engine.Stats(e.ctx, e.name)
	require.NoError(e, err)
	return stats
}

// await returns the first group's statistics once they meet the condition.
func (e *env) await(met func(stream.GroupStats) bool) stream.GroupStats {
	e.Helper()
	var g stream.GroupStats
	eventually(e.ctx, e.T, func() bool {
		g = e.stats().Groups[0]
		return met(g)
	})
	return g
}

func eventually(ctx context.Context, t *testing.T, met func() bool) {
	t.Helper()
	for pause := time.Millisecond; !met(); pause = min(2*pause, moment) {
		require.NoError(t, ctx.Err())
		time.Sleep(pause)
	}
}

// untimed returns p without the fields that hold times.
func untimed(p stream.GroupPosition) stream.GroupPosition {
	p.RetryAt, p.Oldest = time.Time{}, time.Time{}
	return p
}

func allUntimed(positions []stream.GroupPosition) (all []stream.GroupPosition) {
	for _, p := range positions {
		all = append(all, untimed(p))
	}
	return all
}

func caughtUp(g stream.GroupStats) bool { return g.Lag == 0 }

// balanced is the condition that n members hold even shares of every partition.
func balanced(n int) func(stream.GroupStats) bool {
	return func(g stream.GroupStats) bool {
		shares := map[string]int{}
		for _, p := range g.Positions {
			shares[p.Owner]++
		}
		for _, m := range g.Members {
			if least := len(g.Positions) / n; shares[m] < least || shares[m] > least+1 {
				return false
			}
		}
		return len(g.Members) == n && shares[""] == 0
	}
}

func deadLetters[T any](e *env, g *stream.Group[T]) (all []stream.DeadLetter[T]) {
	e.Helper()
	for d, err := range g.DeadLetters(e.ctx) {
		require.NoError(e, err)
		all = append(all, d)
	}
	return all
}

func numbers(records []record) []int {
	all := make([]int, len(records))
	for i, r := range records {
		all[i] = r.Value.N
	}
	return all
}

// span returns the numbers from first up to, but not including, end.
func span(first, end int) []int {
	all := make([]int, end-first)
	for i := range all {
		all[i] = first + i
	}
	return all
}

func at(partition int, offset uint64) stream.Position {
	return stream.Position{Partition: partition, Offset: offset}
}

// verbatim is a codec that stores a string's bytes.
type verbatim struct{}

func (verbatim) Marshal(s string) ([]byte, error)      { return []byte(s), nil }
func (verbatim) Unmarshal(data []byte) (string, error) { return string(data), nil }
