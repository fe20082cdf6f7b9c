package streamtest

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var configTests = []func(*env){
	zeroConfigAdoptsWhatIsStored,
	newLimitsApplyToEveryHandle,
	loweringMaxEventsUnderAppendsTakesNothingUnread,
	groupSettingsAreStored,
	namesAreAnyText,
	anotherTypeReadsThroughJSON,
	typeThatJSONWouldLoseIsRefusedOrKept,
	fieldThatJSONWouldLoseIsRefusedOrKept,
}

func awkwardMap() map[string]string {
	m := map[string]string{}
	for _, text := range awkward {
		m[text] = text
	}
	return m
}

func zeroConfigAdoptsWhatIsStored(e *env) {
	_, err := stream.Open(e.ctx, e.engine, e.name, config{MustExist: true})
	require.ErrorIs(e, err, stream.ErrNotFound)
	_, err = e.engine.Stats(e.ctx, e.name)
	require.ErrorIs(e, err, stream.ErrNotFound)

	first := e.open(config{
		Partitions: 2, MaxEvents: 7, MaxAge: time.Hour, DedupeWindow: 2 * time.Hour, OnFull: stream.Block, Metadata: awkwardMap(),
	})
	second := e.open(config{MustExist: true, Metadata: map[string]string{"too": "late"}})
	for _, got := range []stream.Settings{first.Settings(), second.Settings(), e.stats().Settings} {
		require.True(e, got.Created.Equal(first.Settings().Created))
		require.WithinDuration(e, time.Now(), got.Created, patience)
		require.Equal(e, stream.Settings{
			Partitions: 2, MaxEvents: 7, MaxAge: time.Hour, DedupeWindow: 2 * time.Hour, OnFull: stream.Block,
			Metadata: awkwardMap(), Created: got.Created,
		}, got)
	}
	_, err = stream.Open(e.ctx, e.engine, e.name, config{Partitions: 3})
	require.ErrorIs(e, err, stream.ErrConfigMismatch)
}

func newLimitsApplyToEveryHandle(e *env) {
	s := e.open(config{MaxEvents: 2})
	g := e.group(s, "g", groupConfig{})
	e.open(config{MaxEvents: 4})
	e.append(s, 0, span(0, 4)...)

	_, err := stream.Open(e.ctx, e.engine, e.name, config{MaxEvents: 3})
	require.ErrorIs(e, err, stream.ErrFull, "that would drop an unread event")
	e.handle(g, 1)
	e.open(config{MaxEvents: 3})
	e.refused(s, `"g"`)

	e.open(config{OnFull: stream.DropOldest})
	e.append(s, 0, 4)
	e.open(config{OnFull: stream.Reject})
	e.refused(s, `"g"`)
	require.Equal(e, span(2, 5), numbers(readAll(e, s, stream.Oldest())))
}

func loweringMaxEventsUnderAppendsTakesNothingUnread(e *env) {
	for round := range 5 {
		e.name = uniqueName()
		s := e.open(config{Partitions: 2, MaxEvents: 100})
		e.group(s, "g", groupConfig{})
		e.append(s, 0, span(0, 9-2*round)...)
		appended := background(func() (err error) {
			for n := 0; n < 20 && err == nil; n++ {
				_, err = s.WithRouter(func(string, int) int { return 0 }).Append(e.ctx, event{})
			}
			return err
		})
		_, err := stream.Open(e.ctx, e.engine, e.name, config{MaxEvents: 10})
		if refused := <-appended; err == nil {
			require.ErrorIs(e, refused, stream.ErrFull)
		} else {
			require.ErrorIs(e, err, stream.ErrFull)
			e.append(s, 1, span(0, 11)...) // the old limit stands
		}
		require.Zero(e, e.stats().Bounds[0].First)
	}
}

