package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

const (
	serverVariable = "EVENTBUSCTL_SERVER"
	tokenVariable  = "EVENTBUSCTL_TOKEN"
	defaultServer  = "http://127.0.0.1:8080"

	// How long, and how often, a request is repeated while the server has no room for it.
	overloadPatience, overloadPause = 30 * time.Second, 250 * time.Millisecond
)

type clientOptions struct {
	server, tokenFile, caFile string
	timeout                   time.Duration
}

// A client makes requests of one gateway.
type client struct {
	http  *http.Client
	base  *url.URL // up to and including /v1
	token string

	timeout, longTimeout time.Duration
}

func newClient(o clientOptions) (_ *client, err error) {
	if o.timeout < 0 {
		return nil, usagef("--timeout must not be negative")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	c := &client{timeout: cmp.Or(o.timeout, time.Minute), longTimeout: cmp.Or(o.timeout, math.MaxInt64), http: &http.Client{
		Transport: transport,
		// Following a redirect would turn a POST into a GET, which succeeds and does nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if c.base, err = serverURL(o.server); err != nil {
		return nil, err
	}
	if c.token, err = readToken(o.tokenFile); err != nil {
		return nil, err
	}
	if o.caFile != "" {
		pem, err := readText(o.caFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", o.caFile)
		}
	}
	return c, nil
}

// patient returns a client for work on which the server may rightly be silent for long.
func (c client) patient() *client {
	c.timeout = c.longTimeout
	return &c
}

func serverURL(flag string) (*url.URL, error) {
	variable, set := os.LookupEnv(serverVariable)
	if set && variable == "" && flag == "" {
		return nil, usagef("$%s is set, but empty", serverVariable)
	}
	address := strings.TrimSuffix(strings.TrimRight(strings.TrimSpace(cmp.Or(flag, variable, defaultServer)), "/"), "/v1")
	u, err := url.Parse(address + "/v1")
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, usagef("the server must be a URL such as %s", defaultServer)
	}
	return u, nil
}

func readToken(file string) (string, error) {
	source, token := "$"+tokenVariable, os.Getenv(tokenVariable)
	if file != "" {
		text, err := readText(file)
		if err != nil {
			return "", err
		}
		source, token = file, string(text)
	}
	switch token = strings.TrimSpace(token); {
	case token == "" && file != "":
		return "", fmt.Errorf("the token in %s is empty", source)
	case strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", fmt.Errorf("the token in %s must be one line of printable ASCII", source)
	}
	return token, nil
}

// segment keeps a name within one step of a path, even "..".
func segment(name string) string { return "/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E") }

func streamPath(name string) string       { return "/streams" + segment(name) }
func topicPath(name string) string        { return "/topics" + segment(name) }
func groupPath(name, group string) string { return streamPath(name) + "/groups" + segment(group) }

func withQuery(path string, query url.Values) string {
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}

func (c *client) newRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base.String()+path, body)
	if err == nil && c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	return req, err
}

// send returns the response to a request that succeeded. The caller must close its body.
func (c *client) send(req *http.Request) (*http.Response, error) {
	resp, err := c.http.Do(req)
	if failed := new(url.Error); errors.As(err, &failed) {
		return nil, fmt.Errorf("no answer from %s: %w", c.base.Host, failed.Err)
	} else if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, problemIn(resp)
	}
	return resp, nil
}

// call sends a body as JSON, unless it is nil, and decodes the answer into each of the results.
// It waits for room on an overloaded server, since that is when an operator needs it most.
func (c *client) call(ctx context.Context, method, path string, body any, results ...any) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, errSilent(c.timeout))
	defer cancel()
	var payload []byte
	if body != nil {
		if payload, err = encode(body); err != nil {
			return err
		}
	}
	for giveUp := time.Now().Add(overloadPatience); ; {
		req, err := c.newRequest(ctx, method, path, bytes.NewReader(payload))
		if err != nil {
			return err
		}
		if body != nil {
			req.Header.Set("Content-Type", "application/json")
		}
		if err = c.exchange(req, results...); !turnedAway(err) || time.Now().After(giveUp) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(overloadPause):
		}
	}
}

func (c *client) exchange(req *http.Request, results ...any) error {
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return fmt.Errorf("the answer was cut short: %w", err)
	}
	if resp.StatusCode != http.StatusNoContent && !json.Valid(answer) {
		return c.errNotGateway()
	}
	for _, result := range results {
		if err := json.Unmarshal(answer, result); err != nil {
			return fmt.Errorf("%w: %w", c.errNotGateway(), err)
		}
	}
	return nil
}

func (c *client) get(ctx context.Context, path string, results ...any) error {
	return c.call(ctx, http.MethodGet, path, nil, results...)
}

func (c *client) errNotGateway() error {
	return fmt.Errorf("%s does not answer as an eventbus server does", c.base.Redacted())
}

// encode leaves <, > and & as they are, since the server stores a value as it is sent.
func encode(v any) ([]byte, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	err := e.Encode(v)
	return b.Bytes(), err
}
