package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// A problem is an error as the client sees it (RFC 9457).
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`

	Field    string    `json:"field,omitempty"` // a JSON Pointer into the value
	Line     int       `json:"line,omitempty"`  // of the body or the filter, from 1
	Column   int       `json:"column,omitempty"`
	Index    *int      `json:"index,omitempty"`    // of the event in a batch, from 0
	Receipts []receipt `json:"receipts,omitempty"` // of the events of a batch that are stored
}

// A kind is a code that clients can rely on, with its status.
type kind struct {
	status int
	code   string
}

var (
	invalid          = kind{http.StatusBadRequest, "invalid"}
	invalidJSON      = kind{http.StatusBadRequest, "invalid-json"}
	invalidFilter    = kind{http.StatusBadRequest, "invalid-filter"}
	unauthenticated  = kind{http.StatusUnauthorized, "unauthenticated"}
	forbidden        = kind{http.StatusForbidden, "forbidden"}
	forbiddenOrigin  = kind{http.StatusForbidden, "forbidden-origin"}
	notFound         = kind{http.StatusNotFound, "not-found"}
	unknownMember    = kind{http.StatusNotFound, "unknown-member"}
	methodNotAllowed = kind{http.StatusMethodNotAllowed, "method-not-allowed"}
	bodyTimeout      = kind{http.StatusRequestTimeout, "body-timeout"}
	conflict         = kind{http.StatusConflict, "conflict"}
	notOwner         = kind{http.StatusConflict, "not-owner"}
	quota            = kind{http.StatusConflict, "quota"}
	tooLarge         = kind{http.StatusRequestEntityTooLarge, "too-large"}
	unsupported      = kind{http.StatusUnsupportedMediaType, "unsupported"}
	invalidEvent     = kind{http.StatusUnprocessableEntity, "invalid-event"}
	full             = kind{http.StatusTooManyRequests, "full"}
	tooSlow          = kind{http.StatusTooManyRequests, "too-slow"}
	internal         = kind{http.StatusInternalServerError, "internal"}
	overloaded       = kind{http.StatusServiceUnavailable, "overloaded"}
	closing          = kind{http.StatusServiceUnavailable, "closing"}
	unavailable      = kind{http.StatusServiceUnavailable, "unavailable"}
)

var errClosing = closing.because("the gateway is shutting down")

func (k kind) because(format string, args ...any) *problem {
	return &problem{Title: http.StatusText(k.status), Status: k.status, Code: k.code, Detail: fmt.Sprintf(format, args...)}
}

func (k kind) is(err error) bool {
	var p *problem
	return errors.As(err, &p) && p.Code == k.code
}

func (p *problem) Error() string { return p.Detail }

// passing reports whether the same request may succeed later.
func (p *problem) passing() bool {
	return p.Status == http.StatusServiceUnavailable || p.Status == http.StatusTooManyRequests
}

func (p *problem) write(w http.ResponseWriter) {
	switch {
	case p.passing():
		w.Header().Set("Retry-After", "1")
	case p.Status == http.StatusUnauthorized:
		w.Header().Add("WWW-Authenticate", `Bearer realm="eventbus"`)
	}
	startJSON(w, p.Status, "application/problem+json")
	_, _ = w.Write(append(encode(p), '\n'))
}

// kinds classifies the errors of the bus and the engine. The first that matches counts.
var kinds = []struct {
	err error
	kind
}{
	{stream.ErrNotFound, notFound},
	{stream.ErrNotOwner, notOwner},
	{stream.ErrFull, full},
	{stream.ErrInvalid, invalid},
	{stream.ErrTooLarge, tooLarge},
	{stream.ErrConfigMismatch, conflict},
	{stream.ErrGroupActive, conflict},
	{stream.ErrClosed, closing},
	{eventbus.ErrClosed, closing},
	{context.DeadlineExceeded, unavailable},
	{context.Canceled, unavailable},
}

var clientTerms = strings.NewReplacer(
	"MaxEvents", "max_events", "OnFull", "on_full", "DropOldest", "drop-oldest", "Attempts", "attempts",
	"MaxBackoff", "max_backoff", "Backoff", "backoff", "MaxDeadLetters", "max_dead_letters",
	context.DeadlineExceeded.Error(), "the request's time ran out",
)

// inClientTerms names settings as a request does, where the engine names Go
// fields. The quoted names of the stream and the group come first, and stay.
func inClientTerms(err error) string {
	text := err.Error()
	cause := strings.LastIndexByte(text, '"') + 1
	return text[:cause] + clientTerms.Replace(text[cause:])
}

// explain returns a problem for err, which the caller may add to.
func (g *Gateway) explain(err error) *problem {
	var p *problem
	if errors.As(err, &p) {
		own := *p
		return &own
	}
	for _, k := range kinds {
		if errors.Is(err, k.err) {
			return k.because("%s", inClientTerms(err))
		}
	}
	// Its text may name the store's hosts and files.
	g.log().Error("gateway: a request failed", "error", err)
	return unavailable.because("the store failed; the server's log has the cause")
}
