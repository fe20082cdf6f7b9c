package contract_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/eventbus/eventbus"
)

// invalid checks that err is ErrInvalid, and that its message has a word for the cause.
func (f *fixture) invalid(err error, cause string) {
	f.t.Helper()
	if f.ErrorIs(err, ErrInvalid, cause) {
		f.Contains(strings.ToLower(err.Error()), strings.ToLower(cause))
	}
}

func TestBadSubscribeOptionsAreInvalid(t *testing.T) {
	type misuse struct {
		opts  options
		cause string
	}
	scenarios(t, map[string]misuse{
		"zero Buffered":         {options{Buffered(0)}, "capacity"},
		"negative Buffered":     {options{Buffered(-1)}, "capacity"},
		"zero Async":            {options{Async(0)}, "capacity"},
		"Buffered and Async":    {options{Buffered(1), Async(1)}, "Async"},
		"Async and Buffered":    {options{Async(1), Buffered(1)}, "Buffered"},
		"OnFull with no queue":  {options{OnFull(Block)}, "OnFull"},
		"DropNewest, no queue":  {options{OnFull(DropNewest)}, "OnFull"},
		"MaxAge with no queue":  {options{MaxAge(time.Second)}, "MaxAge"},
		"MaxAge with Block":     {options{Async(1), MaxAge(time.Second), OnFull(Block)}, "MaxAge"},
		"Block with MaxAge":     {options{OnFull(Block), MaxAge(time.Second), Buffered(1)}, "Block"},
		"zero MaxAge":           {options{Async(1), MaxAge(0)}, "MaxAge"},
		"negative MaxAge":       {options{Async(1), MaxAge(-1)}, "MaxAge"},
		"an unknown policy":     {options{Async(1), OnFull(Overflow(99))}, "99"},
		"two policies":          {options{Async(1), OnFull(Block), OnFull(DropOldest)}, "conflict"},
		"an option that is nil": {options{nil}, "nil"},
	}, func(f *fixture, c misuse) {
		sub, err := f.topic.Subscribe(ignore, c.opts...)
		f.Nil(sub)
		f.invalid(err, c.cause)
		f.ErrorContains(err, "numbers")
		f.Empty(f.subscriptions())
	})
}

func TestOptionsMayComeInAnyOrder(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(ignore, MaxAge(time.Hour), OnFull(DropOldest), Buffered(1))
		f.Equal(tally{queued: 1, dropped: 1}, tallyOf(f.publish(1, 2)))
	})
}

func TestNilFunctionsAreInvalid(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		f.invalid(errOf(source(f).Subscribe(nil)), "handler")
		f.invalid(errOf(source(f).Where(nil).Subscribe(ignore)), "nil")
		f.invalid(errOf(OfType[any](source(f).Where(nil).Where(even)).Subscribe(ignore)), "nil")
		f.Empty(f.subscriptions())
	})
	scenario(t, func(f *fixture) {
		f.invalid(errOf(Match[int](f.bus, ">").Subscribe(nil)), "handler")
		f.invalid(errOf(Match[int](f.bus, ">").Where(nil).Subscribe(ignore)), "nil")
		f.invalid(errOf(NewIndex[int, int](f.topic, nil).Equal(1).Subscribe(ignore)), "key")
		f.invalid(errOf(NewRangeIndex[int, int, int](f.topic, nil).AtLeast(1, 1).Subscribe(ignore)), "key")
		f.Equal(tally{}, tallyOf(f.publish(1)))
	})
}

func TestANilContextIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.rebuild(tracer("a", new(tape[string])))
		var none context.Context
		sub := f.subscribe(ignore, Buffered(1))
		f.invalid(errOf(f.topic.Publish(none, 1)), "context")
		f.invalid(errOf(f.bus.Drain(none, sub.ID(), 1)), "context")
		f.invalid(f.bus.Flush(none), "context")
		f.invalid(f.bus.Shutdown(none), "context")
		f.EqualValues(1, f.publish(1).Sequence)
	})
}

func TestANilOrZeroTopicIsInvalid(t *testing.T) {
	scenarios(t, map[string]*Topic[int]{"nil": nil, "zero": {}}, func(f *fixture, topic *Topic[int]) {
		f.topic = topic
		f.Empty(topic.Name())
		f.invalid(errOf(topic.Publish(f.ctx, 1)), "topic")
		f.invalid(errOf(Publish(f.ctx, topic, 1)), "topic")
		for _, source := range everySource {
			f.invalid(errOf(source(f).Subscribe(ignore)), "topic")
		}
	})
}

func TestANilOrZeroIndexOrSourceIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		for _, index := range []*Index[int, int]{nil, {}} {
			f.invalid(errOf(index.Equal(1).Subscribe(ignore)), "index")
		}
		for _, index := range []*RangeIndex[int, int, int]{nil, {}} {
			f.invalid(errOf(index.AtLeast(1, 1).Subscribe(ignore)), "index")
			f.invalid(errOf(index.AtMost(1, 1).Subscribe(ignore)), "index")
		}
		f.invalid(errOf(OfType[int, any](nil).Subscribe(ignore)), "source")
	})
}

func TestANilBusIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		var bus *Bus
		f.invalid(errOf(NewTopic[int](bus, "a")), "bus")
		f.invalid(errOf(Match[int](bus, "a").Subscribe(ignore)), "bus")
		f.invalid(errOf(bus.Drain(f.ctx, 1, 1)), "bus")
		f.invalid(bus.Flush(f.ctx), "bus")
		f.invalid(bus.Shutdown(f.ctx), "bus")
		f.invalid(bus.Close(), "bus")
		f.Zero(bus.Stats())
		f.Empty(slices.Collect(bus.Subscriptions()))
	})
}

func TestAZeroBusNeverPanics(t *testing.T) {
	scenario(t, func(f *fixture) {
		bus := new(Bus)
		topic, err := NewTopic[int](bus, "a")
		for _, err := range []error{
			err,
			errOf(Match[int](bus, "a").Subscribe(ignore, Async(1))),
			errOf(topic.Publish(f.ctx, 1)),
			errOf(bus.Drain(f.ctx, 1, 1)),
			bus.Flush(f.ctx),
			bus.Shutdown(f.ctx),
			bus.Close(),
		} {
			if err != nil {
				f.ErrorIs(err, ErrInvalid)
			}
		}
		f.Zero(bus.Stats().Subscriptions)
	})
}

// A nil subscription is what a failed Subscribe returns, so a deferred Unsubscribe may meet one.
func TestANilOrZeroSubscriptionIsHarmless(t *testing.T) {
	scenarios(t, map[string]*Subscription{"nil": nil, "zero": {}}, func(f *fixture, sub *Subscription) {
		sub.Unsubscribe()
		f.Zero(sub.ID())
		f.Zero(sub.Stats())
		f.False(signalled(sub.Ready()))
		f.ended(sub, nil)
	})
}

func TestNilBusOptionsAreIgnored(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged(nil, OnFailure(nil), WithLogger(nil), WithHooks(Hooks{}))
		f.subscribeAndPublish(fail, nil)
		f.oneLine(lines, "boom")
	})
}

func TestBadDrainsAreInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		buffered := f.subscribe(ignore, Buffered(1))
		others := []*Subscription{f.subscribe(ignore), f.subscribe(ignore, Async(1))}
		f.publish(1)

		f.invalid(errOf(f.bus.Drain(f.ctx, buffered.ID(), 0)), "budget")
		f.invalid(errOf(f.bus.Drain(f.ctx, buffered.ID(), -1)), "budget")
		for _, sub := range others {
			f.invalid(errOf(f.bus.Drain(f.ctx, sub.ID(), 1)), "Buffered")
			sub.Unsubscribe()
			f.invalid(errOf(f.bus.Drain(f.ctx, sub.ID(), 1)), "Buffered")
		}
		f.Equal(1, buffered.Stats().Depth)
	})
}

func TestAnIDThatWasNeverIssuedIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		issued := f.subscribe(ignore, Buffered(1)).ID()
		for id := range SubscriptionID(64) {
			if id != issued {
				f.ErrorIs(errOf(f.bus.Drain(f.ctx, id, 1)), ErrInvalid, "id %d", id)
			}
		}
		f.ErrorIs(errOf(f.bus.Drain(f.ctx, math.MaxUint64, 1)), ErrInvalid)
	})
}

func TestABadPatternIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		for _, pattern := range []string{"", " ", ">.a", "a.>.b", ">.>", "a*", "a.b>", "**", "a..b", ".a", "a."} {
			f.invalid(errOf(Match[int](f.bus, pattern).Subscribe(ignore)), "pattern")
		}
		f.Empty(f.subscriptions())
	})
}

func TestErrorValuesDescribeThemselvesWhenZero(t *testing.T) {
	for _, err := range []error{new(Failure), new(PanicError), new(ShutdownError)} {
		assert.NotEmpty(t, err.Error())
		assert.NoError(t, errors.Unwrap(err))
	}
}
