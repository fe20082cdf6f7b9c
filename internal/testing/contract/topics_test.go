package contract_test

import (
	"strings"
	"testing"

	. "github.com/eventbus/eventbus"
)

func TestSameNameAndTypeGiveAnEquivalentTopic(t *testing.T) {
	scenario(t, func(f *fixture) {
		twin := topicOf[int](f, "numbers")
		first, _ := record(f, f.topic)
		second, _ := record(f, twin)
		f.publish(1)
		f.NoError(errOf(Publish(f.ctx, twin, 2)))

		f.Equal([]int{1, 2}, first.take())
		f.Equal([]int{1, 2}, second.take())
		f.Equal("numbers", twin.Name())
		f.Len(f.bus.Stats().Topics, 1)
	})
}

func TestAnotherTypeIsAMismatchThatNamesBoth(t *testing.T) {
	scenario(t, func(f *fixture) {
		topic, err := NewTopic[string](f.bus, "numbers")
		f.Nil(topic)
		f.ErrorIs(err, ErrTypeMismatch)
		for _, word := range []string{"numbers", "int", "string"} {
			f.ErrorContains(err, word)
		}

		type count int
		f.ErrorIs(errOf(NewTopic[count](f.bus, "numbers")), ErrTypeMismatch)
		f.ErrorIs(errOf(NewTopic[*int](f.bus, "numbers")), ErrTypeMismatch)
		f.ErrorIs(errOf(NewTopic[any](f.bus, "numbers")), ErrTypeMismatch)
	})
}

func TestTypesThatPrintAlikeStillMismatch(t *testing.T) {
	scenario(t, func(f *fixture) {
		type order struct{}
		topicOf[order](f, "orders")
		{
			type order struct{}
			f.ErrorIs(errOf(NewTopic[order](f.bus, "orders")), ErrTypeMismatch)
		}
	})
}

func TestATopicOutlivesItsSubscriptions(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(ignore).Unsubscribe()
		f.ErrorIs(errOf(NewTopic[string](f.bus, "numbers")), ErrTypeMismatch)
		got, _ := record(f, f.topic)
		f.publish(1)
		f.Equal([]int{1}, got.take())
	})
}

func TestANameIsAnyTextThatIsNotBlank(t *testing.T) {
	scenario(t, func(f *fixture) {
		names := []string{"a", "A", " a", "a b", "a..b", ".", "*", "a.>", "注文", "a\nb", strings.Repeat("x", 1024)}
		for _, name := range names {
			f.Equal(name, topicOf[int](f, name).Name())
		}
		f.Len(f.bus.Stats().Topics, len(names)+1)

		for _, name := range []string{"", " ", "\t\r\n", "\u2003", strings.Repeat("x", 1025), strings.Repeat("é", 513)} {
			f.ErrorIs(errOf(NewTopic[int](f.bus, name)), ErrInvalid, "%q", name)
		}
	})
}

func TestTopicsAndBusesAreIndependent(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := newFixture(f.t)
		got, _ := record(f, f.topic)
		publishTo(f, topicOf[int](f, "letters"), 1)
		f.EqualValues(1, publishTo(other, topicOf[int](other, "numbers"), 2).Sequence)
		f.Empty(got.take())
	})
}
