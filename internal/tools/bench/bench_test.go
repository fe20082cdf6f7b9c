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
	assert.Contains(t, out, "| 0 of 900 lost |")

	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(must(os.ReadFile(path)), &svg))
	assert.Subset(t, svg.Text, append(columns(quick()), "Round trip, request context"))
}

func TestContendersCarryEachEventsContextAndLoseNothingPastAFullQueue(t *testing.T) {
	const events = queueSize + 100
	for _, c := range contenders(smallPayload, true) {
		for m, open := range c.open {
			t.Run(c.name+"/"+string(m), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ctxs, release := newContexts(true)
					defer release()
					r := newRig(quick(), open(), smallPayload, 1)
					gate, event := make(chan struct{}), 0
					r.subs[0] = r.subscribe(0, func(ctx context.Context, v small) error {
						<-gate
						if c.name == channels {
							assert.Nil(t, ctx.Value(requestKey{}))
						} else {
							assert.Equal(t, event, ctx.Value(requestKey{}))
						}
						event++
						return r.handlers[0](ctx, v)
					})
					r.expect(0, 0, events)
					go r.publish(ctxs, 0, smallPayload.from(0), events)
					if c.name != "asaskevich" { // it waits on a mutex, which synctest cannot see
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

func (b faultyBus) publish(ctxs *contexts, topic int, v small, n int) {
	b.bus.publish(ctxs, topic, v, n+b.extra)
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

func TestAKeyedPoolThatLosesOrReordersIsCaught(t *testing.T) {
	cfg := quick()
	cfg.patience = 10 * time.Millisecond
	for name, c := range map[string]struct {
		coalesces bool
		handled   []int
		want      error
	}{
		"all in order":           {false, []int{1, 2, 3}, nil},
		"a gap":                  {false, []int{1, 3}, errCount},
		"a repeat":               {false, []int{1, 1, 2, 3}, errCount},
		"coalesced":              {true, []int{1, 3}, nil},
		"coalesced out of order": {true, []int{2, 1, 3}, errCount},
		"the last one lost":      {true, []int{1, 2}, errCount},
	} {
		r := newKeyedRig(cfg, 1, c.coalesces)
		if c.want == nil {
			r.patience = time.Minute
		}
		assert.ErrorIs(t, r.run(3, func(o *object, version int) {
			if version == 3 {
				for _, v := range c.handled {
					r.handle(o, v)
				}
			}
		}), c.want, name)
	}
}

func TestRowsGiveMediansAndTheBestPeer(t *testing.T) {
	r := result{metric: timeOnly[0], name: "Case", samples: map[string]samples{
		ours: {900, 100, 90}, channels: {160, 240}, "cskr": {2500}, "libp2p": {400},
	}}
	var out bytes.Buffer
	writeResults(&out, quick(), []result{r})
	assert.Equal(t, "| Case | 100 ns ±202% |  | 200 ns ±10% |  | 2.5 µs |  |  | 400 ns | 0.5× channels; 0.25× libp2p |\n", out.String())
	writeHeadline(&out, []result{r})
	assert.Contains(t, out.String(), "| Case | 100 ns ±202% | 200 ns ±10% | 400 ns libp2p |\n")
}

func TestTheHeadlineIsShortAndLeadsWithRequestContexts(t *testing.T) {
	headline, _, _ := strings.Cut(output(t, "-headline", "-contender", ours), "## Every contender")
	assert.LessOrEqual(t, strings.Count(headline, "\n"), 24)
	assert.Less(t, strings.LastIndex(headline, ", request context |"), strings.Index(headline, ", no context |"))
}

func TestFlagsChooseWhatRunsAndWriteProfiles(t *testing.T) {
	cpu, mutex := filepath.Join(t.TempDir(), "cpu"), filepath.Join(t.TempDir(), "mutex")
	out := output(t, "-case", "^Round trip, no", "-contender", "eventbus|cskr", "-cpuprofile", cpu, "-mutexprofile", mutex)
	assert.Contains(t, out, "| Case | eventbus | cskr | The bus's time |")
	assert.Equal(t, 4, strings.Count(out, "\n| "), "a header and one row, in each of two tables")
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
