package ring_test

import (
	"cmp"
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
			r        ring.Ring[int, int]
			ticket   ring.Ticket
			batch    ring.Batch[int, int]
			model    []int
			unsynced int
			pushed   int
		)
		limit := rapid.IntRange(1, 20).Draw(t, "limit")
		recall := func(t *rapid.T) {
			require.Equal(t, unsynced, r.Recall())
			claimed, _ := batch.Claim()
			require.Nil(t, claimed, "claimed from a recalled batch")
			unsynced = 0
		}
		// Every third element has itself for a note.
		expect := func(t *rapid.T, got, note int) {
			require.Equal(t, model[0], got)
			if model = model[1:]; got%3 != 0 {
				got = 0
			}
			require.Equal(t, got, note)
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
				if pushed++; pushed%3 == 0 {
					*r.NextNote() = pushed
				}
				*r.Push() = pushed
				model = append(model, pushed)
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				recall(t)
				var got, note int
				r.Pop(&got, &note)
				r.Rewind()
				expect(t, got, note)
			},
			"lend": func(t *rapid.T) {
				recall(t)
				batch = ring.Batch[int, int]{}
				r.Lend(&batch, &ticket, rapid.IntRange(0, limit).Draw(t, "most"))
			},
			"claim": func(t *rapid.T) {
				if got, note := batch.Claim(); got != nil {
					note = cmp.Or(note, new(int))
					expect(t, *got, *note)
					*note = 0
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
