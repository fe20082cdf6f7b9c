package threshold_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus/internal/threshold"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The set grows to three levels and shrinks to nothing, so every kind of node splits and merges.
func TestSearchesAgreeWithAScan(t *testing.T) {
	const size = 20_000
	random := rand.New(rand.NewPCG(1, 2))
	for name, bound := range map[string]func(id int) int{
		"random":     func(int) int { return random.IntN(size) },
		"few bounds": func(int) int { return random.IntN(3) * size / 3 },
		"rising":     func(id int) int { return id },
		"falling":    func(id int) int { return size - id },
	} {
		t.Run(name, func(t *testing.T) {
			var set threshold.Set[int, int]
			bounds := make([]int, 0, size)
			held := make([]bool, size)
			check := func(step int) {
				if step%1999 != 0 {
					return
				}
				v := bounds[random.IntN(len(bounds))]
				var upTo, from []int
				for id, b := range bounds {
					if held[id] && b <= v {
						upTo = append(upTo, id)
					}
					if held[id] && b >= v {
						from = append(from, id)
					}
				}
				require.Equal(t, upTo, slices.Sorted(slices.Values(set.AppendUpTo(nil, v))))
				require.Equal(t, from, slices.Sorted(slices.Values(set.AppendFrom(nil, v))))
			}
			for id := range size {
				bounds, held[id] = append(bounds, bound(id)), true
				set.Insert(bounds[id], uint64(id), id)
				check(id)
			}
			for step, id := range random.Perm(size) {
				require.False(t, set.Empty())
				set.Delete(bounds[id], uint64(id))
				held[id] = false
				check(step)
			}
			require.True(t, set.Empty())
		})
	}
}
