package otelbus

import (
	"context"

	"go.opentelemetry.io/otel/propagation"

	"github.com/eventbus/eventbus/internal/staging"
)

// An outbox stores its events before any bus or engine sees them, so no option could carry a trace
// through it. It calls these instead, which spares it a dependency on OpenTelemetry.
func init() {
	defaults := engineHooks{telemetry: new(telemetry)}
	staging.InjectTrace = func(ctx context.Context, headers map[string]string) {
		format := defaults.format()
		if _, origin := extract(ctx, format, headers); !origin.IsValid() {
			format.Inject(ctx, propagation.MapCarrier(headers))
		}
	}
	staging.ExtractTrace = func(ctx context.Context, headers map[string]string) context.Context {
		ctx, _ = extract(ctx, defaults.format(), headers)
		return ctx
	}
}
