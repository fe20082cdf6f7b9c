package contract_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// refusedWith checks that err is ErrInvalid, that its message has these words, and that nothing was subscribed.
func (f *fixture) refusedWith(err error, words ...string) {
	f.t.Helper()
	require.ErrorIs(f.t, err, ErrInvalid)
	for _, word := range words {
		f.ErrorContains(err, word)
	}
	f.Zero(f.bus.Stats().Subscriptions)
}

// A mistake is options that do not go together, and the words that name the fault and the remedy.
type mistake struct {
	opts  options
	words []string
}

func mistaken(opts options, words ...string) mistake { return mistake{opts, words} }

func TestAMistakeInDeliveryOptionsNamesTheOptionAndTheRemedy(t *testing.T) {
	const d = time.Second
	scenarios(t, map[string]mistake{
		"key of another type":   mistaken(options{Async(1), Workers(2), Key(itself[string])}, "Key", "string", "func(int)"),
		"key of an interface":   mistaken(options{Async(1), Coalesce(), Key(itself[any])}, "Key", "interface", "func(int)"),
		"nil key":               mistaken(options{Async(1), Workers(2), Key[int, int](nil)}, "Key", "nil"),
		"two keys":              mistaken(options{Async(1), Workers(2), Key(tens), Key(even)}, "Key", "twice"),
		"key alone":             mistaken(options{Async(1), Key(tens)}, "Key", "add Workers or Coalesce"),
		"no workers":            mistaken(options{Async(1), Workers(0)}, "Workers", "below 1"),
		"two numbers":           mistaken(options{Async(1), Workers(1), Workers(2)}, "Workers", "both 1 and 2"),
		"sync workers":          mistaken(options{Workers(2)}, "Workers", "Async"),
		"buffered workers":      mistaken(options{Buffered(1), Workers(2)}, "Workers", "Async"),
		"sync coalescing":       mistaken(options{Coalesce()}, "Coalesce", "Buffered or Async"),
		"forgotten key":         mistaken(options{Async(2), Coalesce()}, "Coalesce", "add a Key"),
		"workers without a key": mistaken(options{Async(1), Coalesce(), Workers(2)}, "Coalesce", "add a Key"),
		"no linger":             mistaken(options{Async(1), Linger(0)}, "Linger", "positive"),
		"two lingers":           mistaken(options{Async(1), Linger(d), Linger(2 * d)}, "Linger", "both"),
		"buffered linger":       mistaken(options{Buffered(1), Linger(d)}, "Linger", "Async"),
		"expiry in linger":      mistaken(options{Async(1), Linger(d), MaxAge(d)}, "Linger", "MaxAge", "longer"),
		"negative timeout":      mistaken(options{HandlerTimeout(-d)}, "HandlerTimeout", "positive"),
		"two timeouts":          mistaken(options{HandlerTimeout(d), HandlerTimeout(2 * d)}, "HandlerTimeout", "both"),
		"no attempts":           mistaken(options{Async(1), Retry(0, d)}, "Retry", "at least 1"),
		"negative backoff":      mistaken(options{Async(1), Retry(2, -d)}, "Retry", "negative"),
		"two retries":           mistaken(options{Async(1), Retry(2, d), Retry(2, 0)}, "Retry", "both"),
		"sync retry":            mistaken(options{Retry(2, d)}, "Retry", "Async"),
		"buffered retry":        mistaken(options{Buffered(1), Retry(2, d)}, "Retry", "Async"),
		"once with workers":     mistaken(options{Async(1), Once(), Workers(2)}, "Once", "Workers", "remove"),
		"once coalescing":       mistaken(options{Async(1), Once(), Coalesce()}, "Once", "Coalesce", "remove"),
		"once lingering":        mistaken(options{Async(1), Once(), Linger(d)}, "Once", "Linger", "remove"),
	}, func(f *fixture, m mistake) {
		f.refusedWith(errOf(f.topic.Subscribe(ignore, m.opts...)), append(m.words, "numbers")...)
	})
}

func TestAMistakeInABatchNamesTheOptionAndTheRemedy(t *testing.T) {
	scenarios(t, map[string]mistake{
		"sync":            mistaken(nil, "SubscribeBatch", "Buffered or Async"),
		"once":            mistaken(options{Async(1), Once()}, "Once", "use Subscribe"),
		"workers":         mistaken(options{Async(1), Workers(2)}, "Workers", "remove"),
		"key of a batch":  mistaken(options{Async(1), Coalesce(), Key(func([]int) int { return 0 })}, "[]int", "func(int)"),
		"a nil among all": mistaken(options{Async(1), nil}, "nil option"),
	}, func(f *fixture, m mistake) {
		f.refusedWith(errOf(SubscribeBatch(f.topic, 2, ignore, m.opts...)), m.words...)
	})
	scenario(t, func(f *fixture) {
		f.refusedWith(errOf(SubscribeBatch(f.topic, 0, ignore, Async(1))), "size 0")
		f.refusedWith(errOf(SubscribeBatch(f.topic, 1, nil, Async(1))), "nil handler")
		f.refusedWith(errOf(SubscribeBatch[int](nil, 1, ignore, Async(1))), "nil source")
	})
}

