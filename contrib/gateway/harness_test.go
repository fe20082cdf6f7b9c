package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// pipes is a network in memory, on which a real server and client can run in a
// synctest bubble. It has no buffers, so a client that stops reading is felt at once.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error   { p.once.Do(func() { close(p.closed) }); return nil }
func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case p.conns <- server:
		return client, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// A site is a gateway behind a server, with a client.
type site struct {
	t       *testing.T
	engine  *stream.Engine
	bus     *eventbus.Bus
	orders  *eventbus.Topic[Order]
	gateway *gateway.Gateway
	server  *http.Server
	network *pipes
	client  *http.Client
}

// inBubble runs a test with a fake clock on a site that allows everything.
func inBubble(t *testing.T, test func(*testing.T, *site), opts ...gateway.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t, newEngine(t), gateway.AllowAll, opts...)) })
}

func newEngine(t *testing.T, opts ...stream.Option) *stream.Engine {
	engine := stream.Memory(opts...)
	t.Cleanup(func() { assert.NoError(t, engine.Close()) })
	return engine
}

// newSite exposes an engine, the typed topic "orders" and the untyped one "raw".
func newSite(t *testing.T, engine *stream.Engine, authorize gateway.Authorizer, opts ...gateway.Option) *site {
	s := &site{t: t, engine: engine, bus: eventbus.New()}
	raw, err := eventbus.NewTopic[json.RawMessage](s.bus, "raw")
	require.NoError(t, err)
	s.orders, err = eventbus.NewTopic[Order](s.bus, "orders")
	require.NoError(t, err)
	s.gateway, err = gateway.New(authorize, append(opts, gateway.WithStreams(engine), gateway.WithTopic(s.orders), gateway.WithTopic(raw))...)
	require.NoError(t, err)
	s.serve(&http.Server{})
	return s
}

// serve puts the gateway behind a server, and points the client at it.
func (s *site) serve(server *http.Server) {
	network := &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	client := &http.Client{Transport: &http.Transport{DialContext: network.dial, Protocols: server.Protocols}}
	s.server, s.network, s.client, server.Handler = server, network, client, s.gateway
	var serving sync.WaitGroup
	serving.Go(func() { assert.ErrorIs(s.t, server.Serve(network), http.ErrServerClosed) })
	s.t.Cleanup(func() {
		assert.NoError(s.t, s.gateway.Close())
		client.CloseIdleConnections()
		assert.NoError(s.t, server.Shutdown(context.Background()))
		serving.Wait()
	})
}

// peer returns another gateway on the same engine.
func (s *site) peer() *site { return newSite(s.t, s.engine, gateway.AllowAll) }

// request makes one from a line such as "GET /v1/health", and headers such as "Origin: null".
func (s *site) request(line, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, "http://localhost"+path, strings.NewReader(body))
	require.NoError(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Add(name, value); name == "Host" {
			req.Host = value
		}
	}
	return req
}

type response struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// do also checks that the response is as the OpenAPI file says.
func (s *site) do(line, body string, headers ...string) response {
	s.t.Helper()
	req := s.request(line, body, headers...)
	resp, err := s.client.Do(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	r := response{s.t, resp.StatusCode, resp.Header, string(data)}
	checkResponse(s.t, req, body, r)
	return r
}

func (s *site) ok(line, body string, headers ...string) response {
	s.t.Helper()
	r := s.do(line, body, headers...)
	require.Less(s.t, r.status, 300, "%s: %s", line, r.body)
	return r
}

func (s *site) appendAfter(d time.Duration, value string) (wait func()) {
	var appending sync.WaitGroup
	appending.Go(func() {
		time.Sleep(d)
		s.ok("POST "+eventsS, value)
	})
	return appending.Wait
}

func decode[T any](t *testing.T, data string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(data), &v), data)
	return v
}

type problem struct {
	Code, Detail, Field  string
	Status, Line, Column int
	Index                *int
	Receipts             []position
}

// refused checks a problem's status and code, and that it mentions a cause.
func (r response) refused(status int, code, mention string) problem {
	r.t.Helper()
	require.Equal(r.t, status, r.status, r.body)
	assert.Equal(r.t, "application/problem+json", r.header.Get("Content-Type"))
	p := decode[problem](r.t, r.body)
	assert.Equal(r.t, status, p.Status)
	assert.Equal(r.t, code, p.Code)
	assert.Contains(r.t, p.Detail, mention)
	return p
}

type position struct{ Partition, Offset int }

type event struct {
	position
	Key, ID, Time, Cause string
	Headers              map[string]string
	Value                json.RawMessage
	Base64               []byte `json:"value_base64"`
	Attempt, Lost        int
	Unfiltered           bool
}

func values(events []event) []string {
	list := []string{}
	for _, e := range events {
		list = append(list, string(e.Value))
	}
	return list
}

// lines returns a batch of the numbers from one up to another.
func lines(from, to int) string {
	var b strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&b, "{\"value\":%d}\n", n)
	}
	return b.String()
}

// A source is a client of an event stream.
type source struct {
	t      *testing.T
	body   io.Closer
	lines  *bufio.Reader
	topic  bool
	lastID string
	retry  string
}

type sse struct{ name, data string }

func (s *site) open(path string, headers ...string) *source {
	s.t.Helper()
	resp, err := s.client.Do(s.request("GET "+path, "", headers...)) //nolint:bodyclose // the source owns it
	require.NoError(s.t, err)
	src := newSource(s.t, resp)
	src.topic = strings.HasPrefix(path, "/v1/topics/")
	return src
}

func newSource(t *testing.T, resp *http.Response) *source {
	t.Helper()
	t.Cleanup(func() { resp.Body.Close() })
	require.Equal(t, http.StatusOK, resp.StatusCode)
	require.Equal(t, "text/event-stream", resp.Header.Get("Content-Type"))
	return &source{t: t, body: resp.Body, lines: bufio.NewReader(resp.Body)}
}

// listen opens an event stream and waits until it is ready.
func (s *site) listen(path string, headers ...string) *source {
	s.t.Helper()
	src := s.open(path, headers...)
	src.expect("ready")
	return src
}

func (s *source) read() (e sse, err error) {
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return sse{}, err
		}
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "":
			return e, nil
		case "event":
			e.name = value
		case "data":
			e.data += value
		case "id":
			s.lastID = value
		case "retry":
			s.retry = value
		}
	}
}

// expect returns the data of the next event, which must have the name.
func (s *source) expect(name string) string {
	s.t.Helper()
	e, err := s.read()
	require.NoError(s.t, err)
	require.Equal(s.t, name, e.name, e.data)
	checkEvent(s.t, e, s.topic)
	return e.data
}

func (s *source) take(n int) (events []event) {
	s.t.Helper()
	for range n {
		events = append(events, decode[event](s.t, s.expect("")))
	}
	return events
}

func (s *source) ends(reason string) {
	s.t.Helper()
	assert.Equal(s.t, reason, decode[struct{ Reason string }](s.t, s.expect("end")).Reason)
	_, err := s.read()
	assert.ErrorIs(s.t, err, io.EOF)
}

// stored returns the events of a stream.
func (s *site) stored(name string, query ...string) (events []event) {
	s.t.Helper()
	src := s.listen("/v1/streams/" + name + "/events?follow=false&" + strings.Join(query, "&"))
	for {
		e, err := src.read()
		if errors.Is(err, io.EOF) {
			return events
		}
		require.NoError(s.t, err)
		if checkEvent(s.t, e, false); e.name == "" {
			events = append(events, decode[event](s.t, e.data))
		}
	}
}
