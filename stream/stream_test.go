package stream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// The hashes are those that Kafka's own tests expect of its murmur2.
func TestByKeyAgreesWithKafka(t *testing.T) {
	for key, hash := range map[string]int32{
		"21":                         -973932308,
		"foobar":                     -790332482,
		"a-little-bit-long-string":   -985981536,
		"a-little-bit-longer-string": -1486304829,
		"lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8": -58897971,
		"abc": 479470107,
	} {
		assert.EqualValues(t, hash&math.MaxInt32, stream.ByKey(key, math.MaxInt32), key)
	}
}

func errOf[T any](_ T, err error) error { return err }

func openEncoded[T any](t *testing.T) error {
	e := closeLater(t, stream.NewEngine(faulty.NewLink(new(memory.Driver), 0)))
	return errOf(stream.Open(t.Context(), e, "s", stream.Config[T]{}))
}

func TestEngineThatEncodesRefusesTypesThatJSONWouldLose(t *testing.T) {
	type private struct{ _ int }
	type visible struct{ N int }
	type tree struct{ Children []*tree }
	for i, err := range []error{
		openEncoded[any](t),
		openEncoded[error](t),
		openEncoded[private](t),
		openEncoded[*private](t),
		openEncoded[map[string][]private](t),
		openEncoded[struct{ Cause error }](t),
		openEncoded[struct{ Done chan int }](t),
	} {
		assert.ErrorIs(t, err, stream.ErrInvalid, "case %d", i)
	}
	for i, err := range []error{
		openEncoded[struct{}](t),
		openEncoded[tree](t),
		openEncoded[time.Time](t),
		openEncoded[big.Int](t),
		openEncoded[json.RawMessage](t),
		openEncoded[map[string]any](t),
		openEncoded[struct{ visible }](t),
		openEncoded[struct {
			N    int
			Done chan int `json:"-"`
		}](t),
	} {
		assert.NoError(t, err, "case %d", i)
	}
}

func TestStoredMessageIsSafeFromItsWriterAndReaders(t *testing.T) {
	s := open(t, newMemory(t), stream.Config[[]byte]{Codec: sharing{}})
	m := stream.Message[[]byte]{Headers: map[string]string{"h": "kept"}, Value: []byte("kept")}
	require.NoError(t, errOf(s.AppendMessages(t.Context(), m)))
	for range 2 {
		m.Headers["h"], m.Value[0] = "changed", 'X'
		for r, err := range s.Read(t.Context(), stream.Oldest(), stream.UntilEnd()) {
			require.NoError(t, err)
			m = r.Message
		}
		require.Equal(t, "kept", m.Headers["h"])
		require.Equal(t, "kept", string(m.Value))
	}
}

// sharing is a codec that copies nothing.
type sharing struct{}

func (sharing) Marshal(v []byte) ([]byte, error)      { return v, nil }
func (sharing) Unmarshal(data []byte) ([]byte, error) { return data, nil }

func TestBackoffDoublesWithJitterUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{})
		appendTo(t, s, 0, 0)
		var calls []time.Time
		stop := consume(t, group(t, s, groupConfig{Attempts: 80, Backoff: time.Second, MaxBackoff: 10 * time.Second}),
			func(context.Context, record) error {
				calls = append(calls, time.Now())
				return errBoom
			})
		time.Sleep(time.Hour)
		stop()
		require.Len(t, calls, 80)
		distinct := map[time.Duration]bool{}
		for i := range calls[1:] {
			pause, least := calls[i+1].Sub(calls[i]), time.Second<<min(i, 3)
			require.GreaterOrEqual(t, pause, least)
			require.LessOrEqual(t, pause, least*5/4)
			distinct[pause] = true
		}
		require.Greater(t, len(distinct), 40)
	})
}

func TestStuckHandlerDelaysAStopForOneSessionAndLosesNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{})
		appendTo(t, s, 0, 0, 1, 2)
		release, cancelled := make(chan struct{}), make(chan time.Time, 1)
		defer close(release)
		stop := consume(t, group(t, s, groupConfig{}), func(ctx context.Context, r record) error {
			if r.Value == 1 {
				<-ctx.Done()
				cancelled <- time.Now()
				<-release
			}
			return nil
		})
		time.Sleep(time.Second)
		require.EqualValues(t, 2, groupStats(t, s).Lag, "what was handled is committed in mid-batch")

		began := time.Now()
		stop()
		require.Equal(t, began.Add(timeout), <-cancelled)
		require.Less(t, time.Since(began), timeout+time.Second)
		stats := groupStats(t, s)
		require.Empty(t, stats.Members)
		require.EqualValues(t, 2, stats.Lag)
	})
}

