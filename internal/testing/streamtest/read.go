package streamtest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var readTests = []func(*env){
	readFollowsAWriterWithoutGapOrRepeat,
	readResumesAfterAnOffset,
	readStartsWhereItIsTold,
	readReportsAnUndecodablePayloadAndGoesOn,
}

// follow reads in the background until the test ends.
func (e *env) follow(s *events, from stream.Start) (<-chan record, <-chan error) {
	records := make(chan record, 1024)
	return records, background(func() error {
		for r, err := range s.Read(e.ctx, from) {
			if err != nil {
				return err
			}
			records <- r
		}
		return nil
	})
}

func readFollowsAWriterWithoutGapOrRepeat(e *env) {
	s := e.open(config{})
	e.append(s, 0, span(0, 50)...)
	records, _ := e.follow(s, stream.Oldest())
	for n := 50; n < 200; n += 5 {
		e.append(s, 0, span(n, n+5)...)
	}
	for n, r := range receive(e, records, 200) {
		require.Equal(e, n, r.Value.N)
		require.Equal(e, at(0, uint64(n)), r.Position)
		require.Zero(e, r.Lost)
	}
}

func readResumesAfterAnOffset(e *env) {
	s := e.open(config{MaxEvents: 4, OnFull: stream.DropOldest})
	e.append(s, 0, span(0, 6)...)
	for _, err := range s.Read(briefly(e.T), stream.From(at(0, 6))) {
		require.ErrorIs(e, err, context.DeadlineExceeded)
	}
	next, _ := e.follow(s, stream.From(at(0, 6)))
	later, _ := e.follow(s, stream.From(at(0, 7)))
	e.append(s, 0, 6, 7)
	require.Equal(e, []int{6, 7}, numbers(receive(e, next, 2)))
	require.Equal(e, []int{7}, numbers(receive(e, later, 1)))

	late := readAll(e, s, stream.From(at(0, 1)))
	require.Equal(e, span(4, 8), numbers(late))
	require.EqualValues(e, 3, late[0].Lost)
	require.Zero(e, late[1].Lost)
	require.Zero(e, readAll(e, s, stream.Oldest())[0].Lost)
}

func readStartsWhereItIsTold(e *env) {
	s := e.open(config{Partitions: 2})
	e.append(s, 0, 0, 1)
	e.append(s, 1, 2)
	newest, err := s.Positions(e.ctx, stream.Newest())
	require.NoError(e, err)
	require.Equal(e, []stream.Position{at(0, 2), at(1, 1)}, newest)
	time.Sleep(moment / 10) // some clocks tick coarsely
	between := time.Now()
	time.Sleep(moment / 10)
	e.append(s, 0, 3)
	e.append(s, 1, 4)

	read := func(from stream.Start, opts ...stream.ReadOption) []int { return numbers(readAll(e, s, from, opts...)) }
	require.ElementsMatch(e, span(0, 5), read(stream.Start{}))
	require.ElementsMatch(e, []int{3, 4}, read(stream.From(newest...)))
	require.ElementsMatch(e, []int{3, 4}, read(stream.Since(between)))
	require.ElementsMatch(e, span(0, 5), read(stream.Since(between.Add(-time.Hour))))
	require.ElementsMatch(e, []int{1, 2, 3, 4}, read(stream.From(at(0, 1))))
	require.Equal(e, []int{2, 4}, read(stream.Oldest(), stream.Only(1)))
	require.Empty(e, read(stream.Newest()))
	require.Empty(e, read(stream.Since(between.Add(time.Hour))))
	require.WithinDuration(e, between, readAll(e, s, stream.Oldest())[0].Time, patience)
}

// appendBytes stores payloads without regard to the stream's type.
func (e *env) appendBytes(payloads ...string) {
	e.Helper()
	s := openAs(e, stream.Config[string]{Codec: verbatim{}})
	for _, payload := range payloads {
		_, err := s.Append(e.ctx, payload)
		require.NoError(e, err)
	}
}

func readReportsAnUndecodablePayloadAndGoesOn(e *env) {
	s := e.open(config{})
	e.appendBytes("not JSON", `{"N":1}`)
	var records []record
	var errs []error
	for r, err := range s.Read(e.ctx, stream.Oldest(), stream.UntilEnd()) {
		records, errs = append(records, r), append(errs, err)
	}
	require.Equal(e, []int{0, 1}, numbers(records))
	require.ErrorIs(e, errs[0], stream.ErrInvalid)
	require.ErrorContains(e, errs[0], "offset 0")
	require.NoError(e, errs[1])
}
