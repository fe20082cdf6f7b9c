package contract_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/eventbus/eventbus"
)

type trade struct {
	symbol string
	size   float64
}

func symbolOf(t trade) string                 { return t.symbol }
func symbolAndSize(t trade) (string, float64) { return t.symbol, t.size }

func TestIndexesAgreeWithTheEquivalentWhere(t *testing.T) {
	symbols := rapid.SampledFrom([]string{"", "A"})
	bounds := rapid.OneOf(
		rapid.Map(rapid.IntRange(-9, 9), func(n int) float64 { return float64(n) }),
		rapid.SampledFrom([]float64{math.Inf(-1), math.Copysign(0, -1), 0.5, math.Inf(1)}),
	)
	sizes := rapid.OneOf(bounds, bounds, rapid.Just(math.NaN()))

	rapid.Check(t, func(t *rapid.T) {
		bus := New()
		indexed, err := NewTopic[trade](bus, "indexed")
		require.NoError(t, err)
		filtered, err := NewTopic[trade](bus, "filtered")
		require.NoError(t, err)
		bySymbol, bySize := NewIndex(indexed, symbolOf), NewRangeIndex(indexed, symbolAndSize)

		var got, want tape[int]
		var pairs [][2]*Subscription
		made := 0
		subscribe := func(t *rapid.T) {
			symbol, bound := symbols.Draw(t, "symbol"), bounds.Draw(t, "bound")
			source, keep := bySymbol.Equal(symbol), func(trade) bool { return true }
			switch rapid.IntRange(0, 2).Draw(t, "kind") {
			case 0:
				source, keep = bySize.AtLeast(symbol, bound), func(e trade) bool { return e.size >= bound }
			case 1:
				source, keep = bySize.AtMost(symbol, bound), func(e trade) bool { return e.size <= bound }
			}
			var opts options
			if made++; made%5 == 0 {
				opts = options{Once()}
			}
			a, err := source.Subscribe(note[trade](&got, made), opts...)
			require.NoError(t, err)
			b, err := filtered.Where(func(e trade) bool { return e.symbol == symbol && keep(e) }).
				Subscribe(note[trade](&want, made), opts...)
			require.NoError(t, err)
			pairs = append(pairs, [2]*Subscription{a, b})
		}
		t.Repeat(map[string]func(*rapid.T){
			"subscribe": func(t *rapid.T) {
				for range rapid.IntRange(1, 8).Draw(t, "count") {
					subscribe(t)
				}
			},
			"unsubscribe": func(t *rapid.T) {
				from := pickIndex(t, len(pairs))
				to := from + 1 + pickIndex(t, len(pairs)-from)
				for _, pair := range pairs[from:to] {
					pair[0].Unsubscribe()
					pair[1].Unsubscribe()
				}
				pairs = slices.Delete(pairs, from, to)
			},
			"publish": func(t *rapid.T) {
				e := trade{symbols.Draw(t, "symbol"), sizes.Draw(t, "size")}
				require.NoError(t, errOf(indexed.Publish(context.Background(), e)))
				require.NoError(t, errOf(filtered.Publish(context.Background(), e)))
				require.Equal(t, want.take(), got.take())
			},
		})
	})
}

func TestThousandsOfThresholdsUnderOneKeyStayExact(t *testing.T) {
	const n = 3000
	f := newFixture(t)
	index := NewRangeIndex(f.topic, func(v int) (bool, int) { return true, v })
	random := rand.New(rand.NewPCG(1, 2))
	bounds := random.Perm(n)
	var heard tape[int]
	subs := map[int]*Subscription{}
	for _, bound := range bounds {
		source := index.AtLeast(true, bound/2)
		if even(bound) {
			source = index.AtMost(true, bound/2)
		}
		subs[bound] = subscribeTo(f, source, note[int](&heard, bound))
	}
	for leaving := range slices.Chunk(random.Perm(n), n/20) {
		for _, bound := range leaving {
			subs[bound].Unsubscribe()
			delete(subs, bound)
		}
		v := random.IntN(n / 2)
		var want []int
		for _, bound := range bounds {
			if subs[bound] != nil && (bound/2 == v || even(bound) == (v < bound/2)) {
				want = append(want, bound)
			}
		}
		f.publish(v)
		f.Equal(want, heard.take())
	}
}

