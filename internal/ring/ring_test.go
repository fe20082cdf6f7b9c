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
			r        ring.Ring[int, int, int]
			ticket   ring.Ticket
			loan     ring.Loan[int, int, int]
			claimed  int
			model    []int
			unsynced int
			pushed   int
		)
		limit := rapid.IntRange(1, 20).Draw(t, "limit")
		recall := func(t *rapid.T) {
			require.Equal(t, unsynced, r.Recall())
			require.False(t, loan.Claim(claimed), "claimed from a recalled loan")
			unsynced = 0
		}
		// Every third element has itself for a value, and each has its negative for a stamp.
		expect := func(t *rapid.T, got, value, stamp int) {
			require.Equal(t, -got, stamp)
			require.Equal(t, model[0], got)
			if model = model[1:]; got%3 != 0 {
				got = 0
			}
			require.Equal(t, got, value)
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
					r.SetValue(pushed)
				}
				r.SetStamp(-pushed)
				*r.Push() = pushed
				model = append(model, pushed)
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				recall(t)
				var got, value, stamp int
				r.Pop(&got, &value, &stamp)
				if r.Len() == 0 {
					r.Rest()
				}
				expect(t, got, value, stamp)
			},
			"pop many": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				recall(t)
				var got ring.Columns[int, int, int]
				n := rapid.IntRange(1, len(model)).Draw(t, "n")
				r.PopMany(&got, n)
				require.Len(t, got.Elements, n)
				for i, e := range got.Elements {
					expect(t, e, take(got.Values, i), got.Stamps[i])
				}
			},
			"lend": func(t *rapid.T) {
				recall(t)
				loan, claimed = ring.Loan[int, int, int]{}, 0
				r.Lend(&loan, &ticket, rapid.IntRange(0, limit).Draw(t, "most"))
			},
			"claim": func(t *rapid.T) {
				if loan.Claim(claimed) {
					expect(t, loan.Elements[claimed], take(loan.Values, claimed), loan.Stamps[claimed])
					claimed++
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

// take clears a value, of a column that may be absent, and returns what it was.
func take(values []int, i int) (value int) {
	if i < len(values) {
		value, values[i] = values[i], 0
	}
	return value
}
