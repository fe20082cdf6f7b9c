package gateway

import (
	"bufio"
	"context"
	"net/http"
	"slices"
	"time"
)

// checkNamed refuses a transfer unless the caller may have each of the streams that it names.
func (g *Gateway) checkNamed(c *call, names []string) error {
	for _, name := range names {
		if p := g.ask(c.r, Access{Action: c.Action, Name: name}); p != nil {
			return p
		}
		if err := g.streams.check(name); err != nil {
			return err
		}
	}
	return nil
}

// beginTransfer takes a place among the transfers, which the caller must release.
func (g *Gateway) beginTransfer() error {
	if !g.transfers.TryAcquire(1) {
		return overloaded.because("the gateway is at its limit of %d backups and restores at once", g.limits.Transfers)
	}
	return nil
}

// streamsToBackUp never returns none, which the engine would take for all of its
// own. Nor does it leave any out, since the backup would pass for a whole one.
func (g *Gateway) streamsToBackUp(c *call) ([]string, error) {
	if names := c.query["stream"]; len(names) > 0 {
		return names, g.checkNamed(c, names)
	}
	if p := g.ask(c.r, Access{Action: List}); p != nil {
		return nil, p
	}
	ctx, cancel := g.timed(c.ctx)
	defer cancel()
	names, err := g.streams.names(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, notFound.because("there are no streams to back up")
	case slices.ContainsFunc(names, func(name string) bool { return !g.allows(c, Backup, name) }):
		return nil, forbidden.because("the action %q is not allowed on every stream; name those that you want, as in ?stream=a&stream=b", Backup)
	}
	return names, nil
}

func (g *Gateway) backUp(c *call) error {
	names, err := g.streamsToBackUp(c)
	if err != nil {
		return err
	}
	if err := g.beginTransfer(); err != nil {
		return err
	}
	defer g.transfers.Release(1)
	liftWriteDeadline(c)
	w := &backupWriter{call: c}
	defer w.close()
	buffered := bufio.NewWriterSize(w, rearmBytes) // so that an early failure can still be told
	if err = g.streams.engine.Backup(c.ctx, buffered, names...); err == nil {
		err = buffered.Flush()
	}
	if err != nil && w.out != nil {
		g.log().Warn("gateway: a backup was broken off", "error", err)
		panic(http.ErrAbortHandler) // a response that ended in good order would look whole
	}
	return transferError(c, err)
}

// liftWriteDeadline lifts that of the server, since the engine may work for long before there is anything to say.
func liftWriteDeadline(c *call) { _ = http.NewResponseController(c.w).SetWriteDeadline(time.Time{}) }

// transferError says why a transfer was ended, rather than how the engine took that.
func transferError(c *call, err error) error {
	if cause := context.Cause(c.ctx); err != nil && cause != nil {
		return cause
	}
	return err
}

// A backupWriter begins a response with its first write.
type backupWriter struct {
	call *call
	out  *output // nil until then
}

func (w *backupWriter) Write(p []byte) (int, error) {
	if w.out == nil {
		h := w.call.w.Header()
		h.Set("Content-Type", "application/x-tar")
		h.Set("Content-Disposition", `attachment; filename="eventbus-backup.tar"`)
		h.Set("Cache-Control", "no-store")
		h.Set("X-Accel-Buffering", "no")
		w.out = w.call.output()
	}
	w.out.arm()
	if w.out.write(p); w.out.err != nil {
		return 0, w.out.err
	}
	w.out.setDeadline(time.Time{}, false) // the engine may be long about the next stream
	return len(p), nil
}

func (w *backupWriter) close() {
	if w.out != nil {
		w.out.close()
	}
}
