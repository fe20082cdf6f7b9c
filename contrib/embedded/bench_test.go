package embedded_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

// Both sides of a comparison move the same 128 bytes, with no encoding.
var payload = make([]byte, 128)

type rawCodec struct{}

func (rawCodec) Marshal(b []byte) ([]byte, error)   { return b, nil }
func (rawCodec) Unmarshal(b []byte) ([]byte, error) { return b, nil }

// A rig is an engine and a plain client, on servers with the same settings.
type rig struct {
	engine   *stream.Engine
	conn     *nats.Conn
	js       jetstream.JetStream
	replicas int
	names    int
}

func embeddedRig(b *testing.B, sync bool, opts ...embedded.Option) *rig {
	s := startServer(b, func(o *server.Options) { o.DontListen, o.SyncAlways = true, sync })
	conn := dial(b, "", nats.InProcessServer(s))
	return &rig{engine: openDir(b, b.TempDir(), opts...), conn: conn, js: plainClient(b, conn), replicas: 1}
}

func clusterRig(b *testing.B, settings ...string) *rig {
	conn := dial(b, proctest.StartCluster(b, settings...).URL())
	return &rig{engine: newEngine(b, conn), conn: conn, js: plainClient(b, conn), replicas: 3}
}

func onEachRig(b *testing.B, run func(*testing.B, *rig)) {
	b.Run("embedded", func(b *testing.B) { run(b, embeddedRig(b, true)) })
	b.Run("embedded-nosync", func(b *testing.B) { run(b, embeddedRig(b, false, embedded.WithoutSync())) })
	b.Run("cluster", func(b *testing.B) { run(b, clusterRig(b)) })
	b.Run("cluster-sync", func(b *testing.B) { run(b, clusterRig(b, "sync_interval: always")) })
}

func (r *rig) name() string {
	r.names++
	return fmt.Sprint("s", r.names)
}

func rawStream(b *testing.B, e *stream.Engine, name string, partitions int) *stream.Stream[[]byte] {
	return openStream(b, e, name, stream.Config[[]byte]{Partitions: partitions, Codec: rawCodec{}, MaxEvents: 100_000_000})
}

func (r *rig) stream(b *testing.B, partitions int) *stream.Stream[[]byte] {
	return rawStream(b, r.engine, r.name(), partitions)
}

// plainStream returns a new JetStream stream whose name is its subject.
func (r *rig) plainStream(b *testing.B) string {
	name := r.name()
	must(r.js.CreateStream(patient(b), jetstream.StreamConfig{Name: name, Replicas: r.replicas, AllowAtomicPublish: true}))(b)
	return name
}

const batch = 1000

// check is for timed loops, where require would cost more than the call that it checks.
func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func appendBatches(b *testing.B, s *stream.Stream[[]byte], events int) {
	messages := slices.Repeat([]stream.Message[[]byte]{{Value: payload}}, batch)
	for range events / batch {
		must(s.AppendMessages(b.Context(), messages...))(b)
	}
}

func (r *rig) publishAtomic(b *testing.B, subject string, events int) {
	m := nats.NewMsg(subject)
	m.Data = payload
	for i := range events {
		m.Header.Set("Nats-Batch-Id", strconv.Itoa(i/batch))
		m.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i%batch+1))
		if i%batch < batch-1 {
			check(b, r.conn.PublishMsg(m))
			continue
		}
		m.Header.Set("Nats-Batch-Commit", "1")
		must(r.js.PublishMsg(patient(b), m))(b)
		m.Header.Del("Nats-Batch-Commit")
	}
}

func (r *rig) publishAsync(b *testing.B, subject string, events int) {
	acks := make([]jetstream.PubAckFuture, batch)
	for range events / batch {
		for i := range acks {
			acks[i] = must(r.js.PublishAsync(subject, payload))(b)
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				b.Fatal(err)
			}
		}
	}
}

// A contender prepares a turn, and returns the part to be timed, which says how many events it moved.
type contender func() (turn func() (events int))

// compare lets the contenders take turns, so that they meet the same noise. It
// reports each one's rate, and the ratio of ours to the best of the others.
func compare(b *testing.B, ours contender, plain map[string]contender) {
	events, spent := map[string]int{}, map[string]time.Duration{}
	run := func(name string, c contender) {
		turn := c()
		start := time.Now()
		events[name] += turn()
		spent[name] += time.Since(start)
	}
	for b.Loop() {
		run("engine", ours)
		for name, c := range plain {
			run(name, c)
		}
	}
	rate := func(name string) float64 {
		r := float64(events[name]) / spent[name].Seconds()
		b.ReportMetric(r, name+"/s")
		return r
	}
	best := 0.0
	for name := range plain {
		best = max(best, rate(name))
	}
	b.ReportMetric(rate("engine")/best, "ratio")
	b.ReportMetric(0, "ns/op")
}

// The plain client has two ways to send a batch. Which is faster depends on the server's settings.
func BenchmarkBatchedAppend(b *testing.B) {
	const events = 20 * batch
	onEachRig(b, func(b *testing.B, r *rig) {
		compare(b, func() func() int {
			s := r.stream(b, 1)
			return func() int { appendBatches(b, s, events); return events }
		}, map[string]contender{
			"atomic": func() func() int {
				subject := r.plainStream(b)
				return func() int { r.publishAtomic(b, subject, events); return events }
			},
			"async": func() func() int {
				subject := r.plainStream(b)
				return func() int { r.publishAsync(b, subject, events/4); return events / 4 }
			},
		})
	})
}

