package otelbus_test

import (
	"context"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/otelbus"
)

// BenchmarkPublish publishes to one sync handler, which is two spans and four measurements.
func BenchmarkPublish(b *testing.B) {
	sampling := func(sampler sdktrace.Sampler) eventbus.Option {
		return otelbus.Bus(newSDK(b, otelbus.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler)))).opts...)
	}
	for _, c := range []struct {
		name   string
		option eventbus.Option
	}{
		{"off", nil},
		{"no SDK", otelbus.Bus()},
		{"metrics", otelbus.Bus(newSDK(b, untraced).opts...)},
		{"unsampled", sampling(sdktrace.NeverSample())},
		{"sampled", sampling(sdktrace.AlwaysSample())},
	} {
		b.Run(c.name, func(b *testing.B) {
			topic := must(eventbus.NewTopic[int](eventbus.New(c.option), "orders"))
			must(topic.Subscribe(accept))
			b.ReportAllocs()
			for b.Loop() {
				must(topic.Publish(context.Background(), 1))
			}
		})
	}
}

// BenchmarkCollect is the worst case: a million queues, each with its own name and its own drops.
func BenchmarkCollect(b *testing.B) {
	s := newSDK(b, untraced)
	crowd(s, 1_000_000)
	s.collect()
	b.ReportAllocs()
	for b.Loop() {
		s.collect()
	}
}
