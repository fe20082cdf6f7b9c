package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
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
	notImplemented   = kind{http.StatusNotImplemented, "not-implemented"}
	overloaded       = kind{http.StatusServiceUnavailable, "overloaded"}
	closing          = kind{http.StatusServiceUnavailable, "closing"}
	unavailable      = kind{http.StatusServiceUnavailable, "unavailable"}
)

var errClosing = closing.because("the gateway is shutting down")

func (k kind) because(format string, args ...any) *problem {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = shorten(text, maxQuote)
		}
	}
	return &problem{Title: http.StatusText(k.status), Status: k.status, Code: k.code, Detail: fmt.Sprintf(format, args...)}
}

// What a problem echoes of a request is cut to these many bytes.
const (
	maxQuote  = 500
	maxDetail = 1000
	maxField  = 500
)

// shorten cuts the middle out of a long text, whose ends tend to say what is wrong and where.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2], "") + "…" + strings.ToValidUTF8(text[len(text)-limit/2:], "")
}

// short returns the problem as it is sent. A field whose pointer is too long
// gives way to the nearest that encloses it.
func (p *problem) short() problem {
	s := *p
	s.Detail = shorten(p.Detail, maxDetail)
	if len(p.Field) > maxField {
		s.Field = p.Field[:max(strings.LastIndexByte(p.Field[:maxField+1], '/'), 0)]
	}
	return s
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
	body := append(encode(p.short()), '\n')
	w.Header().Set("Content-Length", strconv.Itoa(len(body))) // so that it is whole when flushed
	startJSON(w, p.Status, "application/problem+json")
	_, _ = w.Write(body)
}

// kinds classifies the errors of the bus and the engine. The first that matches counts.
var kinds = []struct {
	err error
	kind
}{
	{ErrUnauthenticated, unauthenticated}, // as the cause with which a program ends a request
	{stream.ErrNotFound, notFound},
	{stream.ErrNotOwner, notOwner},
	{stream.ErrFull, full},
	{stream.ErrInvalid, invalid},
	{stream.ErrTooLarge, tooLarge},
	{stream.ErrConfigMismatch, conflict},
	{stream.ErrGroupActive, conflict},
	{stream.ErrExists, conflict},
	{errors.ErrUnsupported, notImplemented},
	{stream.ErrClosed, closing},
	{eventbus.ErrClosed, closing},
	{context.DeadlineExceeded, unavailable},
	{context.Canceled, unavailable},
}

var clientTerms = strings.NewReplacer(
	"set OnFull to DropOldest", "set on_full to drop-oldest, both with PATCH "+streamPath,
	"redrive or discard some", "requeue some with POST "+groupPath+"/requeue, discard some with DELETE "+letterPath+
		", or raise max_dead_letters with PATCH "+groupPath,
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