func TestCloseCommitsRunningHandlers(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		ended := start(func() error {
			return a.group.Consume(t.Context(), func(ctx context.Context, _ record) error {
				time.Sleep(time.Second)
				return errOf(a.stream.Append(ctx, 1))
			})
		})
		require.NoError(t, a.engine.Close())
		require.ErrorIs(t, ended(), stream.ErrClosed)
		stats := groupStats(t, b.stream)
		require.Empty(t, stats.Members)
		require.Equal(t, stream.GroupPosition{Position: at(0, 1), Lag: 1, Oldest: stats.Positions[0].Oldest}, stats.Positions[0])
	})
}

func TestEmptyCommitKeepsAMemberAndItsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{Partitions: 2})
		g := group(t, s, groupConfig{})
		m, polled := holdingBothPartitions(t, s, g)
		consume(t, g, func(context.Context, record) error {
			t.Error("a record was taken from a live member")
			return nil
		})
		for range 10 {
			time.Sleep(timeout / 2)
			require.NoError(t, m.Commit(t.Context()))
		}
		require.NoError(t, m.Commit(t.Context(), polled...))
	})
}

func TestMemberThatPollsOnWithoutCommittingCannotKeepAPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{Partitions: 2})
		g := group(t, s, groupConfig{})
		m, _ := holdingBothPartitions(t, s, g)
		polling := start(func() error { return errOf(m.Poll(t.Context(), 1)) })

		began := time.Now()
		r := poll(t, join(t, g))
		require.GreaterOrEqual(t, time.Since(began), timeout)
		require.ErrorIs(t, m.Commit(t.Context(), r.Position), stream.ErrNotOwner)
		require.NoError(t, m.Leave(t.Context()))
		require.ErrorIs(t, polling(), stream.ErrClosed)
	})
}

func TestBusyPartitionDoesNotStarveAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{Partitions: 2})
		m := join(t, group(t, s, groupConfig{}))
		appendTo(t, s, 0, make([]int, 100)...)
		appendTo(t, s, 1, make([]int, 100)...)
		var polled [2]int
		for range 20 {
			polled[poll(t, m).Partition]++
			synctest.Wait()
		}
		require.InDelta(t, 10, polled[0], 1)
	})
}

func TestPollInMemoryReturnsAllThatIsThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{Partitions: 4})
		for p := range 4 {
			appendTo(t, s, p, make([]int, 300)...)
		}
		m, began := join(t, group(t, s, groupConfig{})), time.Now()
		for _, want := range []int{1100, 100} {
			records, err := m.Poll(t.Context(), 1100)
			require.NoError(t, err)
			require.Len(t, records, want)
		}
		require.Zero(t, time.Since(began))
	})
}

func TestSlowFilterHoldsUpOnlyItsPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{Partitions: 2})
		appendTo(t, s, 0, 0)
		appendTo(t, s, 1, 1)
		release := make(chan struct{})
		defer close(release)
		m := join(t, group(t, s, groupConfig{Filter: func(r record) bool {
			if r.Partition == 0 {
				<-release
			}
			return true
		}}))
		began := time.Now()
		records, err := m.Poll(t.Context(), 2)
		require.NoError(t, err)
		require.Len(t, records, 1)
		require.Less(t, time.Since(began), 10*time.Millisecond)
	})
}

func TestPollAfterAJoinLeavesTheNewcomerItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{Partitions: 4})
		g := group(t, s, groupConfig{})
		for p := range 4 {
			appendTo(t, s, p, 0, 1)
		}
		first := join(t, g)
		own := poll(t, first)
		require.NoError(t, first.Commit(t.Context(), own.Position))
		second, began := join(t, g), time.Now()
		records, err := first.Poll(t.Context(), 8)
		require.NoError(t, err)
		require.LessOrEqual(t, len(records), 4)
		poll(t, second)
		require.Zero(t, time.Since(began))
	})
}

func TestFullPartitionLetsGoOfEventsHandledInMidBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{MaxEvents: 3})
		appendTo(t, s, 0, 0, 1, 2)
		release := make(chan struct{})
		defer close(release)
		consume(t, group(t, s, groupConfig{}), func(_ context.Context, r record) error {
			if r.Value == 2 {
				<-release
			}
			return nil
		})
		synctest.Wait()
		appendTo(t, s, 0, 3, 4)
		require.ErrorIs(t, errOf(s.Append(t.Context(), 5)), stream.ErrFull)
	})
}

