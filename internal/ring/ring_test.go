package ring_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/eventbus/eventbus/internal/ring"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestElementsLeaveInOrderWhetherPoppedOrClaimed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			r        ring.Ring[int]
			ticket   ring.Ticket
			batch    ring.Batch[int]
			model    []int
			unsynced int
			pushed   int
		)
		limit := rapid.IntRange(1, 20).Draw(t, "limit")
		recall := func(t *rapid.T) {
			require.Equal(t, unsynced, r.Recall())
			require.False(t, batch.Claim(new(int)), "claimed from a recalled batch")
			unsynced = 0
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				if r.Len() == limit {
					t.Skip()
				}
				if r.Cramped() {
					recall(t)
					r.Grow(limit)
				}
				pushed++
				*r.Push() = pushed
				model = append(model, pushed)
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				recall(t)
				require.Equal(t, model[0], r.Pop())
				model = model[1:]
			},
			"lend": func(t *rapid.T) {
				recall(t)
				batch = r.Lend(&ticket, rapid.IntRange(0, limit).Draw(t, "most"))
			},
			"claim": func(t *rapid.T) {
				if got := 0; batch.Claim(&got) {
					require.Equal(t, model[0], got)
					model = model[1:]
					unsynced++
				}
			},
			"sync": func(t *rapid.T) {
				require.Equal(t, unsynced, r.Sync())
				unsynced = 0
			},
			"": func(t *rapid.T) { require.Equal(t, len(model)+unsynced, r.Len()) },
		})
	})
}
