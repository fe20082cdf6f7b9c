package gateway_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/internal/backupfile"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/stream"
)

// An archiver stands in for an engine that has backups. Its own hold the streams'
// names, and padding. The server's tests use real ones.
type archiver struct {
	memory.Driver
	padding  int
	work     time.Duration // in the middle of a backup, and after a restore has read its body
	fault    error         // after that
	restored []string
}

func (a *archiver) labour(ctx context.Context) error {
	select {
	case <-time.After(a.work):
		return a.fault
	case <-ctx.Done():
		return ctx.Err()
	}
}

// backupOf returns a backup that has nothing but the names.
func backupOf(names ...string) string {
	var b strings.Builder
	w, err := backupfile.NewWriter(context.Background(), &b, backupfile.Manifest{Streams: names})
	if err != nil || w.Finish() != nil {
		panic("a strings.Builder does not fail")
	}
	return b.String()
}

func (a *archiver) Backup(ctx context.Context, w io.Writer, names []string) error {
	if _, err := io.WriteString(w, backupOf(names...)+strings.Repeat("x", a.padding)); err != nil {
		return err
	}
	return a.labour(ctx)
}

func (a *archiver) Restore(ctx context.Context, r io.Reader, names []string) error {
	manifest, r, err := backupfile.Peek(r)
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, r); err != nil {
		return err
	}
	if len(names) == 0 {
		names = manifest.Streams
	}
	if err = a.labour(ctx); err == nil {
		a.restored = append(a.restored, names...)
	}
	return err
}

func withArchiver(t *testing.T, authorize gateway.Authorizer, test func(*testing.T, *site, *archiver), opts ...gateway.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		a := new(archiver)
		engine := stream.NewEngine(a)
		t.Cleanup(func() { assert.NoError(t, engine.Close()) })
		test(t, newSite(t, engine, authorize, opts...), a)
	})
}

func TestTransfersAreBoundByNeitherTheBodyLimitNorAnyTimeout(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		withArchiver(t, gateway.AllowAll, func(t *testing.T, s *site, a *archiver) {
			protocols := new(http.Protocols)
			protocols.SetHTTP1(!http2)
			protocols.SetUnencryptedHTTP2(http2)
			s.serve(&http.Server{Protocols: protocols, ReadTimeout: time.Minute, WriteTimeout: time.Minute})
			s.ok("PUT "+streamS, "")
			a.padding, a.work = 300<<10, time.Hour
			backup := s.ok("GET /v1/backup", "").body
			require.Len(t, backup, len(backupOf("s"))+a.padding)
			assert.JSONEq(t, `{"streams":[{"name":"s"}]}`, s.ok("POST /v1/restore", backup).body)
		}, gateway.WithLimits(gateway.Limits{Body: 1024}))
	}
}