func groupSettingsAreStored(e *env) {
	s := e.open(config{})
	want := stream.GroupSettings{
		Attempts: 2, Backoff: time.Minute, MaxBackoff: time.Minute, SessionTimeout: 15 * time.Second,
		MaxDeadLetters: 10_000, Metadata: awkwardMap(),
	}
	require.Equal(e, want, e.group(s, "g", groupConfig{Attempts: 2, Backoff: time.Minute, Metadata: awkwardMap()}).Settings())
	require.Equal(e, want, e.group(s, "g", groupConfig{MustExist: true}).Settings())
	want.Attempts = 9
	e.group(s, "g", groupConfig{Attempts: 9, Metadata: map[string]string{"too": "late"}})
	require.Equal(e, want, e.stats().Groups[0].GroupSettings)
}

func namesAreAnyText(e *env) {
	prefix := e.name
	names := []string{prefix + "a", prefix + "A", prefix + strings.Join(awkward, ""), prefix + strings.Repeat("\xff", 255-len(prefix))}
	var s *events
	for n, name := range names {
		e.name = name
		s = e.open(config{})
		e.append(s, 0, n)
		require.Equal(e, []int{n}, numbers(readAll(e, s, stream.Oldest())))
	}
	listed, err := e.engine.Streams(e.ctx)
	require.NoError(e, err)
	require.Subset(e, listed, names)
	require.IsIncreasing(e, listed)

	var groups []string
	for _, name := range names {
		e.group(s, name, groupConfig{})
	}
	for _, g := range e.stats().Groups {
		groups = append(groups, g.Name)
	}
	require.ElementsMatch(e, names, groups)

	for _, name := range []string{"", " \t", strings.Repeat("n", 256)} {
		_, err := stream.Open(e.ctx, e.engine, name, config{})
		require.ErrorIs(e, err, stream.ErrInvalid)
		_, err = s.Group(e.ctx, name, groupConfig{})
		require.ErrorIs(e, err, stream.ErrInvalid)
	}
}

func anotherTypeReadsThroughJSON(e *env) {
	typed, raw := e.open(config{}), openAs(e, stream.Config[json.RawMessage]{})
	e.append(typed, 0, 1)
	_, err := raw.Append(e.ctx, json.RawMessage(`{"N":2}`))
	require.NoError(e, err)
	require.Equal(e, []int{1, 2}, numbers(readAll(e, typed, stream.Oldest())))
	require.JSONEq(e, `{"K":"","N":1}`, string(readAll(e, raw, stream.Oldest())[0].Value))
}

func typeThatJSONWouldLoseIsRefusedOrKept(e *env) {
	type private struct{ n int }
	refusedOrKept(e, private{1})
	refusedOrKept[fmt.Stringer](e, time.Second)
}

func fieldThatJSONWouldLoseIsRefusedOrKept(e *env) {
	type payment struct {
		time.Time
		Cents int
	}
	s := openAs(e, stream.Config[payment]{})
	if _, err := s.Append(e.ctx, payment{time.Unix(1, 0), 5}); err != nil {
		require.ErrorIs(e, err, stream.ErrInvalid)
		require.ErrorContains(e, err, "Cents")
	} else {
		require.Equal(e, 5, readAll(e, s, stream.Oldest())[0].Value.Cents)
	}

	// This is all that an earlier release stored of such a value.
	r, err := openAs(e, stream.Config[time.Time]{}).Append(e.ctx, time.Unix(2, 0))
	require.NoError(e, err)
	require.EqualValues(e, 2, readAll(e, s, stream.From(r.Position))[0].Value.Unix())
}

func refusedOrKept[T any](e *env, v T) {
	s, err := stream.Open(e.ctx, e.engine, e.name, stream.Config[T]{})
	if err != nil {
		require.ErrorIs(e, err, stream.ErrInvalid)
		require.ErrorContains(e, err, "Codec")
		return
	}
	r, err := s.Append(e.ctx, v)
	require.NoError(e, err)
	require.Equal(e, v, readAll(e, s, stream.From(r.Position))[0].Value)
}