func TestAPublishTouchesOnlyTheSubscriptionsThatItMatches(t *testing.T) {
	scenario(t, func(f *fixture) {
		byValue := NewIndex(f.topic, itself)
		bySize := NewRangeIndex(f.topic, func(v int) (bool, int) { return true, v })
		var touched tape[int]
		for _, i := range upTo(200) {
			touch := func(int) bool { touched.add(i); return true }
			subscribeTo(f, byValue.Equal(i).Where(touch), ignore)
			subscribeTo(f, bySize.AtLeast(true, i).Where(touch), ignore)
		}
		f.Equal(4, f.publish(3).Succeeded)
		f.ElementsMatch([]int{1, 2, 3, 3}, touched.take())
	})
}

func TestThresholdsMayBeAnyOrderedType(t *testing.T) {
	scenario(t, func(f *fixture) {
		words := topicOf[string](f, "words")
		index := NewRangeIndex(words, func(w string) (int, string) { return len(w), w })
		late, _ := record(f, index.AtLeast(3, "cat"))
		early, _ := record(f, index.AtMost(3, "cat"))
		publishTo(f, words, "bat", "cat", "dog", "zebra")
		f.Equal([]string{"cat", "dog"}, late.take())
		f.Equal([]string{"bat", "cat"}, early.take())
	})
}

func TestNaNAndUnhashableKeysAreInvalidAtSubscribe(t *testing.T) {
	scenario(t, func(f *fixture) {
		topic := topicOf[any](f, "things")
		index := NewIndex(topic, itself)
		ranges := NewRangeIndex(topic, func(v any) (any, float64) { return v, 0 })
		for _, k := range []any{math.NaN(), [1]float32{float32(math.NaN())}, []int{1}, struct{ v any }{func() {}}} {
			for _, source := range []Source[any]{index.Equal(k), ranges.AtLeast(k, 0), ranges.AtMost(k, 0)} {
				f.ErrorIs(errOf(source.Subscribe(ignore)), ErrInvalid, "%T", k)
			}
		}
		f.ErrorIs(errOf(ranges.AtLeast(1, math.NaN()).Subscribe(ignore)), ErrInvalid)
		f.ErrorIs(errOf(ranges.AtMost(1, math.NaN()).Subscribe(ignore)), ErrInvalid)
		f.Empty(f.subscriptions())
	})
}

func TestAPublishedBadKeyHarmsNoOtherRecipient(t *testing.T) {
	type outcome struct {
		key    func() any
		failed int
	}
	scenarios(t, map[string]outcome{
		"NaN matches nothing":        {func() any { return math.NaN() }, 0},
		"nil matches nothing":        {func() any { return nil }, 0},
		"unhashable is one failure":  {func() any { return []int{1} }, 1},
		"a panic is one failure too": {func() any { panic(errBoom) }, 1},
	}, func(f *fixture, c outcome) {
		index := NewIndex(f.topic, func(int) any { return c.key() })
		ranges := NewRangeIndex(f.topic, func(v int) (any, int) { return c.key(), v })
		for k := range 3 {
			record(f, index.Equal(k))
			record(f, ranges.AtLeast(k, 0))
			record(f, ranges.AtMost(k, 9))
		}
		record(f, f.topic)
		record(f, NewIndex(f.topic, itself).Equal(1))

		for range 2 {
			report := f.publish(1)
			f.Equal(tally{succeeded: 2, failed: 2 * c.failed}, tallyOf(report))
			f.Len(failuresIn(report.Err()), 2*c.failed)
			failures := f.failures.take()
			f.Len(failures, 2*c.failed)
			for _, failure := range failures {
				f.Equal("numbers", failure.Topic)
				f.Equal(1, failure.Value)
			}
		}
		f.EqualValues(4*c.failed, f.bus.Stats().Failed)
	})
}

func TestAnIndexWorksAgainAfterItEmpties(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		s := source(f)
		for v := range 3 {
			got, sub := record(f, s)
			f.publish(v)
			sub.Unsubscribe()
			f.Equal(tally{}, tallyOf(f.publish(9)))
			f.Equal([]int{v}, got.take())
		}
	})
}
