package linked_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/eventbus/eventbus/internal/linked"
)

// An element can be in two lists at once.
type element struct {
	number int
	links  [2]linked.Link[element]
}

func TestListsAgreeWithSlices(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			lists    [2]linked.List[element]
			models   [2][]*element
			elements [6]element
		)
		for i := range elements {
			elements[i].number = i
		}
		for range rapid.IntRange(0, 60).Draw(t, "steps") {
			which := rapid.IntRange(0, 1).Draw(t, "list")
			list, model := &lists[which], models[which]
			e := &elements[rapid.IntRange(0, len(elements)-1).Draw(t, "element")]
			link, was := &e.links[which], slices.Index(model, e)
			require.Equal(t, was >= 0, link.Listed())

			if was >= 0 {
				list.Remove(link)
				model = slices.Delete(model, was, was+1)
				require.True(t, link.Next() == nil && link.Prev() == nil, "a removed link still leads somewhere")
			} else {
				at := rapid.IntRange(0, len(model)).Draw(t, "place")
				switch at {
				case len(model):
					list.Push(e, link)
				case 0:
					list.InsertAfter(nil, e, link)
				default:
					list.InsertAfter(&model[at-1].links[which], e, link)
				}
				model = slices.Insert(model, at, e)
			}
			models[which] = model

			for i := range lists {
				requireOrder(t, &lists[i], i, models[i])
			}
		}
	})
}

func requireOrder(t *rapid.T, list *linked.List[element], which int, want []*element) {
	require.Equal(t, len(want), list.Len())
	require.True(t, slices.Equal(want, slices.Collect(list.All())), "All")
	forward, backward := list.First(), list.Last()
	for i := range want {
		require.Same(t, want[i], forward)
		require.Same(t, want[len(want)-1-i], backward)
		forward, backward = forward.links[which].Next(), backward.links[which].Prev()
	}
	require.True(t, forward == nil && backward == nil, "the list goes on")
}

func TestAllStopsWhenAsked(t *testing.T) {
	var list linked.List[element]
	var first, second element
	list.Push(&first, &first.links[0])
	list.Push(&second, &second.links[0])
	calls := 0
	list.All()(func(*element) bool {
		calls++
		return false
	})
	assert.Equal(t, 1, calls)
}

func TestAListAllocatesNothing(t *testing.T) {
	list, e := new(linked.List[element]), new(element)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		list.Push(e, &e.links[0])
		list.Remove(&e.links[0])
	}))
}
