package main_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

// A tracer is the real SDK, and the steps that a trace takes through it.
type tracer struct {
	t        *testing.T
	provider *sdk.TracerProvider
	spans    *tracetest.SpanRecorder
}

func newTracer(t *testing.T) tracer {
	spans := tracetest.NewSpanRecorder()
	return tracer{t, sdk.NewTracerProvider(sdk.WithSpanProcessor(spans)), spans}
}

func (tr tracer) httpOptions(span string) []otelhttp.Option {
	return []otelhttp.Option{
		otelhttp.WithTracerProvider(tr.provider),
		otelhttp.WithPropagators(propagation.TraceContext{}),
		otelhttp.WithSpanNameFormatter(func(string, *http.Request) string { return span }),
	}
}

func (tr tracer) open(dir string) *stream.Engine {
	engine := must(embedded.Open(dir, embedded.WithEngineOptions(otelbus.Engine(otelbus.WithTracerProvider(tr.provider)))))(tr.t)
	tr.t.Cleanup(func() { engine.Close() })
	return engine
}

// order appends an event under a new root span, and checks that a follower finds the trace in it.
func (tr tracer) order(c *client) trace.TraceID {
	c.expect(http.StatusCreated, "PUT /v1/streams/orders", "")
	follower := c.subscribe("/v1/streams/orders/events")
	defer follower.Close()

	ctx, root := tr.provider.Tracer("shop").Start(tr.t.Context(), "checkout")
	defer root.End()
	c.http.Transport = otelhttp.NewTransport(c.transport, tr.httpOptions("request")...)
	require.Equal(tr.t, http.StatusOK, must(c.try(ctx, "POST /v1/streams/orders/events", "42"))(tr.t).status)

	followed := decode[struct{ Headers propagation.MapCarrier }](tr.t, must(follower.next())(tr.t).data)
	carried := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(tr.t.Context(), followed.Headers))
	assert.Equal(tr.t, root.SpanContext().TraceID(), carried.TraceID())
	return root.SpanContext().TraceID()
}

// handle opens the directory anew, and returns the span that a worker's handler runs in.
func (tr tracer) handle(dir string) (span trace.SpanContext) {
	ctx, done := context.WithTimeout(tr.t.Context(), patience)
	defer done()
	orders := must(stream.Open(ctx, tr.open(dir), "orders", stream.Config[int]{MustExist: true}))(tr.t)
	billing := must(orders.Group(ctx, "billing", stream.GroupConfig[int]{}))(tr.t)
	require.NoError(tr.t, billing.Consume(ctx, func(ctx context.Context, _ stream.Record[int]) error {
		span = trace.SpanContextFromContext(ctx)
		done()
		return nil
	}))
	return span
}

// lineages returns, for each span of a trace, the names of the spans from the root down to it.
func (tr tracer) lineages(id trace.TraceID) (all []string) {
	byID := map[trace.SpanID]sdk.ReadOnlySpan{}
	for _, s := range tr.spans.Ended() {
		if s.SpanContext().TraceID() == id {
			byID[s.SpanContext().SpanID()] = s
		}
	}
	for _, s := range byID {
		lineage := s.Name()
		for above := byID[s.Parent().SpanID()]; above != nil; above = byID[above.Parent().SpanID()] {
			lineage = above.Name() + " > " + lineage
		}
		all = append(all, lineage)
	}
	return all
}

func TestATraceCrossesTheGatewayAndADurableStream(t *testing.T) {
	t.Parallel()
	tr, dir := newTracer(t), t.TempDir()
	engine := tr.open(dir)
	gw := must(gateway.New(gateway.AllowAll, gateway.WithStreams(engine)))(t)
	server := httptest.NewServer(otelhttp.NewHandler(gw, "", tr.httpOptions("gateway")...))
	t.Cleanup(server.Close)

	id := tr.order(newClient(t, server.URL))
	require.NoError(t, gw.Close())
	require.NoError(t, engine.Close())
	server.Close() // which waits for the server's spans to end

	assert.Equal(t, id, tr.handle(dir).TraceID())
	assert.ElementsMatch(t, []string{
		"checkout",
		"checkout > request",
		"checkout > request > gateway",
		"checkout > request > gateway > append orders",
		"checkout > request > process orders",
	}, tr.lineages(id))
}

// The command exports no spans, so it must not stand between a span and its parent.
func TestATraceCrossesTheCommandUnbroken(t *testing.T) {
	t.Parallel()
	tr, dir := newTracer(t), t.TempDir()
	s := serve(t, "-data", dir)
	id := tr.order(s.client)
	s.stop()

	assert.Equal(t, id, tr.handle(dir).TraceID())
	assert.ElementsMatch(t, []string{"checkout", "checkout > request", "checkout > request > process orders"}, tr.lineages(id))
}
