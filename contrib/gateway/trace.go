package gateway

import (
	"context"
	"net/http"
	"regexp"
	"strings"
)

// The names of W3C Trace Context, in a request and in an event's headers.
const (
	traceParent = "traceparent"
	traceState  = "tracestate"
)

var traceParentForm = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?$`)

// addTrace gives a message the request's trace, unless it has one of its own.
// A malformed one is ignored, as the standard asks.
func addTrace(m *message, h http.Header) {
	parent := h.Get(traceParent)
	if parent == "" || m.Headers[traceParent] != "" || !traceParentForm.MatchString(parent) {
		return
	}
	setHeader(m, traceParent, parent)
	if state := strings.Join(h.Values(traceState), ","); state != "" {
		setHeader(m, traceState, state)
	}
}

func setHeader(m *message, name, value string) {
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers[name] = value
}

type traceKey struct{}

// withTrace lets the trace in headers cross a bus, whose events have only a
// context to carry it. It so reaches the events that handlers publish, too.
func withTrace(ctx context.Context, headers map[string]string) context.Context {
	if headers[traceParent] == "" {
		return ctx
	}
	trace := map[string]string{traceParent: headers[traceParent]}
	if state := headers[traceState]; state != "" {
		trace[traceState] = state
	}
	return context.WithValue(ctx, traceKey{}, trace)
}

func traceFrom(ctx context.Context) map[string]string {
	trace, _ := ctx.Value(traceKey{}).(map[string]string)
	return trace
}
