package table_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/table"
)

type entry = table.Entry[int, int]

// A meddler is a lock that lets somebody else go first each time that it is taken.
type meddler func()

func (m meddler) Lock() { m() }
func (meddler) Unlock() {}

func TestASnapshotIsOneMomentHoweverTheTableChangesWhileItIsRead(t *testing.T) {
	var (
		x        table.Table[int, int]
		want     []entry
		sequence uint64
	)
	random := rand.New(rand.NewPCG(1, 1))
	change := func() {
		for range random.IntN(200) {
			sequence++
			e := entry{Sequence: sequence, Key: random.IntN(600), Value: random.Int()}
			want = slices.DeleteFunc(want, func(old entry) bool { return old.Key == e.Key })
			if random.IntN(5) == 0 {
				x.Delete(e.Key)
			} else {
				x.Put(e)
				want = append(want, e)
			}
		}
	}
	for range 15 {
		first, wantFirst := x.Snapshot(), slices.Clone(want)
		change()
		second, wantSecond := x.Snapshot(), slices.Clone(want)
		require.True(t, slices.Equal(wantSecond, second.Read(meddler(change))))
		require.True(t, slices.Equal(wantFirst, first.Read(meddler(change))))
	}
	require.Equal(t, len(want), x.Len())
	for _, e := range want {
		got, _ := x.Get(e.Key)
		require.Equal(t, e, got)
	}
}

func TestReadHoldsTheLockForFewEntriesAtATime(t *testing.T) {
	const keys = 10_000
	var x table.Table[int, int]
	for k := range keys {
		x.Put(entry{Sequence: uint64(k + 1), Key: k})
	}
	holds := 0
	require.Len(t, x.Snapshot().Read(meddler(func() { holds++ })), keys)
	require.Greater(t, holds, keys/256)
}
