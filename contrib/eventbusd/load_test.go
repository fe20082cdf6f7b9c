package main_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A load is traffic from this process to an eventbusd with default settings. Subscribers and
// publishers are spread evenly over the streams, and each has a connection of its own.
type load struct {
	streams, subscribers, publishers int
	deliveriesPerSecond              int
	duration                         time.Duration
	stored                           uint64 // events of 30 KB that each partition holds beforehand
}

type outcome struct {
	connecting, elapsed time.Duration
	latencies           []time.Duration // sorted, one for each delivery
}

// run fails unless every subscriber gets every event of its stream. Events are due on a fixed
// schedule and their latency runs from then, so a server that holds publishers up gains nothing.
func (l load) run(t testing.TB, s instance) (o outcome) {
	for i := range l.streams {
		s.createStream(i, `"on_full":"drop-oldest"`)
		if l.stored > 0 {
			batch := strings.Repeat(fmt.Sprintf(`{"value":%q}`, strings.Repeat("x", 30_000)), int(l.stored)*partitions)
			s.expect(http.StatusOK, fmt.Sprintf("POST /v1/streams/s%d/batch?routing=round-robin", i), batch)
		}
	}
	interval := time.Second * time.Duration(l.subscribers/l.streams) / time.Duration(l.deliveriesPerSecond)
	perStream := int(l.duration/interval) / l.streams
	clients := newCrowd(t, l.duration+2*patience)

	var connected, delivered atomic.Int64
	audits := make([]audit, l.subscribers)
	start := time.Now()
	for i := range audits {
		audits[i] = audit{seen: make([]bool, perStream), latencies: make([]time.Duration, 0, perStream), total: &delivered}
		copy(audits[i].offsets[:], slices.Repeat([]uint64{l.stored}, partitions))
		clients.add(func(ctx context.Context) error {
			f, _, err := s.open(ctx, eventsOf(i%l.streams))
			if err != nil {
				return err
			}
			connected.Add(1)
			return audits[i].read(f)
		})
	}
	eventually(t, "all have subscribed", func() bool { clients.check(); return connected.Load() == int64(l.subscribers) })
	o.connecting = time.Since(start)

	publishers := make([]*client, l.publishers)
	for i := range publishers {
		publishers[i] = newClient(t, s.url)
		publishers[i].expect(http.StatusOK, "GET /v1/health", "") // to connect
	}
	start = time.Now()
	for first, publisher := range publishers {
		clients.add(func(ctx context.Context) error {
			for i := first; i < perStream*l.streams; i += l.publishers {
				due := start.Add(time.Duration(i) * interval)
				sleepUntil(ctx, due)
				if err := publisher.appendTick(ctx, i%l.streams, i/l.streams, due); err != nil {
					return err
				}
			}
			return nil
		})
	}
	clients.wait()
	o.elapsed = time.Since(start)

	for _, a := range audits {
		o.latencies = append(o.latencies, a.latencies...)
	}
	slices.Sort(o.latencies)
	require.Len(t, o.latencies, l.deliveriesPerSecond*int(l.duration/time.Second))
	return o
}

func TestSoakNothingIsLostUnderLoad(t *testing.T) {
	t.Parallel()
	l := load{streams: 5, subscribers: 200, publishers: 20, deliveriesPerSecond: 4000, duration: 2 * time.Second, stored: 1}
	if soak := os.Getenv("EVENTBUS_SOAK"); soak != "" {
		l.duration = max(l.duration, must(time.ParseDuration(soak))(t).Round(time.Second))
	}
	s := serve(t)
	l.run(t, s)
	require.NotContains(t, s.stop(), "level=ERROR")
}

// BenchmarkLoad gives the figures in docs/gateway.md. It needs 3 GB, and 12,000 descriptors a process.
// EVENTBUS_SOAK sets another length than a minute.
func BenchmarkLoad(b *testing.B) {
	l := load{streams: 100, subscribers: 10_000, publishers: 1000, deliveriesPerSecond: 20_000, duration: time.Minute}
	if length := os.Getenv("EVENTBUS_SOAK"); length != "" {
		l.duration = must(time.ParseDuration(length))(b).Round(time.Second)
	}
	// A collection here stalls the subscribers for a third of a second, which is no latency of the
	// server's. So this process, and not the server, collects only when it has to.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(3 << 30))
	b.Run("empty", l.measure)
	l.stored = 25
	b.Run("stocked", l.measure)
}

func (l load) measure(b *testing.B) {
	for b.Loop() {
		s := serve(b)
		o := l.run(b, s)
		n := len(o.latencies)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(o.connecting.Seconds(), "connect-s")
		b.ReportMetric(float64(n)/o.elapsed.Seconds(), "deliveries/s")
		for unit, rank := range map[string]int{"p50-ms": n / 2, "p99-ms": n * 99 / 100, "max-ms": n - 1} {
			b.ReportMetric(o.latencies[rank].Seconds()*1000, unit)
		}
		if peak, known := s.peakMemory(); known {
			b.ReportMetric(float64(peak)/1e6, "server-MB")
		}
		s.stop()
		b.ReportMetric((s.cmd.ProcessState.UserTime() + s.cmd.ProcessState.SystemTime()).Seconds(), "server-cpu-s")
	}
}
