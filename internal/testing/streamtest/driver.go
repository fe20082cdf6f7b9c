package streamtest

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/driver"
)

// RunDriver checks the parts of the driver contract that package stream relies
// on only in races and faults, where [Run] would seldom notice. It uses
// newDriver as Run uses newEngine.
func RunDriver(t *testing.T, newDriver func(*testing.T) driver.Driver) {
	runAll(t, func(t *testing.T) *driverEnv {
		e := &driverEnv{T: t, driver: newDriver(t), name: uniqueName()}
		t.Cleanup(func() { require.NoError(t, e.driver.Close()) })
		e.ctx = testContext(t)
		e.stream = e.create(4)
		return e
	}, []func(*driverEnv){
		racingCreatorsShareOneStream,
		fullLogStoresNothingAfterTheRefusal,
		readerSkipsWhatIsGoneAndOutlivesAContext,
		swapsCompareRevisions,
		oneOfRacingSwapsWins,
		waitEndsOnAChange,
		deletedStreamStaysDeleted,
	})
}

type driverEnv struct {
	*testing.T
	ctx    context.Context
	driver driver.Driver
	name   string
	stream driver.Stream
}

func (e *driverEnv) create(maxEvents int) driver.Stream {
	s, err := e.driver.Create(e.ctx, e.name, driver.Settings{
		Partitions: 1, MaxEvents: maxEvents, DedupeWindow: time.Minute, OnFull: driver.Reject, Created: time.Now(),
	})
	assert.NoError(e, err)
	return s
}

func (e *driverEnv) append(n int) {
	e.Helper()
	_, err := e.stream.Log(0).Append(e.ctx, make([]driver.Entry, n))
	require.NoError(e, err)
}

func (e *driverEnv) swap(key string, revision uint64) uint64 {
	e.Helper()
	revision, err := e.stream.Table().Swap(e.ctx, key, driver.Item{Revision: revision, Data: []byte("v")})
	require.NoError(e, err)
	return revision
}

func racingCreatorsShareOneStream(e *driverEnv) {
	e.name = uniqueName()
	var streams [4]driver.Stream
	var wg sync.WaitGroup
	for i := range streams {
		wg.Go(func() { streams[i] = e.create(10 + i) })
	}
	wg.Wait()
	limits := map[int]bool{}
	for i, s := range streams {
		settings, err := s.Settings(e.ctx)
		require.NoError(e, err)
		limits[settings.MaxEvents] = true
		entries := make([]driver.Entry, 1)
		_, err = s.Log(0).Append(e.ctx, entries)
		require.NoError(e, err)
		require.EqualValues(e, i, entries[0].Offset)
	}
	require.Len(e, limits, 1)
}

func fullLogStoresNothingAfterTheRefusal(e *driverEnv) {
	log := e.stream.Log(0)
	e.append(1)
	n, err := log.Append(e.ctx, make([]driver.Entry, 10))
	require.ErrorIs(e, err, driver.ErrFull)
	require.Equal(e, 3, n)
	for _, before := range []uint64{0, 2, 1} {
		require.NoError(e, log.Trim(e.ctx, before))
	}
	b, err := log.Bounds(e.ctx)
	require.NoError(e, err)
	require.Equal(e, driver.Bounds{First: 2, Next: 4}, b)

	require.NoError(e, log.Trim(e.ctx, 4))
	offset, err := log.OffsetAt(e.ctx, time.Unix(1, 0))
	require.NoError(e, err)
	require.EqualValues(e, 4, offset)
}

func readerSkipsWhatIsGoneAndOutlivesAContext(e *driverEnv) {
	log := e.stream.Log(0)
	e.append(3)
	require.NoError(e, log.Trim(e.ctx, 2))
	gone, following := log.Reader(0, 2), log.Reader(0, driver.NoEnd)
	defer gone.Close()
	defer following.Close()
	_, err := gone.Next(e.ctx)
	require.ErrorIs(e, err, io.EOF)

	for _, want := range []uint64{2, 3} {
		entries, err := following.Next(e.ctx)
		require.NoError(e, err)
		require.Len(e, entries, 1)
		require.Equal(e, want, entries[0].Offset)
		require.Empty(e, entries[0].ID)
		_, err = following.Next(briefly(e.T))
		require.ErrorIs(e, err, context.DeadlineExceeded)
		e.append(1)
	}
}

