package roster_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/eventbus/eventbus/internal/roster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type member struct{ gone bool }

func (m *member) Gone() bool { return m.gone }

func TestAListKeepsOrderSparesSnapshotsAndStaysHalfAlive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var list roster.List[*member]
		var alive []*member
		for range rapid.IntRange(0, 200).Draw(t, "members") {
			m := new(member)
			list.Add(m)
			alive = append(alive, m)
		}
		snapshot, first := list.Snapshot(), slices.Clone(alive)
		for len(alive) > 0 {
			i := rapid.IntRange(0, len(alive)-1).Draw(t, "leaver")
			alive[i].gone = true
			alive = slices.Delete(alive, i, i+1)
			list.Left()

			require.Equal(t, len(alive), list.Len())
			require.LessOrEqual(t, len(list.Snapshot()), 2*len(alive))
			require.True(t, slices.Equal(alive, slices.DeleteFunc(slices.Clone(list.Snapshot()), (*member).Gone)))
		}
		require.True(t, slices.Equal(first, snapshot))
	})
}
