package streamtest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var appendTests = []func(*env){
	concurrentAppendsGetConsecutiveOffsets,
	batchKeepsOrderAcrossPartitions,
	invalidMessageStopsTheWholeBatch,
	failedBatchReturnsItsConfirmedPrefix,
	routesByKeyThenIDThenInTurn,
	routerIsAskedAtEachAppend,
	repeatedIDIsStoredOnce,
	idIsForgottenAfterTheWindow,
	attributesComeBackByteForByte,
	limitsGiveClearErrors,
	fullPartitionDoesNotHoldUpAnother,
}

func concurrentAppendsGetConsecutiveOffsets(e *env) {
	const writers, each = 4, 25
	s := e.open(config{})
	stored := make([]int, writers*each)
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for _, n := range span(w*each, (w+1)*each) {
				r, err := s.Append(e.ctx, event{N: n})
				if assert.NoError(e, err) && assert.Less(e, r.Offset, uint64(len(stored))) {
					stored[r.Offset] = n
				}
			}
		})
	}
	wg.Wait()
	require.ElementsMatch(e, span(0, writers*each), stored)
	require.Equal(e, stored, numbers(readAll(e, s, stream.Oldest())))
}

func batchKeepsOrderAcrossPartitions(e *env) {
	s := e.open(config{Partitions: 2})
	ms := make([]message, 2500)
	for n := range ms {
		ms[n].Value = event{K: fmt.Sprint(n % 7), N: n}
	}
	receipts, err := s.AppendMessages(e.ctx, ms...)
	require.NoError(e, err)
	require.Len(e, receipts, len(ms))
	var next [2]uint64
	for _, r := range receipts {
		require.Equal(e, next[r.Partition], r.Offset)
		next[r.Partition]++
	}
	all := readAll(e, s, stream.Oldest())
	require.Len(e, all, len(ms))
	for _, r := range all {
		require.Equal(e, receipts[r.Value.N].Position, r.Position)
	}
}

func invalidMessageStopsTheWholeBatch(e *env) {
	negative := errors.New("negative")
	s := e.open(config{Validate: func(v event) error {
		if v.N < 0 {
			return negative
		}
		return nil
	}})
	receipts, err := s.AppendMessages(e.ctx, message{Value: event{N: 1}}, message{Value: event{N: -1}})
	require.ErrorIs(e, err, stream.ErrInvalid)
	require.ErrorIs(e, err, negative)
	require.ErrorContains(e, err, "message 1")
	require.Empty(e, receipts)
	require.Empty(e, readAll(e, s, stream.Oldest()))
}

func failedBatchReturnsItsConfirmedPrefix(e *env) {
	s := e.open(config{Partitions: 2, MaxEvents: 3})
	e.append(s, 1, 0)
	receipts, err := s.WithRouter(stream.RoundRobin()).AppendMessages(e.ctx, make([]message, 8)...)
	require.ErrorIs(e, err, stream.ErrFull)
	require.Equal(e, []stream.Receipt{
		{Position: at(0, 0)}, {Position: at(1, 1)}, {Position: at(0, 1)}, {Position: at(1, 2)}, {Position: at(0, 2)},
	}, receipts)
}

func routesByKeyThenIDThenInTurn(e *env) {
	s := e.open(config{Partitions: 3})
	// Among three partitions "foobar" hashes to 0, "abc" to 0 and "a" to 1.
	receipts, err := s.AppendMessages(e.ctx,
		message{Key: "a", ID: "abc"}, message{Value: event{K: "a"}}, message{Key: "foobar", Value: event{K: "a"}},
		message{ID: "a"}, message{}, message{}, message{}, message{})
	require.NoError(e, err)
	var partitions []int
	for _, r := range receipts {
		partitions = append(partitions, r.Partition)
	}
	require.Equal(e, []int{1, 1, 0, 1, 0, 1, 2, 0}, partitions)
}

func routerIsAskedAtEachAppend(e *env) {
	var choice int
	s := e.open(config{Partitions: 2, Router: func(key string, partitions int) int {
		assert.Equal(e, "k", key)
		assert.Equal(e, 2, partitions)
		return choice
	}})
	for _, choice = range []int{1, 0, 2, -1} {
		r, err := s.Append(e.ctx, event{K: "k"})
		if choice == 0 || choice == 1 {
			require.NoError(e, err)
			require.Equal(e, at(choice, 0), r.Position)
		} else {
			require.ErrorIs(e, err, stream.ErrInvalid)
		}
	}
}