func TestABackupThatFailsDoesNotLookWhole(t *testing.T) {
	withArchiver(t, gateway.AllowAll, func(t *testing.T, s *site, a *archiver) {
		s.do("GET /v1/backup", "").refused(404, "not-found", "no streams")
		s.ok("PUT "+streamS, "")
		a.fault = errors.New("the disk is gone")
		s.do("GET /v1/backup", "").refused(503, "unavailable", "log")

		a.padding = 300 << 10
		resp, err := s.client.Do(s.request("GET /v1/backup", ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestTransfersAreLimitedInNumberAndEndWithTheGateway(t *testing.T) {
	withArchiver(t, gateway.AllowAll, func(_ *testing.T, s *site, a *archiver) {
		s.ok("PUT "+streamS, "")
		a.work = time.Hour
		var running sync.WaitGroup
		running.Go(func() { s.do("GET /v1/backup", "").refused(503, "closing", "") })
		running.Go(func() { s.do("POST /v1/restore", backupOf("b")).refused(503, "closing", "") })
		synctest.Wait()
		s.do("GET /v1/backup", "").refused(503, "overloaded", "2 backups")
		s.do("POST /v1/restore", backupOf("c")).refused(503, "overloaded", "2 backups")
		s.ok("POST "+eventsS, "1")
		require.NoError(s.t, s.gateway.Close())
		running.Wait()
	})
}

func TestAClientThatStallsLosesItsTransfer(t *testing.T) {
	withArchiver(t, gateway.AllowAll, func(t *testing.T, s *site, a *archiver) {
		s.ok("PUT "+streamS, "")
		a.padding = 300 << 10
		unread, err := s.client.Do(s.request("GET /v1/backup", ""))
		require.NoError(t, err)
		defer unread.Body.Close()
		time.Sleep(11 * time.Second)

		body, sender := io.Pipe()
		defer sender.Close()
		req := s.request("POST /v1/restore", "")
		req.Body, req.GetBody, req.ContentLength = body, nil, 1<<20
		go func() { _, _ = io.WriteString(sender, backupOf("b")) }()
		resp, err := s.client.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusRequestTimeout, resp.StatusCode)
		assert.Empty(t, a.restored)
	}, gateway.WithLimits(gateway.Limits{Transfers: 1}))
}

func TestATransferIsAuthorisedForEachOfItsStreams(t *testing.T) {
	tenant := func(r *http.Request, a gateway.Access) error {
		if gateway.Token(r) == "root" || a.Name == "" || strings.HasPrefix(a.Name, "mine") {
			return nil
		}
		return errors.New("no")
	}
	withArchiver(t, tenant, func(t *testing.T, s *site, a *archiver) {
		s.ok("PUT /v1/streams/mine", "")
		s.ok("PUT /v1/streams/theirs", "", "Authorization: Bearer root")
		assert.NotContains(t, s.do("GET /v1/backup", "").refused(403, "forbidden", "?stream=").Detail, "theirs")
		s.do("GET /v1/backup?stream=mine&stream=theirs", "").refused(403, "forbidden", "theirs")
		assert.Equal(t, backupOf("mine"), s.ok("GET /v1/backup?stream=mine", "").body)

		s.do("POST /v1/restore", backupOf("mine2", "theirs2")).refused(403, "forbidden", "theirs2")
		s.do("POST /v1/restore?stream=theirs2", backupOf("mine2", "theirs2")).refused(403, "forbidden", "theirs2")
		s.do("POST /v1/restore", backupOf("mine2", "mine3")).refused(409, "quota", "4 streams")
		s.ok("POST /v1/restore?stream=mine2", backupOf("mine2", "theirs2"))
		assert.Equal(t, []string{"mine2"}, a.restored)

		s.do("POST /v1/restore", "{}").refused(400, "invalid", "not a backup")
		a.fault = stream.ErrExists
		s.do("POST /v1/restore", backupOf("mine")).refused(409, "conflict", "DELETE /v1/streams/{name}")
	}, gateway.WithLimits(gateway.Limits{Streams: 3}))
}

func TestATransferStaysWithinTheStreamsThatAreExposed(t *testing.T) {
	withArchiver(t, gateway.AllowAll, func(t *testing.T, s *site, a *archiver) {
		s.ok("PUT "+streamS, "")
		s.ok("PUT /v1/streams/private", "")
		narrow, err := gateway.New(gateway.AllowAll, gateway.WithStreams(s.engine, "s"))
		require.NoError(t, err)
		part := &site{t: t, gateway: narrow}
		part.serve(&http.Server{})
		assert.Equal(t, backupOf("s"), part.ok("GET /v1/backup", "").body)
		part.do("GET /v1/backup?stream=private", "").refused(404, "not-found", "private")
		part.do("POST /v1/restore", backupOf("other", "s")).refused(404, "not-found", "other")
		assert.Empty(t, a.restored)
	})
}

func TestTheMemoryEngineSaysThatItHasNoBackups(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.do("GET /v1/backup", "").refused(501, "not-implemented", "embedded")
		s.do("POST /v1/restore", backupOf("b")).refused(501, "not-implemented", "embedded")
	})
}
