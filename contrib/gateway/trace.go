package gateway

import (
	"context"
	"net/http"
	"regexp"
	"strings"

	"github.com/eventbus/eventbus/internal/driver"
)

// The names of W3C Trace Context and Baggage, in a request and in an event's headers.
const (
	traceParent = "traceparent"
	traceState  = "tracestate"
	baggage     = "baggage"
)

// maxBaggage is how many bytes of baggage the standard asks to be passed on.
const maxBaggage = 8192

var traceParentForm = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?$`)

// addTrace gives a message the request's trace and its baggage, each unless the
// message has its own. A malformed trace is ignored, as the standard asks.
func addTrace(m *message, h http.Header) {
	if parent := h.Get(traceParent); m.Headers[traceParent] == "" && traceParentForm.MatchString(parent) {
		setHeader(m, traceParent, parent)
		if state := strings.Join(h.Values(traceState), ","); state != "" {
			setHeader(m, traceState, state)
		}
	}
	if list := strings.Join(h.Values(baggage), ","); list != "" && m.Headers[baggage] == "" {
		addBaggage(m, list)
	}
}

// addBaggage keeps the first members of a list, as many as there is room for.
// Proxies and libraries add baggage unasked, so it must not get an event refused.
func addBaggage(m *message, list string) {
	room := driver.MaxHeaderSize - len(baggage)
	for name, value := range m.Headers {
		room -= len(name) + len(value)
	}
	if room = min(room, maxBaggage); room <= 0 || len(m.Headers) >= driver.MaxHeaders {
		return
	}
	if len(list) > room {
		list = list[:max(0, strings.LastIndexByte(list[:room+1], ','))]
	}
	if list != "" {
		setHeader(m, baggage, list)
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
	if headers[traceParent] == "" && headers[baggage] == "" {
		return ctx
	}
	trace := map[string]string{}
	for _, name := range []string{traceParent, traceState, baggage} {
		if value := headers[name]; value != "" {
			trace[name] = value
		}
	}
	return context.WithValue(ctx, traceKey{}, trace)
}

func traceFrom(ctx context.Context) map[string]string {
	trace, _ := ctx.Value(traceKey{}).(map[string]string)
	return trace
}