func consumeAll(b *testing.B, g *stream.Group[[]byte], events int) {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var handled atomic.Int64
	require.NoError(b, g.Consume(ctx, func(context.Context, stream.Record[[]byte]) error {
		if handled.Add(1) == int64(events) {
			stop()
		}
		return nil
	}))
}

func BenchmarkGroupConsumption(b *testing.B) {
	const events = 50 * batch
	onEachRig(b, func(b *testing.B, r *rig) {
		s, subject := r.stream(b, 1), r.plainStream(b)
		appendBatches(b, s, events)
		r.publishAtomic(b, subject, events)
		plain := func(policy jetstream.AckPolicy, ackEvery int) contender {
			return func() func() int {
				config := jetstream.ConsumerConfig{Durable: r.name(), AckPolicy: policy, MaxAckPending: -1}
				c := must(r.js.CreateConsumer(patient(b), subject, config))(b)
				must(c.Info(patient(b)))(b) // A pull is lost if it comes before the consumer's leader is listening.
				return func() int {
					messages := must(c.Messages(jetstream.PullMaxMessages(2 * batch)))(b)
					defer messages.Stop()
					for n := 1; n < events; n++ {
						if m := must(messages.Next())(b); n%ackEvery == 0 {
							check(b, m.Ack())
						}
					}
					require.NoError(b, must(messages.Next())(b).DoubleAck(patient(b)))
					return events
				}
			}
		}
		compare(b, func() func() int {
			g := openGroup(b, s, r.name())
			return func() int { consumeAll(b, g, events); return events }
		}, map[string]contender{"ack-each": plain(jetstream.AckExplicitPolicy, 1), "ack-batch": plain(jetstream.AckAllPolicy, batch)})
	})
}

// crowd has 256 goroutines call send, one call at a time each, for half a second.
func crowd(b *testing.B, send func(n int) error) func() int {
	return func() int {
		var sent atomic.Int64
		var wg sync.WaitGroup
		end := time.Now().Add(time.Second / 2)
		for range 256 {
			wg.Go(func() {
				for time.Now().Before(end) {
					if err := send(int(sent.Add(1))); err != nil {
						b.Error(err)
					}
				}
			})
		}
		wg.Wait()
		return int(sent.Load())
	}
}

func BenchmarkConcurrentSyncedAppends(b *testing.B) {
	for _, partitions := range []int{1, 8} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			r := embeddedRig(b, true)
			s, subjects := r.stream(b, partitions), make([]string, partitions)
			for i := range subjects {
				subjects[i] = r.plainStream(b)
			}
			compare(b, func() func() int {
				return crowd(b, func(int) error {
					_, err := s.Append(b.Context(), payload)
					return err
				})
			}, map[string]contender{"plain": func() func() int {
				return crowd(b, func(n int) error {
					_, err := r.js.Publish(b.Context(), subjects[n%partitions], payload)
					return err
				})
			}})
		})
	}
}

// Events are due once a millisecond whatever became of the earlier ones, and
// each is timed from when it was due.
func BenchmarkLatency(b *testing.B) {
	const events = 1000
	onEachRig(b, func(b *testing.B, r *rig) {
		s := openStream(b, r.engine, "latency", stream.Config[time.Time]{Partitions: 4})
		g := openGroup(b, s, "g")
		handled := make(chan time.Duration, events)
		ctx, stop := context.WithCancel(b.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer stop()
		wg.Go(func() {
			_ = g.Consume(ctx, func(_ context.Context, r stream.Record[time.Time]) error {
				handled <- time.Since(r.Value)
				return nil
			})
		})
		second := func() (latencies []time.Duration) {
			for i, start := 0, time.Now(); i < events; i++ {
				due := start.Add(time.Duration(i) * time.Millisecond)
				time.Sleep(time.Until(due))
				wg.Go(func() {
					if _, err := s.Append(b.Context(), due); err != nil {
						b.Error(err)
						handled <- 0
					}
				})
			}
			for range events {
				latencies = append(latencies, <-handled)
			}
			return latencies
		}
		second() // The member joins.
		var all []time.Duration
		for b.Loop() {
			all = append(all, second()...)
		}
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, "p50-ms")
		b.ReportMetric(all[len(all)*99/100].Seconds()*1000, "p99-ms")
		b.ReportMetric(0, "ns/op")
	})
}

// Every event is within the dedupe window, which is the worst case for opening.
func BenchmarkOpenAndCatchUp(b *testing.B) {
	for _, events := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("events=", events), func(b *testing.B) {
			dir := b.TempDir()
			e := openDir(b, dir)
			appendBatches(b, rawStream(b, e, "s", 1), events)
			require.NoError(b, e.Close())
			var opening, catchingUp time.Duration
			for round := 0; b.Loop(); round++ {
				start := time.Now()
				e := openDir(b, dir)
				g := openGroup(b, rawStream(b, e, "s", 1), strconv.Itoa(round))
				opened := time.Now()
				consumeAll(b, g, events)
				opening, catchingUp = opening+opened.Sub(start), catchingUp+time.Since(opened)
				require.NoError(b, e.Close())
			}
			b.ReportMetric(opening.Seconds()*1000/float64(b.N), "open-ms")
			b.ReportMetric(catchingUp.Seconds()*1000/float64(b.N), "catch-up-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}
