package streamtest

import (
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var settingsTests = []func(*env){
	setMetadataChangesOneEntry,
	concurrentChangesToAStreamAreAllKept,
	concurrentChangesToAGroupAreAllKept,
	runningMembersAdoptChangedSettings,
	sessionTimeoutWaitsForARejoin,
}

func setMetadataChangesOneEntry(e *env) {
	s := e.open(config{Metadata: map[string]string{"kept": "1", "gone": "2"}})
	want := awkwardMap()
	for key, value := range want {
		require.NoError(e, s.SetMetadata(e.ctx, key, value))
		if value == "" {
			delete(want, key)
		}
	}
	want["kept"] = "1"
	require.NoError(e, s.SetMetadata(e.ctx, "gone", ""))
	require.NoError(e, s.SetMetadata(e.ctx, "absent", ""))
	require.ErrorIs(e, s.SetMetadata(e.ctx, "kept", strings.Repeat("x", 64<<10)), stream.ErrTooLarge)
	require.Equal(e, want, e.stats().Metadata)
	require.Equal(e, want, e.open(config{MaxEvents: 5}).Settings().Metadata)

	require.NoError(e, e.engine.Delete(e.ctx, e.name))
	require.ErrorIs(e, s.SetMetadata(e.ctx, "kept", "2"), stream.ErrNotFound)
}

func (e *env) atOnce(calls ...func() error) {
	e.Helper()
	var results []<-chan error
	for _, call := range calls {
		results = append(results, background(call))
	}
	for _, result := range results {
		require.NoError(e, <-result)
	}
}

func concurrentChangesToAStreamAreAllKept(e *env) {
	s := e.open(config{MaxEvents: 2})
	want := s.Settings()
	want.MaxEvents, want.MaxAge, want.DedupeWindow, want.Metadata = 4, time.Hour, time.Minute, map[string]string{}
	var changes []func() error
	for i, c := range []config{{MaxEvents: 4}, {MaxAge: time.Hour}, {DedupeWindow: time.Minute}} {
		key := strconv.Itoa(i)
		c.MustExist, want.Metadata[key] = true, key
		changes = append(changes,
			func() error { return errOf(stream.Open(e.ctx, e.engine, e.name, c)) },
			func() error { return s.SetMetadata(e.ctx, key, key) })
	}
	e.atOnce(changes...)
	require.Equal(e, want, e.stats().Settings)
	e.append(s, 0, span(0, 4)...)
	require.ErrorIs(e, errOf(s.Append(e.ctx, event{})), stream.ErrFull)
}

func concurrentChangesToAGroupAreAllKept(e *env) {
	s := e.open(config{})
	want := e.group(s, "g", groupConfig{Metadata: awkwardMap()}).Settings()
	want.Attempts, want.Backoff, want.MaxDeadLetters = 9, time.Second, 7
	var changes []func() error
	for _, c := range []groupConfig{{Attempts: 9}, {Backoff: time.Second}, {MaxDeadLetters: 7}} {
		c.MustExist = true
		changes = append(changes, func() error { return errOf(s.Group(e.ctx, "g", c)) })
	}
	e.atOnce(changes...)
	require.Equal(e, want, e.stats().Groups[0].GroupSettings)
}

func runningMembersAdoptChangedSettings(e *env) {
	s := e.open(config{})
	e.append(s, 0, -1, -2, 2)
	e.bothWays(s, groupConfig{Attempts: stream.Forever, Backoff: time.Hour, MaxDeadLetters: 1}, func(g *group, run runner) {
		h, got := failing()
		run(g, h)
		e.awaitPosition(g, hasFailed)
		e.group(s, g.Name(), groupConfig{MaxBackoff: time.Millisecond})
		e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Failures > 2 })
		e.group(s, g.Name(), groupConfig{Attempts: 1, MaxBackoff: time.Hour})
		require.Equal(e, at(0, 1), e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Blocked }).Position)
		e.group(s, g.Name(), groupConfig{MaxDeadLetters: 2})
		require.Equal(e, []int{2}, numbers(receive(e, got, 1)))
	})
}

func sessionTimeoutWaitsForARejoin(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{SessionTimeout: 2 * patience})
	earlier := e.join(g)
	e.group(s, "g", groupConfig{SessionTimeout: session})
	e.join(g)
	require.Equal(e, []string{earlier.ID()}, e.await(func(g stream.GroupStats) bool { return len(g.Members) < 2 }).Members)
}
