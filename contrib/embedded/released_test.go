package embedded_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

func TestAReleasedMemberSharesAGroupWithACurrentOne(t *testing.T) {
	t.Parallel()
	program := buildReleasedMember(t)
	t.Run("through rebalances and dead letters", func(t *testing.T) {
		t.Parallel()
		rebalanceMixedGroup(t, program)
	})
	t.Run("until it is killed", func(t *testing.T) {
		t.Parallel()
		killReleasedMember(t, program)
	})
	t.Run("through repairs", func(t *testing.T) {
		t.Parallel()
		repairMixedGroup(t, program)
	})
}

func rebalanceMixedGroup(t *testing.T, program string) {
	g := newMixedGroup(t, program, stream.GroupConfig[step]{Attempts: 2, Backoff: time.Millisecond, SessionTimeout: patience})
	var good, bad []stream.Position
	for _, turn := range []struct {
		change  func()
		members int
	}{
		{g.released.join, 1},
		{g.current.join, 2},
		{g.released.leave, 1},
		{g.released.join, 2},
		{func() { g.current.leave() }, 1},
		{g.current.join, 2},
	} {
		// Partitions move while these are being retried.
		bad = append(bad, g.appendStep("refused")...)
		good = append(good, g.appendStep("")...)
		turn.change()
		g.awaitMembers(turn.members)
		bad = append(bad, g.appendStep("refused")...)
		good = append(good, g.appendStep("")...)
		g.awaitNoLag()
	}

	assert.Equal(t, g.stats().Members, g.released.stats().Members)
	assert.Equal(t, len(bad), g.released.stats().DeadLetters)
	for _, what := range []string{"handled", "failed"} {
		assert.NotEmpty(t, g.released.seen(what), "the released member %s none", what)
		assert.NotEmpty(t, g.current.seen(what), "the current member %s none", what)
	}
	g.audit()
	assert.ElementsMatch(t, good, positionsOf(g.seen("handled")), "a rebalance repeats nothing")

	var letters []stream.Position
	for letter, err := range g.DeadLetters(patient(t)) {
		require.NoError(t, err)
		assert.Equal(t, "refused", letter.Cause)
		letters = append(letters, letter.Position)
	}
	assert.ElementsMatch(t, bad, letters, "the current version lists the letters of both")
	g.released.do("redrive")
	assert.ElementsMatch(t, bad, positionsOf(g.released.seen("redriven")), "the released version redrives the letters of both")
	assert.Zero(t, g.stats().DeadLetters)
}

func killReleasedMember(t *testing.T, program string) {
	g := newMixedGroup(t, program, stream.GroupConfig[step]{SessionTimeout: 2 * time.Second})
	g.released.join()
	g.current.join()
	g.awaitMembers(2)
	g.appendStep("")
	g.released.Await("handled", 1)
	g.released.Kill()
	g.appendStep("")
	g.awaitMembers(1)
	g.awaitNoLag()
	g.audit()
}

func repairMixedGroup(t *testing.T, program string) {
	g := newMixedGroup(t, program, stream.GroupConfig[step]{Attempts: stream.Forever, Backoff: time.Hour, SessionTimeout: patience})
	handled := func() []stream.Position {
		g.awaitNoLag()
		g.released.do("open") // so that all that it has printed is read
		return positionsOf(g.seen("handled"))
	}
	g.released.join()
	g.awaitMembers(1)
	members := g.stats().Members
	want := g.appendStep("")
	require.ElementsMatch(t, want, handled())

	require.NoError(t, g.Pause(patient(t)))
	g.released.do("open")
	held := g.appendStep("")
	g.current.join()
	eventually(t, "the current member has joined", func() bool { return len(g.stats().Members) == 2 })
	g.current.leave()
	require.True(t, g.stats().Paused, "the released version keeps the pause when it rewrites the roster")
	require.EqualValues(t, len(held), g.released.stats().Lag)
	require.Len(t, g.seen("handled"), len(want))
	require.NoError(t, g.Resume(patient(t)))
	want = append(want, held...)
	require.ElementsMatch(t, want, handled(), "a pause repeats nothing")

	last := held[len(held)-1]
	require.NoError(t, g.Move(patient(t), last))
	want = append(want, last)
	require.ElementsMatch(t, want, handled(), "only the named partition is rewound")

	poisoned := g.appendStep("refused")
	g.released.Await("failed", workPartitions)
	for _, p := range poisoned {
		require.True(t, must(g.Skip(patient(t), p))(t))
	}
	require.Equal(t, len(poisoned), must(g.Requeue(patient(t), poisoned...))(t))
	want = append(want, g.appendStep("")...)
	require.ElementsMatch(t, want, handled(), "it passes over requeued letters, and carries on")
	require.Equal(t, members, g.stats().Members)

	g.current.join()
	g.awaitMembers(2)
	g.released.leave()
	eventually(t, "the current member has tried every requeued letter", func() bool { return len(g.current.seen("failed")) == len(poisoned) })
	g.current.leave()
	g.released.do("redrive")
	assert.ElementsMatch(t, poisoned, positionsOf(g.released.seen("redriven")), "the released version reads letters that were requeued")
	assert.Empty(t, g.released.Lines("error:"))
}

func positionsOf(seen []sighting) (positions []stream.Position) {
	for _, s := range seen {
		positions = append(positions, s.Position)
	}
	return positions
}