func TestBlockedAppendNamesTheGroupAndEndsWithExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{MaxEvents: 1, MaxAge: time.Minute, OnFull: stream.Block})
		group(t, s, groupConfig{})
		appendTo(t, s, 0, 0)
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		_, err := s.Append(ctx, 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, stream.ErrFull)
		require.ErrorContains(t, err, `group "g"`)
		appendTo(t, s, 0, 1)
		require.EqualValues(t, 1, groupStats(t, s).Lost)
	})
}

func TestHooksCarryAHeaderFromAppendToHandler(t *testing.T) {
	type key struct{}
	synctest.Test(t, func(t *testing.T) {
		var seen []string
		note := func(format string, args ...any) { seen = append(seen, fmt.Sprintf(format, args...)) }
		e := stream.Memory(quiet, stream.WithHooks(stream.Hooks{}), stream.WithHooks(stream.Hooks{
			Start: func(e *stream.Engine) func() {
				return func() { note("stop %v", errOf(e.Stats(t.Context(), "s"))) }
			},
			Append: func(_ context.Context, e stream.Envelope) func(stream.Receipt, error) {
				e.Headers["trace"] = e.Stream + "/" + e.Key
				return func(r stream.Receipt, err error) { note("append %d %v", r.Offset, errors.Is(err, stream.ErrFull)) }
			},
			Handle: func(ctx context.Context, d stream.Delivery) (context.Context, func(error)) {
				return context.WithValue(ctx, key{}, d.Headers["trace"]), func(err error) {
					note("%s %d/%d failed=%v", d.Group, d.Offset, d.Attempt, err != nil)
				}
			},
		}))
		s := open(t, e, config{MaxEvents: 2, Key: func(int) string { return "k" }})
		appendTo(t, s, 0, 0)
		atTheLimit := stream.Message[int]{Headers: map[string]string{"": string(make([]byte, 16<<10))}}
		require.ErrorIs(t, errOf(s.AppendMessages(t.Context(), atTheLimit, atTheLimit)), stream.ErrFull)
		require.Len(t, atTheLimit.Headers, 1)

		g := group(t, s, groupConfig{Attempts: 1})
		stop := consume(t, g, func(ctx context.Context, r record) error {
			if note("trace=%v", ctx.Value(key{})); r.Offset == 0 {
				panic("bad handler")
			}
			return nil
		})
		synctest.Wait()
		stop()
		require.NoError(t, errOf(g.Redrive(t.Context(), succeed)))
		require.NoError(t, e.Close())
		require.Equal(t, []string{
			"append 0 false", "append 1 false", "append 0 true",
			"trace=s/k", "g 0/1 failed=true", "trace=", "g 1/1 failed=false", "g 0/2 failed=false", "stop <nil>",
		}, seen)
	})
}

func TestLossesDeadLettersAndWaitingPartitionsAreLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := open(t, newMemory(t, stream.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))), config{MaxEvents: 2, OnFull: stream.DropOldest})
		g := group(t, s, groupConfig{Attempts: 2, MaxDeadLetters: 1})
		appendTo(t, s, 0, 0, 1, 2)
		stop := consume(t, g, func(context.Context, record) error { return errBoom })
		time.Sleep(time.Minute)
		stop()
		for _, want := range []string{
			`removed before the group read them" stream=s group=g partition=0 offset=0 lost=1`,
			`tried again" stream=s group=g partition=0 offset=1 attempt=1 error=boom`,
			`became a dead letter" stream=s group=g partition=0 offset=1`,
			`waiting for room for a dead letter" stream=s group=g partition=0 offset=2`,
		} {
			require.Contains(t, log.String(), want)
		}
		require.False(t, groupStats(t, s).Positions[0].Blocked, "nothing waits once the member has stopped")
	})
}

func TestPanicIsLoggedWithItsStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := open(t, newMemory(t, stream.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))), config{})
		appendTo(t, s, 0, 0)
		stop := consume(t, group(t, s, groupConfig{Attempts: 2}), func(context.Context, record) error { panic("boom") })
		time.Sleep(time.Minute)
		stop()
		require.Regexp(t, `tried again.* stack=.*TestPanicIsLogged.*\n.*dead letter.* stack=.*TestPanicIsLogged`, log.String())
	})
}
