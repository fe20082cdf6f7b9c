package stream_test

import (
	"context"
	"iter"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

func firstErr[V any](seq iter.Seq2[V, error]) error {
	for _, err := range seq {
		return err
	}
	return nil
}

func TestMisuseIsErrInvalid(t *testing.T) {
	ctx, e := t.Context(), newMemory(t)
	s := open(t, e, config{})
	g := group(t, s, groupConfig{})
	m := join(t, g)
	var noContext context.Context
	read := func(ctx context.Context, from stream.Start, opts ...stream.ReadOption) error {
		return firstErr(s.Read(ctx, from, opts...))
	}
	errs := []error{
		errOf(stream.Open(ctx, nil, "s", config{})),
		errOf(stream.Open(noContext, e, "s", config{})),
		errOf(e.Streams(noContext)),
		errOf(e.Stats(ctx, "")),
		e.Delete(ctx, ""),
		errOf(s.Append(noContext, 0)),
		errOf(s.AppendMessages(noContext)),
		errOf(s.AppendMessages(ctx, stream.Message[int]{Time: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)})),
		errOf(s.Stats(noContext)),
		errOf(s.Positions(ctx, stream.From(at(1, 0)))),
		read(noContext, stream.Oldest()),
		read(ctx, stream.From(at(-1, 0))),
		read(ctx, stream.From(at(0, 0), at(0, 1))),
		read(ctx, stream.From(at(0, math.MaxUint64))),
		read(ctx, stream.Oldest(), stream.Only()),
		read(ctx, stream.Oldest(), stream.Only(1)),
		g.Consume(ctx, nil),
		g.Consume(noContext, succeed),
		g.Consume(ctx, succeed, stream.Assign()),
		errOf(g.Join(noContext)),
		errOf(g.Redrive(ctx, nil)),
		errOf(g.Discard(noContext)),
		g.Seek(noContext, stream.Oldest()),
		g.Delete(noContext),
		g.Pause(noContext),
		g.Resume(noContext),
		g.Move(noContext),
		g.Move(ctx, at(1, 0)),
		g.Move(ctx, at(0, 1)),
		g.Move(ctx, at(0, 0), at(0, 1)),
		errOf(g.Skip(noContext, at(0, 0))),
		errOf(g.Skip(ctx, at(-1, 0))),
		errOf(g.DeadLetter(noContext, at(0, 0))),
		errOf(g.DeadLetter(ctx, at(-1, 0))),
		g.Amend(noContext, at(0, 0), 0),
		g.Amend(ctx, at(1, 0), 0),
		errOf(g.Requeue(noContext)),
		s.SetMetadata(noContext, "k", "v"),
		errOf(m.Poll(ctx, 0)),
		m.Commit(noContext),
		m.Fail(ctx, at(0, 0), nil),
		m.Leave(noContext),
	}
	for _, c := range []config{{Partitions: -1}, {Partitions: 1025}, {MaxEvents: -1}, {DedupeWindow: -1}, {OnFull: 9}} {
		errs = append(errs, errOf(stream.Open(ctx, e, "other", c)))
	}
	for _, c := range []groupConfig{
		{Attempts: -1}, {Backoff: -1}, {Backoff: 2, MaxBackoff: 1}, {SessionTimeout: 30}, {MaxDeadLetters: 30_001},
		{Start: stream.From(at(0, 1))},
	} {
		errs = append(errs, errOf(s.Group(ctx, "other", c)))
	}
	for i, err := range errs {
		assert.ErrorIs(t, err, stream.ErrInvalid, "case %d", i)
	}
	require.NoError(t, stream.Permanent(nil))
}

func TestNilAndZeroHandlesAreErrInvalid(t *testing.T) {
	ctx := t.Context()
	var errs []error
	for _, e := range []*stream.Engine{nil, {}, stream.NewEngine(nil)} {
		errs = append(errs, errOf(stream.Open(ctx, e, "s", config{})), errOf(e.Streams(ctx)), errOf(e.Stats(ctx, "s")),
			e.Delete(ctx, "s"), e.Close())
	}
	for _, s := range []*stream.Stream[int]{nil, {}} {
		assert.Empty(t, s.Name())
		assert.Zero(t, s.Settings())
		errs = append(errs, errOf(s.WithRouter(to(0)).Append(ctx, 0)), errOf(s.AppendMessages(ctx)), errOf(s.Stats(ctx)),
			errOf(s.Positions(ctx, stream.Oldest())), firstErr(s.Read(ctx, stream.Oldest())), errOf(s.Group(ctx, "g", groupConfig{})),
			s.SetMetadata(ctx, "k", "v"))
	}
	for _, g := range []*stream.Group[int]{nil, {}} {
		assert.Empty(t, g.Name())
		assert.Zero(t, g.Settings())
		errs = append(errs, g.Consume(ctx, succeed), errOf(g.Join(ctx)), g.Seek(ctx, stream.Oldest()), g.Delete(ctx),
			firstErr(g.DeadLetters(ctx)), errOf(g.Redrive(ctx, succeed)), errOf(g.Discard(ctx)), g.Pause(ctx), g.Resume(ctx),
			g.Move(ctx), errOf(g.Skip(ctx, at(0, 0))), errOf(g.DeadLetter(ctx, at(0, 0))), g.Amend(ctx, at(0, 0), 0), errOf(g.Requeue(ctx)))
	}
	for _, m := range []*stream.Member[int]{nil, {}} {
		assert.Empty(t, m.ID())
		errs = append(errs, errOf(m.Poll(ctx, 1)), m.Commit(ctx), m.Fail(ctx, at(0, 0), errBoom), m.Leave(ctx))
	}
	for i, err := range errs {
		assert.ErrorIs(t, err, eventbus.ErrInvalid, "case %d", i)
	}
}

func TestNilPayloadIsRefused(t *testing.T) {
	pointers, anything := open(t, newMemory(t), stream.Config[*int]{}), open(t, newMemory(t), stream.Config[any]{})
	assert.ErrorIs(t, errOf(pointers.Append(t.Context(), nil)), stream.ErrInvalid)
	assert.ErrorIs(t, errOf(anything.AppendMessages(t.Context(), stream.Message[any]{})), stream.ErrInvalid)
	assert.ErrorIs(t, errOf(anything.Append(t.Context(), (*int)(nil))), stream.ErrInvalid)
	assert.NoError(t, errOf(anything.Append(t.Context(), []int(nil))))
}

type panicking struct{ stream.Codec[int] }

func (panicking) Marshal(int) ([]byte, error) { panic("boom") }

func TestPanicInAConfigFunctionRefusesTheEvent(t *testing.T) {
	for name, c := range map[string]config{
		"Key":      {Key: func(int) string { panic("boom") }},
		"ID":       {ID: func(int) string { panic("boom") }},
		"Validate": {Validate: func(int) error { panic("boom") }},
		"Router":   {Router: func(string, int) int { panic("boom") }},
		"Codec":    {Codec: panicking{}},
	} {
		s := open(t, newMemory(t), c)
		for _, err := range []error{errOf(s.Append(t.Context(), 0)), errOf(s.AppendMessages(t.Context(), stream.Message[int]{}))} {
			assert.ErrorIs(t, err, stream.ErrInvalid, name)
			assert.ErrorAs(t, err, new(*eventbus.PanicError), name)
		}
	}
}
