package stream_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// A tappedStore is the memory driver with a say in each append and each write to a table.
type tappedStore struct {
	memory.Driver
	onWrite  func(key string, data []byte)
	onAppend func(driver.Log) error
	repeats  func(key string) bool // the write is sent twice, and only the second is answered
}

func (d *tappedStore) Create(ctx context.Context, name string, settings driver.Settings) (driver.Stream, error) {
	s, err := d.Driver.Create(ctx, name, settings)
	return tappedStream{s, d}, err
}

type tappedStream struct {
	driver.Stream
	store *tappedStore
}

func (s tappedStream) Table() driver.Table  { return tappedTable{s.Stream.Table(), s.store} }
func (s tappedStream) Log(p int) driver.Log { return tappedLog{s.Stream.Log(p), s.store} }

type tappedTable struct {
	driver.Table
	store *tappedStore
}

func (t tappedTable) Swap(ctx context.Context, key string, item driver.Item) (uint64, error) {
	if t.store.onWrite != nil {
		t.store.onWrite(key, item.Data)
	}
	if t.store.repeats != nil && t.store.repeats(key) {
		_, _ = t.Table.Swap(ctx, key, item)
	}
	return t.Table.Swap(ctx, key, item)
}

func (t tappedTable) Delete(ctx context.Context, key string, revision uint64) error {
	if t.store.onWrite != nil {
		t.store.onWrite(key, nil)
	}
	return t.Table.Delete(ctx, key, revision)
}

type tappedLog struct {
	driver.Log
	store *tappedStore
}

func (l tappedLog) Append(ctx context.Context, entries []driver.Entry) (int, error) {
	if l.store.onAppend != nil {
		if err := l.store.onAppend(l.Log); err != nil {
			return 0, err
		}
	}
	return l.Log.Append(ctx, entries)
}

func logInto(b *bytes.Buffer) stream.Option {
	return stream.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

func TestLoweringMaxEventsTakesNothingThatIsAppendedAfterTheCheck(t *testing.T) {
	store := new(memory.Driver)
	writer, admin := newProcess(t, store, 1, config{MaxEvents: 100}, groupConfig{}), newProcess(t, store, 2, config{}, groupConfig{})
	appendTo(t, writer.stream, 0, make([]int, 5)...)
	admin.link.Set(faulty.Faults{Before: func(method, _ string) error {
		if method == "Configure" {
			appendTo(t, writer.stream, 0, make([]int, 10)...)
		}
		return nil
	}})
	_, err := stream.Open(t.Context(), admin.engine, "s", config{MaxEvents: 10})
	require.ErrorIs(t, err, stream.ErrFull)
	require.ErrorContains(t, err, `group "g"`)
	require.EqualValues(t, 15, groupStats(t, writer.stream).Lag)
}

func TestPartitionAtTheStoresOwnLimitIsTrimmedOrRefusesLikeAFullOne(t *testing.T) {
	store := &tappedStore{onAppend: func(l driver.Log) error {
		if b, _ := l.Bounds(t.Context()); b.Next-b.First >= 3 {
			return driver.ErrFull
		}
		return nil
	}}
	s := open(t, closeLater(t, stream.NewEngine(store, quiet)), config{MaxEvents: 100})
	m := join(t, group(t, s, groupConfig{}))
	appendTo(t, s, 0, 0, 1, 2)
	_, err := s.Append(t.Context(), 3)
	require.ErrorIs(t, err, stream.ErrFull)
	require.NoError(t, m.Commit(t.Context(), poll(t, m).Position))
	appendTo(t, s, 0, 3)
	require.Zero(t, groupStats(t, s).Lost)
}

func TestHookThatPanicsIsLoggedAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		e := stream.Memory(logInto(&logged), stream.WithHooks(stream.Hooks{
			Handle: func(ctx context.Context, _ stream.Delivery) (context.Context, func(error)) {
				return ctx, func(error) { panic("boom") }
			},
			Append: func(context.Context, stream.Envelope) func(stream.Receipt, error) {
				return func(stream.Receipt, error) { panic("boom") }
			},
			Start: func(*stream.Engine) func() { return func() { panic("boom") } },
		}), stream.WithHooks(stream.Hooks{
			Handle: func(context.Context, stream.Delivery) (context.Context, func(error)) { panic("boom") },
			Append: func(context.Context, stream.Envelope) func(stream.Receipt, error) { panic("boom") },
			Start:  func(*stream.Engine) func() { panic("boom") },
		}))
		s := open(t, e, config{})
		calls := 0
		stop := consume(t, group(t, s, groupConfig{}), func(context.Context, record) error { calls++; return nil })
		appendTo(t, s, 0, 1)
		synctest.Wait()
		stop()
		stats := groupStats(t, s)
		require.NoError(t, e.Close())
		require.Equal(t, 1, calls)
		require.Zero(t, stats.Lag)
		require.Zero(t, stats.DeadLetters)
		require.Equal(t, 6, strings.Count(logged.String(), `msg="a hook panicked"`))
	})
}

