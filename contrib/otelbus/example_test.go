package otelbus_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

// One trace follows an order through a queue and then a stream.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	bus := eventbus.New(otelbus.Bus(otelbus.WithTracerProvider(provider)))
	engine := stream.Memory(otelbus.Engine(otelbus.WithTracerProvider(provider)))
	defer engine.Close()

	orders, _ := eventbus.NewTopic[string](bus, "orders")
	shipments, _ := stream.Open(ctx, engine, "shipments", stream.Config[string]{})
	orders.Subscribe(func(ctx context.Context, order string) error {
		_, err := shipments.Append(ctx, order)
		return err
	}, eventbus.Async(16))
	orders.Publish(ctx, "a bicycle")
	bus.Shutdown(ctx)

	couriers, _ := shipments.Group(ctx, "couriers", stream.GroupConfig[string]{})
	couriers.Consume(ctx, func(context.Context, stream.Record[string]) error {
		stop()
		return nil
	})

	first := spans.Started()[0].SpanContext()
	for _, span := range spans.Started() {
		fmt.Println(span.Name(), span.SpanContext().TraceID() == first.TraceID())
	}
	// Output:
	// publish orders true
	// process orders true
	// append shipments true
	// process shipments true
}
