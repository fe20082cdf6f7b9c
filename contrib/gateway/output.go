package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// rearmBytes is how much may be written under one deadline, so that a long
// response is judged by its progress.
const rearmBytes = 64 << 10

// An output writes a response without ever waiting long for the client.
type output struct {
	w       http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	stop    func() bool
	room    int           // bytes that the current deadline still covers
	pending bool          // something is written and not flushed
	err     error         // of the first write that failed
	steps   atomic.Uint64 // counts the starts and ends of writes, so it is odd during one

	mu    sync.Mutex
	final bool // the deadline may no longer be moved
}

func (c *call) output() *output {
	o := &output{w: c.w, control: http.NewResponseController(c.w), timeout: c.limits.WriteTimeout}
	o.arm()
	o.stop = context.AfterFunc(c.open, func() { o.setDeadline(time.Now().Add(lastWrite), true) })
	return o
}

func (o *output) setDeadline(t time.Time, final bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.final {
		o.final = final
		_ = o.control.SetWriteDeadline(t) // a writer that has no deadlines is still of use
	}
}

// stuckAt reports whether a write was in progress at the given step, and still is.
func (o *output) stuckAt(step uint64) bool { return step%2 == 1 && o.steps.Load() == step }

// cut makes the write in progress fail, and all later ones. Any goroutine may call it.
func (o *output) cut() { o.setDeadline(time.Now(), true) }

func (o *output) arm() {
	o.setDeadline(time.Now().Add(o.timeout), false)
	o.room = rearmBytes
}

func (o *output) write(p []byte) {
	for len(p) > 0 && o.err == nil {
		if o.room == 0 {
			o.arm()
		}
		var n int
		o.steps.Add(1)
		o.err = errPanicked // unless Write returns; nothing may follow half an event
		n, o.err = o.w.Write(p[:min(len(p), o.room)])
		p, o.room, o.pending = p[n:], o.room-n, true
		o.steps.Add(1)
	}
}

// flush sends what has been written. It then lifts the deadline, which under
// HTTP/2 would end even an idle response.
func (o *output) flush() error {
	if o.err == nil && o.pending {
		o.err = o.control.Flush()
		o.setDeadline(time.Time{}, false)
		o.room, o.pending = 0, false
	}
	return o.err
}

// close leaves a deadline for what the server writes once the handler has returned.
func (o *output) close() {
	o.stop()
	o.setDeadline(time.Now().Add(o.timeout), true)
}

// reply ends a call with a JSON body.
func (c *call) reply(status int, body any) error { return c.replyEncoded(status, encode(body)) }

func (c *call) replyEncoded(status int, body []byte) error {
	out := c.output()
	defer out.close()
	startJSON(c.w, status, "application/json")
	out.write(append(body, '\n'))
	return nil
}

// done ends a call that has nothing to say.
func (c *call) done() error {
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func startJSON(w http.ResponseWriter, status int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
}

// marshal is [json.Marshal] without the escaping of <, > and &.
func marshal(v any) ([]byte, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	err := e.Encode(v)
	return bytes.TrimSuffix(b.Bytes(), []byte("\n")), err
}

// encode marshals one of this package's own types, which cannot fail.
func encode(v any) []byte {
	data, err := marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
