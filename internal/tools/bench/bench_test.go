package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func quick() *config {
	cfg := defaults()
	cfg.rounds, cfg.sample, cfg.period = 1, 200*time.Microsecond, 10*time.Millisecond
	cfg.crowd, cfg.indexSizes = 30, []int{100, 500}
	return cfg
}

func output(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(quick(), args, &out, io.Discard))
	return out.String()
}

func TestPayloadsHaveTheirStatedSizes(t *testing.T) {
	assert.EqualValues(t, 32, reflect.TypeFor[small]().Size())
	assert.EqualValues(t, 1024, reflect.TypeFor[large]().Size())
}

// A run fails on any wrong count, so this checks every contender in every case that it claims.
func TestEveryCaseRunsAndIsReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chart.svg")
	out := output(t, "-svg", path)
	for name := range strings.Lines(output(t, "-list")) {
		assert.Contains(t, out, "\n| "+strings.TrimSpace(name))
	}
	assert.Contains(t, out, "| 0 of 900 lost | none lost | yes |")

	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(must(os.ReadFile(path)), &svg))
	assert.Subset(t, svg.Text, append(columns(quick()), "Round trip"))
}

func TestContendersCarryTheContextAndLoseNothingPastAFullQueue(t *testing.T) {
	const events = queueSize + 100
	for _, c := range contenders(smallPayload, true) {
		for m, open := range c.open {
			t.Run(c.name+"/"+string(m), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ctx, cancel := newContext(true)
					defer cancel()
					r := newRig(quick(), open(), smallPayload, 1)
					gate := make(chan struct{})
					r.subs[0] = r.subscribe(0, func(ctx context.Context, v small) error {
						<-gate
						assert.Equal(t, "request", ctx.Value(requestKey{}))
						return r.handlers[0](ctx, v)
					})
					r.expect(0, 0, events)
					go r.publish(ctx, 0, smallPayload.from(0), events)
					if c.name != asaskevich { // it waits on a mutex, which synctest cannot see
						synctest.Wait()
					}
					close(gate)
					assert.NoError(t, r.wait())
					assert.NoError(t, r.close())
				})
			})
		}
	}
}

// faultyBus publishes too few or too many events.
type faultyBus struct {
	bus[small]
	extra int
}

func (b faultyBus) publish(ctx context.Context, topic int, v small, n int) {
	b.bus.publish(ctx, topic, v, n+b.extra)
}

func TestAWrongCountIsCaught(t *testing.T) {
	cfg := quick()
	cfg.patience = 10 * time.Millisecond
	watch := func() *stopwatch { return &stopwatch{sample: cfg.sample} }
	under := func(l load) func(bus[small]) error {
		return func(b bus[small]) error { _, err := loadTurn(cfg, b, smallPayload, l, watch()); return err }
	}
	for name, turn := range map[string]func(bus[small]) error{
		"throughput":     under(load{subscribers: 3}),
		"two publishers": under(load{subscribers: 1, publishers: 2, topics: 2}),
		"round trip":     under(load{subscribers: 1, roundTrip: true}),
		"churn":          func(b bus[small]) error { _, err := churnTurn(cfg, b, watch()); return err },
		"idle":           func(b bus[small]) error { _, err := idleTurn(cfg, b); return err },
	} {
		t.Run(name, func(t *testing.T) {
			assert.ErrorIs(t, turn(faultyBus{newOurBus[small](), -1}), errCount, "a loss")
			assert.ErrorIs(t, turn(faultyBus{newOurBus[small](), +1}), errCount, "a duplicate")
		})
	}
	t.Run("an Unsubscribe that does nothing", func(t *testing.T) {
		_, err := churnTurn(cfg, new(loopBus[small]), watch())
		assert.ErrorIs(t, err, errCount)
	})
}

func TestTargetsJudgeMedians(t *testing.T) {
	r := result{name: "Case", samples: map[string]samples{
		ours: {900, 100, 90}, bareLoop: {50}, channels: {120, 180}, "cskr": {2500}, "libp2p": {400},
	}}
	r.format = formatTime
	for want, target := range map[string]target{
		"1.50× faster than channels | 1.5× faster | yes":      fasterThan(channels, 1.5),
		"4.00× faster than libp2p | 5× faster | **no**":       fasterThan(bestPeer, 5),
		"2.00× the time of bare loop | at most 2× | yes":      atMost(bareLoop, 2),
		"2.00× the time of bare loop | at most 1.4× | **no**": atMost(bareLoop, 1.4),
		" | at most 99 ns | **no**":                           limit(99, formatTime),
		"1.50× faster than channels |  | ":                    versus(channels),
		" |  | ":                                              fasterThan(asaskevich, 8),
	} {
		r.targets = append(r.targets[:0], target)
		var out bytes.Buffer
		writeResults(&out, quick(), []result{r})
		assert.Equal(t, "| Case | 100 ns ±202% | 50 ns | 150 ns ±10% |  | 2.5 µs |  |  | 400 ns | "+want+" |\n", out.String())
	}
}

func TestFlagsChooseWhatRunsAndWriteProfiles(t *testing.T) {
	cpu, mutex := filepath.Join(t.TempDir(), "cpu"), filepath.Join(t.TempDir(), "mutex")
	out := output(t, "-case", "^Round trip$", "-contender", "eventbus|cskr", "-cpuprofile", cpu, "-mutexprofile", mutex)
	assert.Contains(t, out, "| Case | eventbus | cskr | Ratio |")
	assert.Equal(t, 2, strings.Count(out, "\n| "), "a header and one row")
	assert.NotEmpty(t, must(os.ReadFile(cpu)))
	assert.NotEmpty(t, must(os.ReadFile(mutex)))
}

func TestBadFlagsAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"-case (":           "missing closing )",
		"-case nothing":     "match nothing",
		"-contender nobody": "match nothing",
		"-rounds 0":         "must be positive",
		"-time 0s":          "must be positive",
		"-case Idle -svg x": "headline case",
		"Sync":              "unexpected argument",
	} {
		assert.ErrorContains(t, run(quick(), strings.Fields(args), io.Discard, io.Discard), want)
	}
}
