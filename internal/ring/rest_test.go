package ring_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/eventbus/eventbus/internal/ring"
)

func TestNothingOfOneBurstShowsInTheNext(t *testing.T) {
	const limit = 100
	type element [32]int // so that a ring soon outgrows its small slots
	rapid.Check(t, func(t *rapid.T) {
		var r ring.Ring[element, int, int]
		next := 1
		for _, size := range rapid.SliceOf(rapid.IntRange(1, limit)).Draw(t, "bursts") {
			valuedFrom := next + rapid.IntRange(0, size).Draw(t, "first with a value")
			for n := next; n < next+size; n++ {
				if r.Cramped() {
					r.Grow(limit)
				}
				if n >= valuedFrom {
					r.SetValue(n)
				}
				r.SetStamp(-n)
				*r.Push() = element{n}
			}
			for ; r.Len() > 0; next++ {
				var e element
				var value, stamp int
				r.Pop(&e, &value, &stamp)
				want := [3]int{next, next, -next}
				if next < valuedFrom {
					want[1] = 0
				}
				require.Equal(t, want, [3]int{e[0], value, stamp})
			}
			r.Rest()
		}
	})
}