func swapsCompareRevisions(e *driverEnv) {
	table := e.stream.Table()
	conflicts := func(revision uint64) {
		e.Helper()
		_, err := table.Swap(e.ctx, "a.key", driver.Item{Revision: revision, Data: []byte("late")})
		require.ErrorIs(e, err, driver.ErrConflict)
	}
	first := e.swap("a.key", 0)
	e.swap("a.KEY", 0)
	e.swap("ab.key", 0)
	conflicts(0)
	second := e.swap("a.key", first)
	conflicts(first)
	require.ErrorIs(e, table.Delete(e.ctx, "a.key", first), driver.ErrConflict)
	keys, err := table.Keys(e.ctx, "a.")
	require.NoError(e, err)
	require.ElementsMatch(e, []string{"a.key", "a.KEY"}, keys)

	require.NoError(e, table.Delete(e.ctx, "a.key", second))
	item, err := table.Get(e.ctx, "a.key")
	require.NoError(e, err)
	require.Zero(e, item.Revision)
	conflicts(second)
	require.NotContains(e, []uint64{0, first, second}, e.swap("a.key", 0))
}

func oneOfRacingSwapsWins(e *driverEnv) {
	table := e.stream.Table()
	var revision uint64
	for range 10 {
		var wins, winner atomic.Uint64
		var wg sync.WaitGroup
		for i := range 4 {
			wg.Go(func() {
				if won, err := table.Swap(e.ctx, "key", driver.Item{Revision: revision, Data: []byte{byte(i)}}); err == nil {
					wins.Add(1)
					winner.Store(won)
				}
			})
		}
		wg.Wait()
		require.EqualValues(e, 1, wins.Load())
		item, err := table.Get(e.ctx, "key")
		require.NoError(e, err)
		require.Equal(e, winner.Load(), item.Revision)
		revision = item.Revision
	}
}

func waitEndsOnAChange(e *driverEnv) {
	table := e.stream.Table()
	var revision uint64
	for _, change := range []func() uint64{
		func() uint64 { return e.swap("key", 0) },
		func() uint64 { return e.swap("key", revision) },
		func() uint64 {
			require.NoError(e, table.Delete(e.ctx, "key", revision))
			return 0
		},
	} {
		ctx, returns := briefly(e.T), 0
		for ; table.Wait(ctx, "key", revision) == nil; returns++ {
			require.Less(e, returns, 10, "Wait spins")
		}
		old := revision
		ended := background(func() error { return table.Wait(e.ctx, "key", old) })
		revision = change()
		require.NoError(e, <-ended)
		require.NoError(e, table.Wait(e.ctx, "key", old), "it has already changed")
	}
}

func deletedStreamStaysDeleted(e *driverEnv) {
	log, table := e.stream.Log(0), e.stream.Table()
	revision := e.swap("key", 0)
	require.NoError(e, e.driver.Delete(e.ctx, e.name))
	item, err := e.create(4).Table().Get(e.ctx, "key")
	require.NoError(e, err)
	require.Zero(e, item.Revision)

	r := log.Reader(0, driver.NoEnd)
	defer r.Close()
	for _, err := range []error{
		errOf(e.stream.Settings(e.ctx)),
		errOf(log.Append(e.ctx, make([]driver.Entry, 1))),
		errOf(log.Bounds(e.ctx)),
		errOf(r.Next(e.ctx)),
		errOf(table.Get(e.ctx, "key")),
		errOf(table.Swap(e.ctx, "other", driver.Item{Data: []byte("v")})),
		table.Wait(e.ctx, "key", revision),
	} {
		require.ErrorIs(e, err, driver.ErrNotFound)
	}
}

func errOf[T any](_ T, err error) error { return err }
