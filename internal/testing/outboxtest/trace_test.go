package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

func TestATraceContinuesFromAddToTheHandler(t *testing.T) {
	provider := sdktrace.NewTracerProvider()
	traced := otelbus.WithTracerProvider(provider)
	for name, relay := range map[string]func(*testing.T, orders[order], func(context.Context)){
		"ToStream": func(t *testing.T, o orders[order], handle func(context.Context)) {
			e := quietEngine(t, otelbus.Engine(traced))
			s, err := stream.Open(t.Context(), e, "orders", stream.Config[order]{})
			require.NoError(t, err)
			g, err := s.Group(t.Context(), "billing", stream.GroupConfig[order]{})
			require.NoError(t, err)
			o.toStream(e)
			start(t, func(ctx context.Context) error {
				return g.Consume(ctx, func(ctx context.Context, _ stream.Record[order]) error { handle(ctx); return nil })
			})
		},
		"ToTopic": func(t *testing.T, o orders[order], handle func(context.Context)) {
			topic := quietTopic[order](t, otelbus.Bus(traced))
			_, err := topic.Subscribe(func(ctx context.Context, _ order) error { handle(ctx); return nil })
			require.NoError(t, err)
			start(t, func(ctx context.Context) error { return o.ToTopic(ctx, topic) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDatabase(t, func(t *testing.T, d *database) {
				const foreign = "0123456789abcdef0123456789abcdef"
				ctx, request := provider.Tracer("test").Start(t.Context(), "request")
				defer request.End()
				ms := numbered(0, 1, 2)
				ms[0].Headers = map[string]string{}
				ms[1].Headers = map[string]string{"traceparent": "00-" + foreign + "-0123456789abcdef-01"}
				ms[2].Headers = map[string]string{}
				for i := range 64 {
					ms[2].Headers[fmt.Sprint(i)] = ""
				}
				o := newOrders(t, d)
				d.inTx(t, func(tx *sql.Tx) error { return o.Add(ctx, tx, ms...) })
				assert.Empty(t, ms[0].Headers, "the caller's map is untouched")

				traces := make(chan string, 100)
				relay(t, o, func(ctx context.Context) { traces <- trace.SpanContextFromContext(ctx).TraceID().String() })
				eventually(t, "all are handled", func() bool { return len(traces) >= len(ms) })
				own := request.SpanContext().TraceID().String()
				assert.Equal(t, own, <-traces)
				assert.Equal(t, foreign, <-traces, "a message keeps the trace that it has")
				assert.NotEqual(t, own, <-traces, "a message with no room goes without")
			})
		})
	}
}
