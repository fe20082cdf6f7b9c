package main

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

func errSilent(d time.Duration) error {
	return fmt.Errorf("the server was silent for %v (see --timeout)", d)
}

// A download is a response of any length, which fails once the server has been silent for too long.
// Time spent between reads does not count, so a slow pipe or a pager is not taken for a dead server.
type download struct {
	*http.Response
	silence time.Duration
	timer   *time.Timer
	cancel  context.CancelCauseFunc
}

// download starts a GET. The caller must close what it returns.
func (c *client) download(ctx context.Context, path string, silence time.Duration) (*download, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	d := &download{silence: silence, cancel: cancel, timer: time.AfterFunc(silence, func() { cancel(errSilent(silence)) })}
	defer d.timer.Stop()
	req, err := c.newRequest(ctx, http.MethodGet, path, nil)
	if err == nil {
		d.Response, err = c.send(req) //nolint:bodyclose // Close does.
	}
	if err != nil {
		cancel(err)
		return nil, err
	}
	return d, nil
}

func (d *download) Read(p []byte) (int, error) {
	d.timer.Reset(d.silence)
	defer d.timer.Stop()
	return d.Body.Read(p)
}

func (d *download) Close() error {
	defer d.cancel(nil)
	return d.Body.Close()
}