func TestLostNeverFalls(t *testing.T) {
	store := new(memory.Driver)
	worker := newProcess(t, store, 1, config{MaxEvents: 2, OnFull: stream.DropOldest}, groupConfig{})
	watcher := newProcess(t, store, 2, config{}, groupConfig{})
	highest := map[*process]uint64{}
	look := func() {
		t.Helper()
		for _, p := range []*process{worker, watcher} {
			lost := groupStats(t, p.stream).Lost
			require.GreaterOrEqual(t, lost, highest[p])
			highest[p] = lost
		}
	}
	appendTo(t, worker.stream, 0, 0, 1)
	m := join(t, worker.group)
	poll(t, m)
	second := poll(t, m)
	appendTo(t, worker.stream, 0, 2, 3)
	look()
	require.Zero(t, highest[worker], "its own member has read them")
	require.NoError(t, m.Commit(t.Context(), second.Position))
	poll(t, m)
	require.NoError(t, m.Commit(t.Context(), poll(t, m).Position))
	look()

	require.NoError(t, m.Leave(t.Context()))
	appendTo(t, worker.stream, 0, 4, 5, 6, 7, 8)
	look()
	require.EqualValues(t, 3, highest[worker])
	require.NoError(t, worker.group.Seek(t.Context(), stream.Newest()))
	look()
}

func TestUnkeyedAppendsAreSpreadWhenEachHasItsOwnHandle(t *testing.T) {
	store := new(memory.Driver)
	used := map[int]bool{}
	for range 100 {
		e := stream.NewEngine(faulty.NewLink(store, 0), quiet)
		r, err := open(t, e, config{Partitions: 4}).Append(t.Context(), 1)
		require.NoError(t, err)
		require.NoError(t, e.Close())
		used[r.Partition] = true
	}
	require.Len(t, used, 4)
}

func TestUnkeyedAppendsAreSpreadWhenEveryHandleWasOpenedOnTheEmptyStream(t *testing.T) {
	store, shared := new(memory.Driver), newMemory(t)
	for name, engine := range map[string]func() *stream.Engine{
		"one engine":     func() *stream.Engine { return shared },
		"an engine each": func() *stream.Engine { return closeLater(t, stream.NewEngine(faulty.NewLink(store, 0), quiet)) },
	} {
		handles := make([]*stream.Stream[int], 100)
		for i := range handles {
			handles[i] = open(t, engine(), config{Partitions: 4})
		}
		used := map[int]bool{}
		for _, s := range handles {
			r, err := s.Append(t.Context(), 1)
			require.NoError(t, err)
			used[r.Partition] = true
		}
		require.Len(t, used, 4, name)
	}
}

func TestClosingAMemoryEngineWarnsOfUnhandledEvents(t *testing.T) {
	var logged bytes.Buffer
	e := stream.Memory(logInto(&logged))
	s := open(t, e, config{Partitions: 2})
	group(t, s, groupConfig{})
	appendTo(t, s, 0, 1, 2)
	appendTo(t, s, 1, 3)
	_, err := s.Group(t.Context(), "caught up", groupConfig{Start: stream.Newest()})
	require.NoError(t, err)
	require.NoError(t, e.Close())
	require.NoError(t, e.Close())
	require.Regexp(t, `^\S+ level=WARN .* stream=s group=g lag=3 dead_letters=0\n$`, logged.String())
}
