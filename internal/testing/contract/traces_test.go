package contract_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// A trace is one line of a file in testdata: operations on a fresh bus, with what each gave.
// Payloads are ints, and subscriptions are numbered from 0 as they are made.
type trace struct {
	Seed int64
	Ops  []traceOp
}

// A traceOp is an operation with its arguments, followed by either Err or its results.
type traceOp struct {
	Op string // topic, subscribe, publish, drain, depth, unsubscribe or close

	Topic, Type             string
	Buffered                bool
	Capacity, Value, Budget int
	Sub                     int // the result of subscribe, and an argument of the rest

	Err                                string // a key of traceErrors
	Sequence                           uint64
	Succeeded, Failed, Queued, Dropped int
	Calls                              []traceCall
}

// A traceCall is a handler call that an operation made, with what that handler did.
type traceCall struct {
	Sub, Value int
	Ops        []traceOp
	End        string // ok, error or panic
}

var traceErrors = map[string]error{
	"":                 nil,
	"closed":           ErrClosed,
	"type-mismatch":    ErrTypeMismatch,
	"depth":            ErrDepthExceeded,
	"already-draining": ErrAlreadyDraining,
	"invalid":          ErrInvalid,
	"not-buffered":     ErrInvalid,
}

func TestTracesReplayAsRecorded(t *testing.T) {
	replayed := 0
	for _, glob := range []string{"testdata/*.jsonl", "testdata/*.jsonl.gz"} {
		paths, err := filepath.Glob(glob)
		require.NoError(t, err)
		for _, path := range paths {
			for _, trace := range readTraces(t, path) {
				replayed++
				t.Run(fmt.Sprintf("%s/seed=%d", filepath.Base(path), trace.Seed), func(t *testing.T) {
					r := replay{t: t, bus: New(WithLogger(slog.New(slog.DiscardHandler))), topics: map[string]*Topic[int]{}}
					r.run(context.Background(), "op ", trace.Ops)
				})
			}
		}
	}
	require.GreaterOrEqual(t, replayed, 60)
}

func readTraces(t *testing.T, path string) (traces []trace) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var text io.Reader = file
	if filepath.Ext(path) == ".gz" {
		text, err = gzip.NewReader(file)
		require.NoError(t, err, path)
	}
	decoder := json.NewDecoder(text)
	decoder.DisallowUnknownFields()
	for {
		var next trace
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			require.NotEmpty(t, traces, path)
			return traces
		}
		require.NoError(t, err, "%s, trace %d", path, len(traces)+1)
		require.NotEmpty(t, next.Ops, "%s, trace %d", path, len(traces)+1)
		traces = append(traces, next)
	}
}

// A replay runs one trace.
type replay struct {
	t      *testing.T
	bus    *Bus
	topics map[string]*Topic[int]
	subs   []*Subscription

	// The operation in progress, and the handler calls that it has yet to make.
	at    string
	calls []traceCall
}

func (r *replay) run(ctx context.Context, prefix string, ops []traceOp) {
	at, calls := r.at, r.calls
	for i, op := range ops {
		r.at, r.calls = fmt.Sprintf("%s%d (%s)", prefix, i, op.Op), op.Calls
		require.Contains(r.t, traceErrors, op.Err, r.at)
		require.ErrorIs(r.t, r.apply(ctx, op), traceErrors[op.Err], r.at)
		require.Empty(r.t, r.calls, "%s: handler calls were not made", r.at)
	}
	r.at, r.calls = at, calls
}

func (r *replay) apply(ctx context.Context, op traceOp) error {
	switch op.Op {
	case "topic":
		if op.Type == "string" {
			return errOf(NewTopic[string](r.bus, op.Topic))
		}
		topic, err := NewTopic[int](r.bus, op.Topic)
		if err == nil {
			r.topics[op.Topic] = topic
		}
		return err
	case "subscribe":
		var opts options
		if op.Buffered {
			opts = options{Buffered(op.Capacity)}
		}
		sub, err := r.topics[op.Topic].Subscribe(r.handler(len(r.subs)), opts...)
		if err == nil {
			require.Len(r.t, r.subs, op.Sub, r.at)
			r.subs = append(r.subs, sub)
		}
		return err
	case "publish":
		report, err := r.topics[op.Topic].Publish(ctx, op.Value)
		require.Equal(r.t, op.Sequence, report.Sequence, r.at)
		require.Equal(r.t, tally{op.Succeeded, op.Failed, op.Queued, op.Dropped}, tallyOf(report), r.at)
		return err
	case "drain":
		report, err := r.bus.Drain(ctx, r.sub(op).ID(), op.Budget)
		require.Equal(r.t, op.Failed, report.Failed, r.at)
		require.Equal(r.t, len(op.Calls)-op.Failed, report.Succeeded, r.at)
		return err
	case "depth":
		require.Equal(r.t, op.Queued, r.sub(op).Stats().Depth, r.at)
		return nil
	case "unsubscribe":
		r.sub(op).Unsubscribe()
		return nil
	case "close":
		return r.bus.Close()
	}
	return fmt.Errorf("unknown operation %q", op.Op)
}

func (r *replay) sub(op traceOp) *Subscription {
	require.True(r.t, 0 <= op.Sub && op.Sub < len(r.subs), "%s: there is no subscription %d", r.at, op.Sub)
	return r.subs[op.Sub]
}

func (r *replay) handler(sub int) Handler[int] {
	return func(ctx context.Context, v int) error {
		require.NotEmpty(r.t, r.calls, "%s: unexpected call of subscription %d with %d", r.at, sub, v)
		call := r.calls[0]
		r.calls = r.calls[1:]
		require.Equal(r.t, [2]int{call.Sub, call.Value}, [2]int{sub, v}, "%s: subscription and value", r.at)
		r.run(ctx, fmt.Sprintf("%s > sub %d, op ", r.at, sub), call.Ops)
		end := map[string]Handler[int]{"ok": ignore[int], "error": fail, "panic": explode}[call.End]
		require.NotNil(r.t, end, "%s: unknown end %q", r.at, call.End)
		return end(ctx, v)
	}
}
