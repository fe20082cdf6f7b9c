package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/backupfile"
	"github.com/eventbus/eventbus/stream"
)

func (g *Gateway) restore(c *call) error {
	if c.mediaType() == "multipart/form-data" {
		return unsupported.because("the body is a multipart form: send the backup by itself, as curl -X POST -T does")
	}
	liftWriteDeadline(c)
	body := &backupReader{call: c}
	defer context.AfterFunc(c.ctx, func() { body.setDeadline(time.Now(), true) })()
	names, err := g.restoreFrom(c, body)
	body.setDeadline(time.Now().Add(c.limits.RequestTimeout), true) // the server may read what is left
	switch err = transferError(c, err); {
	case body.stalled:
		return bodyTimeout.because("less than %d bytes of the backup arrived in %v", rearmBytes, c.limits.RequestTimeout)
	case errors.Is(err, stream.ErrExists):
		return conflict.because("%v (with DELETE %s, or ?stream=a&stream=b)", err, streamPath)
	case err != nil:
		return err
	}
	// A backup also names the streams that were deleted while it was taken.
	ctx, cancel := g.timed(c.ctx)
	defer cancel()
	present, err := g.streams.names(ctx)
	restored := []named{}
	for _, name := range names {
		if g.streams.forget(name); err != nil || slices.Contains(present, name) {
			restored = append(restored, named{name})
		}
	}
	return c.reply(http.StatusOK, map[string][]named{"streams": restored})
}

// restoreFrom authorises every stream before the engine reads the body, which takes room on the disk.
func (g *Gateway) restoreFrom(c *call, body io.Reader) (names []string, err error) {
	chosen := slices.Compact(slices.Sorted(slices.Values(c.query["stream"])))
	if names = chosen; len(names) == 0 {
		if names, body, err = g.peekStreams(c, body); err != nil {
			return nil, err
		}
	}
	if err := g.checkRestore(c, names); err != nil {
		return nil, err
	}
	if err := g.beginTransfer(); err != nil {
		return nil, err
	}
	defer g.transfers.Release(1)
	return names, g.streams.engine.Restore(c.ctx, body, chosen...)
}

// peekStreams returns the names in a backup, and a reader of all of it. The caller
// may yet be refused, so it takes no place among the transfers.
func (g *Gateway) peekStreams(c *call, body io.Reader) (names []string, whole io.Reader, err error) {
	if p := g.ask(c.r, Access{Action: List}); p != nil {
		return nil, nil, p
	}
	if !g.peeks.TryAcquire(1) {
		return nil, nil, overloaded.because("the gateway is at its limit of %d restores that have yet to name their streams", c.limits.Transfers)
	}
	defer g.peeks.Release(1)
	manifest, whole, err := backupfile.Peek(body)
	if err == nil && len(manifest.Streams) == 0 {
		err = invalid.because("the backup holds no streams")
	}
	return manifest.Streams, whole, err
}

// checkRestore decides whether the named streams may be created from a backup.
func (g *Gateway) checkRestore(c *call, names []string) error {
	if err := g.checkNamed(c, names); err != nil {
		return err
	}
	ctx, cancel := g.timed(c.ctx)
	defer cancel()
	present, err := g.streams.names(ctx)
	if err != nil {
		return err
	}
	total := len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(present, names)))))
	if total > len(present) && total > c.limits.Streams {
		return quota.because("there would be %d streams, and the limit is %d", total, c.limits.Streams)
	}
	return nil
}

// A backupReader reads a body of any length, and judges it by its progress.
type backupReader struct {
	call    *call
	room    int // bytes that the current deadline still covers
	stalled bool

	mu    sync.Mutex
	final bool // the deadline may no longer be moved
}

func (r *backupReader) setDeadline(t time.Time, final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.final {
		r.final = final
		_ = http.NewResponseController(r.call.w).SetReadDeadline(t) // a writer that has no deadlines is still of use
	}
}

func (r *backupReader) Read(p []byte) (int, error) {
	if r.room <= 0 {
		r.setDeadline(time.Now().Add(r.call.limits.RequestTimeout), false)
		r.room = rearmBytes
	}
	n, err := r.call.r.Body.Read(p)
	r.room -= n
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		r.setDeadline(time.Time{}, true) // or it would end the request while the engine works
	case errors.Is(err, os.ErrDeadlineExceeded) && r.call.open.Err() == nil:
		r.stalled = true
	default:
		err = invalid.because("reading the backup: %v", err)
	}
	return n, err
}