func chanError[T any](_ <-chan T, _ *Subscription, err error) error { return err }

func TestAChannelRefusesTheOptionsOfAHandler(t *testing.T) {
	scenarios(t, map[string]SubscribeOption{
		"Async": Async(1), "Buffered": Buffered(1), "Workers": Workers(1), "Linger": Linger(time.Second),
		"HandlerTimeout": HandlerTimeout(time.Second), "Retry": Retry(1, 0),
	}, func(f *fixture, opt SubscribeOption) {
		name := f.t.Name()[len("TestAChannelRefusesTheOptionsOfAHandler/"):]
		f.refusedWith(chanError(Chan(f.ctx, f.topic, 1, opt)), "Chan", name, "remove")
	})
	scenario(t, func(f *fixture) {
		var none context.Context
		f.refusedWith(chanError(Chan(none, f.topic, 1)), "nil context")
		f.refusedWith(chanError(Chan(f.ctx, f.topic, 0)), "capacity 0")
		f.refusedWith(chanError(Chan[int](f.ctx, nil, 1)), "nil source")
		f.refusedWith(chanError(Chan(f.ctx, f.table(), 1)), "add Coalesce or OnFull")
		f.NoError(f.bus.Close())
		f.ErrorIs(chanError(Chan(f.ctx, f.topic, 1)), ErrClosed)
	})
}

func TestASubscriptionToKeptEventsMayNotGoStaleInSilence(t *testing.T) {
	scenarios(t, map[string]mistake{
		"sync":           mistaken(nil, "Buffered or Async"),
		"default policy": mistaken(options{Async(8)}, "add Coalesce or OnFull"),
		"workers":        mistaken(options{Async(8), OnFull(Block), Workers(2)}, "Workers", "add a Key"),
	}, func(f *fixture, m mistake) {
		x := f.table()
		for _, s := range []Source[int]{x, x.Equal(1), NewState(f.topic).Where(even), Merge[int](f.topic, x), OfType[int](x)} {
			f.refusedWith(errOf(s.Subscribe(ignore, m.opts...)), m.words...)
		}
	})
}

func TestABadMergeOrTableIsRefusedAtSubscribe(t *testing.T) {
	scenario(t, func(f *fixture) {
		anyKey := NewTable(f.topic, func(v int) any { return v }, nil)
		for words, s := range map[string]Source[int]{
			"no sources":       Merge[int](),
			"nil source":       Merge[int](f.topic, nil),
			"two buses":        Merge[int](f.topic, Merge[int](MustTopic[int](New(), "elsewhere"))),
			"topic is nil":     Merge[int](f.topic, (*Topic[int])(nil)),
			"nil predicate":    Merge(f.topic, f.topic.Where(nil)),
			"nil key function": NewTable[int, int](f.topic, nil, nil).Equal(1),
			"NaN":              anyKey.Equal(math.NaN()),
			"unhashable":       anyKey.Equal([]int{1}),
		} {
			f.refusedWith(errOf(s.Where(even).Subscribe(ignore, Async(1), Coalesce())), words)
		}
		f.publish(1)
		for _, k := range []any{math.NaN(), []int{1}} {
			_, ok := anyKey.Get(k)
			f.False(ok)
		}
	})
}

func TestNilAndZeroTablesAreEmptyAndRefuseSubscribers(t *testing.T) {
	scenario(t, func(f *fixture) {
		for _, x := range []*Table[int, int]{nil, {}, NewTable(nil, tens, nil), NewTable(new(Topic[int]), tens, nil)} {
			_, ok := x.Get(0)
			f.False(ok)
			f.Zero(x.Len())
			f.Empty(keptIn(x))
			for _, s := range []Source[int]{x, x.Where(even), x.Equal(1), Merge[int](x)} {
				f.refusedWith(errOf(s.Subscribe(ignore, Async(1), Coalesce())), "nil")
			}
		}
		for _, state := range []*State[int]{nil, {}, NewState[int](nil), NewState(new(Topic[int]))} {
			_, ok := state.Get()
			f.False(ok)
			f.refusedWith(errOf(state.Subscribe(ignore, Async(1), Coalesce())), "nil")
			f.refusedWith(errOf(state.Where(even).Subscribe(ignore, Async(1), Coalesce())), "nil")
		}
	})
}

func TestTheLargestNumbersAreNoMistake(t *testing.T) {
	scenario(t, func(f *fixture) {
		_, workers := record(f, f.topic, Async(math.MaxInt), Workers(math.MaxInt), HandlerTimeout(math.MaxInt64), Retry(math.MaxInt, math.MaxInt64))
		_, batches := recordBatches(f, f.topic, math.MaxInt, Async(math.MaxInt), Linger(math.MaxInt64))
		f.publish(1, 2)
		f.NoError(f.bus.Flush(f.ctx))
		f.counted(workers, Counts{Succeeded: 2})
		f.counted(batches, Counts{Succeeded: 2})
	})
}
