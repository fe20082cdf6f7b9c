package gateway

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// A client is told to reconnect after between one and three times these, so
// that those cut off together do not come back together.
const (
	usualRetry   = 500 * time.Millisecond
	refusedRetry = time.Second
)

// An eventWriter writes Server-Sent Events.
type eventWriter struct {
	*output
	head []byte
}

// openEvents answers a call with an event stream. The caller must close it.
func (c *call) openEvents(retry time.Duration) *eventWriter {
	h := c.w.Header()
	h.Set("Content-Type", "text/event-stream")
	h.Set("Cache-Control", "no-store, no-transform")
	h.Set("X-Accel-Buffering", "no") // or nginx holds events back
	e := &eventWriter{output: c.output()}
	retry += rand.N(2 * retry)
	e.write([]byte("retry: " + strconv.FormatInt(retry.Milliseconds(), 10) + "\n"))
	return e
}

// send writes one event. The name and the id may be empty, and are the
// gateway's own: they hold no line break. The data may hold anything.
func (e *eventWriter) send(name string, id, data []byte) {
	e.head = e.head[:0]
	if name != "" {
		e.head = append(append(append(e.head, "event: "...), name...), '\n')
	}
	if len(id) > 0 {
		e.head = append(append(append(e.head, "id: "...), id...), '\n')
	}
	e.head = append(e.head, "data: "...)
	e.write(e.head)
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	if bytes.IndexByte(data, '\n') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\n"), []byte("\ndata: "))
	}
	e.write(data)
	e.write(endOfEvent)
}

var endOfEvent, emptyComment = []byte("\n\n"), []byte(":\n")

// ping keeps proxies from closing an idle stream, and finds a client that is gone.
func (e *eventWriter) ping() { e.write(emptyComment) }

// end says why the stream ends.
func (e *eventWriter) end(reason, detail string) {
	e.send("end", nil, encode(struct {
		Reason string `json:"reason"`
		Detail string `json:"detail"`
	}{reason, shorten(detail, maxDetail)}))
}

// finish ends an event stream for the reason in err, or as complete.
func (g *Gateway) finish(e *eventWriter, err error) {
	switch {
	case errors.Is(e.err, http.ErrNotSupported):
		g.log().Error("gateway: cannot stream events: middleware hides the response's Flush method; give its writer an Unwrap method")
		e.err = nil // writing still works
		e.end(internal.code, "the server cannot flush its responses")
	case e.err != nil: // nobody is listening
	case err == nil:
		e.end("complete", "every event that was stored has been sent")
	default:
		p := g.explain(err)
		e.end(p.Code, p.Detail)
	}
}
