package main_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A client talks to one server, over connections of its own.
type client struct {
	test      testing.TB
	url       string
	transport *http.Transport
	http      *http.Client
}

func newClient(t testing.TB, url string) *client {
	transport := &http.Transport{ForceAttemptHTTP2: true, ResponseHeaderTimeout: patience}
	t.Cleanup(transport.CloseIdleConnections)
	return &client{t, url, transport, &http.Client{Transport: transport}}
}

// send makes a request such as "GET /v1/health", with headers such as "Origin: null".
func (c *client) send(ctx context.Context, request string, body io.Reader, headers ...string) (*http.Response, error) {
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	r.Host = r.Header.Get("Host")
	return c.http.Do(r)
}

type answer struct {
	status int
	proto  string
	header http.Header
	body   string
}

func (c *client) try(ctx context.Context, request, body string, headers ...string) (answer, error) {
	r, err := c.send(ctx, request, strings.NewReader(body), headers...)
	if err != nil {
		return answer{}, err
	}
	defer r.Body.Close()
	content, err := io.ReadAll(r.Body)
	return answer{r.StatusCode, r.Proto, r.Header, string(content)}, err
}

// expect fails the test unless the answer has the status.
func (c *client) expect(status int, request, body string, headers ...string) answer {
	c.test.Helper()
	ctx, cancel := context.WithTimeout(c.test.Context(), patience)
	defer cancel()
	a := must(c.try(ctx, request, body, headers...))(c.test)
	require.Equal(c.test, status, a.status, "%s %v: %s", request, headers, a.body)
	return a
}

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}

// An event is a Server-Sent Event.
type event struct{ name, id, data string }

// A feed is an open event stream. It ends with its context.
type feed struct {
	io.Closer
	lines *bufio.Scanner
}

// open returns once the server has said that the subscription stands, and at which cursor.
func (c *client) open(ctx context.Context, path string, headers ...string) (_ *feed, cursor string, err error) {
	r, err := c.send(ctx, "GET "+path, nil, headers...) //nolint:bodyclose // the feed owns it
	if err != nil {
		return nil, "", err
	}
	f := &feed{r.Body, bufio.NewScanner(r.Body)}
	first, err := f.next()
	if err != nil || first.name != "ready" {
		f.Close()
		return nil, "", fmt.Errorf("%s began with %s and %+v", path, r.Status, first)
	}
	return f, first.id, nil
}

func (f *feed) next() (e event, err error) {
	for f.lines.Scan() {
		switch field, value, more := strings.Cut(f.lines.Text(), ": "); {
		case field == "event":
			e.name = value
		case field == "id":
			e.id = value
		case field == "data":
			e.data += value
		case field == "" && !more && e.data != "":
			return e, nil
		}
	}
	if err := f.lines.Err(); err != nil {
		return event{}, err
	}
	return event{}, io.EOF
}

// subscribe opens a feed for the rest of the test.
func (c *client) subscribe(path string, headers ...string) *feed {
	c.test.Helper()
	ctx, cancel := context.WithTimeout(c.test.Context(), patience)
	c.test.Cleanup(cancel)
	f, _, err := c.open(ctx, path, headers...)
	require.NoError(c.test, err)
	return f
}

// join makes a member of a group, and returns its path.
func (c *client) join(group string) string {
	c.test.Helper()
	joined := c.expect(http.StatusCreated, "POST "+group+"/members", "")
	return group + "/members/" + decode[struct{ Member string }](c.test, joined.body).Member
}