func repeatedIDIsStoredOnce(e *env) {
	s := e.open(config{MaxEvents: 3, ID: func(v event) string { return fmt.Sprint("id ", v.N) }})
	e.append(s, 0, 10)
	receipts, err := s.AppendMessages(e.ctx,
		message{Value: event{N: 11}}, message{Value: event{N: 10}}, message{Value: event{N: 12}}, message{ID: "id 11"})
	require.NoError(e, err)
	require.Equal(e, []stream.Receipt{
		{Position: at(0, 1)}, {Position: at(0, 0), Duplicate: true}, {Position: at(0, 2)}, {Position: at(0, 1), Duplicate: true},
	}, receipts)

	r, err := s.Append(e.ctx, event{N: 12})
	require.NoError(e, err, "a repeat needs no room")
	require.Equal(e, stream.Receipt{Position: at(0, 2), Duplicate: true}, r)
	require.Equal(e, []int{10, 11, 12}, numbers(readAll(e, s, stream.Oldest())))
}

func idIsForgottenAfterTheWindow(e *env) {
	const window = 300 * time.Millisecond
	s := e.open(config{DedupeWindow: window, ID: func(event) string { return "same" }})
	began := time.Now()
	eventually(e.ctx, e.T, func() bool {
		r, err := s.Append(e.ctx, event{})
		require.NoError(e, err)
		return r.Offset == 1
	})
	require.GreaterOrEqual(e, time.Since(began), window)
}

// awkward is text that a store might trim, fold, escape or obey.
var awkward = []string{
	" padded ", "line\r\nbreak", "a.b.*.>", "Nats-Msg-Id", "nats-msg-id", "na:me", "ünï/çø\\dé 🚕", "%41+%", "\x00\xff\xfe", `"<&=>"`,
}

func attributesComeBackByteForByte(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 1})
	var ms []message
	for i, text := range awkward {
		ms = append(ms, message{
			Key: text, ID: text, Time: time.Unix(int64(i)*3e9-4e9, 123456789),
			Headers: map[string]string{text: text, "empty": "", "": "unnamed"},
		})
	}
	ms = append(ms, message{
		Key: strings.Repeat("\xff", 1024), ID: strings.Repeat("\n", 1024), Time: time.Unix(1, 0),
		Headers: map[string]string{"h": strings.Repeat("\x00", 16<<10-1)},
	})
	_, err := s.AppendMessages(e.ctx, ms...)
	require.NoError(e, err)

	e.consume(g, failAll)
	e.await(caughtUp)
	read, dead := readAll(e, s, stream.Oldest()), deadLetters(e, g)
	require.Len(e, read, len(ms))
	require.Len(e, dead, len(ms))
	for i, want := range ms {
		for _, got := range []message{read[i].Message, dead[i].Message} {
			require.True(e, want.Time.Equal(got.Time), "%v came back as %v", want.Time, got.Time)
			got.Time = want.Time
			require.Equal(e, want, got)
		}
	}
}

func limitsGiveClearErrors(e *env) {
	s := openAs(e, stream.Config[string]{Codec: verbatim{}})
	many := map[string]string{}
	for i := range 65 {
		many[fmt.Sprint(i)] = ""
	}
	for what, m := range map[string]stream.Message[string]{
		"key":     {Key: strings.Repeat("k", 1025)},
		"ID":      {ID: strings.Repeat("i", 1025)},
		"headers": {Headers: map[string]string{"h": strings.Repeat("v", 16<<10)}},
		"entries": {Headers: many},
		"value":   {Value: strings.Repeat("v", 959<<10+1)},
	} {
		_, err := s.AppendMessages(e.ctx, stream.Message[string]{}, m)
		require.ErrorIs(e, err, stream.ErrTooLarge)
		require.ErrorContains(e, err, what)
	}

	// The largest message there can be must also fit in a dead letter.
	g, err := s.Group(e.ctx, "g", stream.GroupConfig[string]{})
	require.NoError(e, err)
	worst := func(n int) string { return strings.Repeat("\x00", n) }
	largest := stream.Message[string]{
		Key: worst(1024), ID: worst(1024), Headers: map[string]string{"": worst(16 << 10)}, Value: worst(959 << 10),
	}
	receipts, err := s.AppendMessages(e.ctx, largest, stream.Message[string]{})
	require.NoError(e, err)
	require.Zero(e, receipts[0].Offset)
	m, err := g.Join(e.ctx)
	require.NoError(e, err)
	_, err = m.Poll(e.ctx, 1)
	require.NoError(e, err)
	require.NoError(e, m.Fail(e.ctx, at(0, 0), stream.Permanent(errors.New(worst(5000)))))
	dead := deadLetters(e, g)[0]
	require.True(e, dead.Value == largest.Value)
	require.Len(e, dead.Cause, 1024)
	require.Empty(e, readAll(e, s, stream.From(at(0, 1)))[0].Value)
}

func fullPartitionDoesNotHoldUpAnother(e *env) {
	s := e.open(config{Partitions: 2, MaxEvents: 1, OnFull: stream.Block, Router: func(string, int) int { return 0 }})
	e.append(s, 0, 0)
	blocked := background(func() error {
		_, err := s.Append(e.ctx, event{})
		return err
	})
	e.append(s, 1, 0)
	require.Empty(e, blocked)
	require.NoError(e, e.engine.Close())
	require.ErrorIs(e, <-blocked, stream.ErrClosed)
}
