package keyed_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/keyed"
)

// The key of an element is its tens.
type queue = keyed.Queue[int, int]

func keyOf(e int) keyed.Key { return &keyed.Box[int]{Key: e / 10} }

func push(q *queue, elements ...int) {
	for _, e := range elements {
		q.Push(keyOf(e), &e)
	}
}

// takeAll takes every element that is ready.
func takeAll(q *queue, withheld int) (taken []int, leases []keyed.Lease) {
	for q.Ready(withheld) {
		var e int
		leases = append(leases, q.Take(&e))
		taken = append(taken, e)
	}
	return taken, leases
}

func TestAReplacementKeepsThePlaceButNotTheAge(t *testing.T) {
	q := &queue{Coalesce: true}
	push(q, 11, 21, 12)
	require.True(t, q.Replaces(keyOf(13)))
	require.Equal(t, 12, *q.Peek(keyed.First))
	require.Equal(t, 21, *q.Peek(keyed.Stalest))
	taken, _ := takeAll(q, 0)
	require.Equal(t, []int{12, 21}, taken)
	require.False(t, q.Replaces(keyOf(13)))
}

func TestSeedsGoFirstAndTheWithheldStay(t *testing.T) {
	q, seed := &queue{Coalesce: true}, 11
	push(q, 12, 21)
	q.Seed(keyOf(seed), &seed)
	q.Open()
	taken, _ := takeAll(q, 1)
	require.Equal(t, []int{11, 12}, taken)
	require.Equal(t, 1, q.Len())
}

func TestAKeysTurnPassesOnWhenItIsReleasedOrRemoved(t *testing.T) {
	q := &queue{Exclusive: true}
	push(q, 11, 12, 13, 14, 21)
	taken, leases := takeAll(q, 0)
	require.Equal(t, []int{11, 21}, taken)

	var removed int
	q.Remove(keyed.First, &removed)
	require.False(t, q.Ready(0))
	leases[0].Release()
	q.Remove(keyed.First, &removed)
	require.Equal(t, 13, removed)
	taken, _ = takeAll(q, 0)
	require.Equal(t, []int{14}, taken)

	q.Close()
	leases[1].Release()
	require.False(t, q.Ready(0))
}

func TestTheZeroKeyIsNotTakenForOneThatHasJustBeenForgotten(t *testing.T) {
	q := &queue{Exclusive: true, Coalesce: true}
	push(q, 11, 12)
	_, leases := takeAll(q, 0)
	leases[0].Release()

	push(q, 1, 21, 2)
	taken, _ := takeAll(q, 0)
	require.Equal(t, []int{2, 21}, taken)
}
