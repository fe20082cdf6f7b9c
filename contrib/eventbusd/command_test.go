package main_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	token  = "correct horse; battery"
	bearer = "Authorization: Bearer " + token
)

func writeFile(t *testing.T, content []byte) string {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, content, 0o600))
	return file
}

func TestWhatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	running := serve(t, "-data", dir)
	junk := writeFile(t, []byte("junk"))
	for _, tc := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"-help"}, 0, "-token-file file"},
		{[]string{"-version"}, 0, "eventbusd (devel)"},
		{[]string{"-port", "1"}, 2, "eventbusd -help"},
		{[]string{"-data", dir}, 1, "in use by another engine"},
		{[]string{"-data", junk}, 1, junk},
		{[]string{"-listen", strings.TrimPrefix(running.url, "http://")}, 1, "bind"},
		{[]string{"-tls-cert", junk, "-tls-key", junk}, 1, "PEM"},
		{[]string{"-origin", "*"}, 1, "not an origin"},
		{[]string{"-topic", " "}, 1, "-topic"},
	} {
		status, output := start(t, command(t, tc.args...)).wait()
		assert.Equal(t, tc.status, status, tc.args)
		assert.Contains(t, output, tc.want, tc.args)
	}
	running.expect(http.StatusOK, "GET /v1/health", "")
}

var guarded = []string{"GET /v1/streams", "GET /v1/topics", "GET /inspect", "GET /metrics"}

func TestATokenGuardsAllButHealth(t *testing.T) {
	t.Parallel()
	cmd := command(t, "-topic", "chat")
	cmd.Env = append(cmd.Env, "EVENTBUSD_TOKEN="+token)
	s := ready(start(t, cmd))

	s.expect(http.StatusOK, "GET /v1/health", "")
	for _, request := range guarded {
		s.expect(http.StatusUnauthorized, request, "")
		s.expect(http.StatusUnauthorized, request, "", "Authorization: Bearer wrong")
		s.expect(http.StatusOK, request, "", bearer)
		s.expect(http.StatusOK, request, "", bearer, "Host: events.example") // as behind a proxy
	}
	prompt := s.expect(http.StatusUnauthorized, "GET /", "")
	assert.Contains(t, prompt.header.Get("WWW-Authenticate"), "Basic", "a browser must ask for the token")
	page := s.expect(http.StatusOK, "GET /", "", "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte("anyone:"+token)))
	assert.Contains(t, page.header.Get("Content-Type"), "text/html")

	s.http.Jar = must(cookiejar.New(nil))(t)
	s.expect(http.StatusNoContent, "POST /v1/session", "", bearer)
	for _, request := range guarded {
		s.expect(http.StatusOK, request, "")
	}
	chat := s.subscribe("/v1/topics/chat/events")
	s.expect(http.StatusOK, "POST /v1/topics/chat/events", `"by cookie"`)
	assert.JSONEq(t, `{"value":"by cookie"}`, must(chat.next())(t).data)

	assert.NotContains(t, s.stop(), token)
}

func TestOnlyListedOriginsAreAdmitted(t *testing.T) {
	t.Parallel()
	s := serve(t, "-topic", "chat", "-topic", "chat", "-origin", "https://one.example", "-origin", "http://localhost:3000")
	for _, request := range append([]string{"POST /v1/topics/chat/events"}, guarded...) {
		s.expect(http.StatusForbidden, request, "1", "Origin: https://other.example")
		s.expect(http.StatusForbidden, request, "1", "Host: rebound.example")
		for _, origin := range []string{"https://one.example", "http://localhost:3000"} {
			a := s.expect(http.StatusOK, request, "1", "Origin: "+origin)
			assert.Equal(t, origin, a.header.Get("Access-Control-Allow-Origin"))
		}
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1
	lender.Close()
	key := must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))(t)
	s := serve(t, "-topic", "chat", "-token-file", writeFile(t, []byte(token+"\n")),
		"-tls-cert", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})),
		"-tls-key", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	s.transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	s.transport.TLSClientConfig.RootCAs.AddCert(lender.Certificate())

	session := s.expect(http.StatusNoContent, "POST /v1/session", "", bearer)
	assert.Contains(t, session.header.Get("Set-Cookie"), "Secure")
	assert.Equal(t, "HTTP/2.0", session.proto, "without which a browser opens six event streams at most")

	chat := s.subscribe("/v1/topics/chat/events", bearer)
	s.expect(http.StatusOK, "POST /v1/topics/chat/events", "1", bearer)
	assert.JSONEq(t, `{"value":1}`, must(chat.next())(t).data)
	s.stop()
	assert.Equal(t, "end", must(chat.next())(t).name)
}

func TestLimitsReachTheGateway(t *testing.T) {
	t.Parallel()
	s := serve(t, "-topic", "chat", "-limit", "body=1KiB", "-limit", "connections=1")
	s.expect(http.StatusOK, "POST /v1/topics/chat/events", strings.Repeat("1", 1024))
	s.expect(http.StatusRequestEntityTooLarge, "POST /v1/topics/chat/events", strings.Repeat("1", 1025))
	s.subscribe("/v1/topics/chat/events")
	assert.Contains(t, s.expect(http.StatusOK, "GET /v1/topics/chat/events", "").body, "overloaded")
}

func TestMetricsAndInspectorShowTheTraffic(t *testing.T) {
	t.Parallel()
	s := serve(t, "-topic", "chat")
	s.expect(http.StatusCreated, "PUT /v1/streams/orders", "")
	s.expect(http.StatusCreated, "PUT /v1/streams/orders/groups/billing", "")
	s.expect(http.StatusOK, "POST /v1/streams/orders/batch", `{"value":1} {"value":2} {"value":3}`)
	s.subscribe("/v1/topics/chat/events")
	s.expect(http.StatusOK, "POST /v1/topics/chat/events", "1")

	scrape := s.expect(http.StatusOK, "GET /metrics", "").body
	for _, series := range []string{
		`messaging_client_sent_messages_total\{.*"orders".*\} 3`,
		`messaging_client_sent_messages_total\{.*"chat".*\} 1`,
		`eventbus_group_lag\{.*"billing".*\} 3`,
		`eventbus_gateway_clients 1`,
		`go_goroutines \d+`,
	} {
		assert.Regexp(t, "(?m)^"+series+"$", scrape)
	}
	eventually(t, "the inspector shows the group and the client", func() bool {
		return strings.Contains(s.expect(http.StatusOK, "GET /inspect?data=streams", "").body, "billing") &&
			strings.Contains(s.expect(http.StatusOK, "GET /inspect?data=bus", "").body, "subscribe chat")
	})
}

// stallAppend sends an append but for its body, and returns once the gateway is waiting for that.
func stallAppend(t testing.TB, s instance, path, body string) (finish func() (status int)) {
	conn := must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))(t)
	t.Cleanup(func() { conn.Close() })
	answers := bufio.NewReader(conn)
	status := func() int {
		r, err := http.ReadResponse(answers, nil)
		require.NoError(t, err)
		defer r.Body.Close()
		return r.StatusCode
	}
	must(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", path, len(body)))(t)
	require.Equal(t, http.StatusContinue, status())
	return func() int {
		must(io.WriteString(conn, body))(t)
		return status()
	}
}

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	const events, group = "/v1/streams/orders/events", "/v1/streams/orders/groups/billing"
	dir := t.TempDir()
	s := serve(t, "-data", dir)
	s.expect(http.StatusCreated, "PUT /v1/streams/orders", "")
	s.expect(http.StatusCreated, "PUT "+group, `{"session_timeout":"1h"}`)
	s.join(group)
	follower := s.subscribe(events)
	s.expect(http.StatusOK, "POST "+events, `"before"`)
	before := must(follower.next())(t)
	finish := stallAppend(t, s, events, `"during"`)

	s.signal(syscall.SIGTERM)
	assert.Contains(t, must(follower.next())(t).data, `"reason":"closing"`)
	_, err := follower.next()
	assert.Equal(t, io.EOF, err, "an event stream is ended, not cut")
	assert.Equal(t, http.StatusOK, finish(), "a request that had begun is served")
	s.succeeds()

	s = serve(t, "-data", dir)
	assert.Contains(t, must(s.subscribe(events, "Last-Event-ID: "+before.id).next())(t).data, `"during"`)
	assert.Contains(t, s.expect(http.StatusOK, "GET "+group, "").body, `"members":[]`)
}

func TestASecondSignalEndsTheDrain(t *testing.T) {
	t.Parallel()
	s := serve(t, "-topic", "chat")
	stallAppend(t, s, "/v1/topics/chat/events", "1")
	s.signal(syscall.SIGTERM)
	s.await("msg=draining")
	s.signal(syscall.SIGTERM)
	s.wait()
	assert.False(t, s.cmd.ProcessState.Exited(), "the signal itself must end it, not the drain's deadline")
}

func TestANATSPasswordComesFromTheEnvironmentAndStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	opts := server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), Username: "user", Password: "s3cret"}
	node := must(startNATS(&opts))(t)
	t.Cleanup(func() { node.Shutdown(); node.WaitForShutdown() })
	addr := node.Addr()
	startWith := func(password string, args ...string) *process {
		cmd := command(t, args...)
		cmd.Env = append(cmd.Env, fmt.Sprintf("EVENTBUSD_NATS=nats://user:%s@%s", password, addr))
		return start(t, cmd)
	}

	for password, want := range map[string]string{
		"n0t-s3cret": "Authorization Violation: the server wants valid credentials",
		"s3cret%zz":  "not a list of URLs",
	} {
		status, output := startWith(password).wait()
		assert.NotZero(t, status)
		assert.Contains(t, output, want)
		assert.NotContains(t, output, "s3cret")
	}

	s, apart := ready(startWith("s3cret")), ready(startWith("s3cret", "-nats-prefix", "apart"))
	s.expect(http.StatusCreated, "PUT /v1/streams/orders", "")
	apart.expect(http.StatusNotFound, "GET /v1/streams/orders", "")
	assert.Empty(t, must(os.ReadDir(s.cmd.Dir))(t), "nothing is kept on the instance")

	node.Shutdown()
	assert.NotContains(t, s.await("disconnected from NATS"), "s3cret")
	assert.Contains(t, s.expect(http.StatusServiceUnavailable, "GET /v1/health", "").body, "the store gave no answer")
	assert.NotContains(t, s.stop(), "s3cret")

	_, output := startWith("s3cret").wait()
	assert.Contains(t, output, "check that one is running")
	assert.NotContains(t, output, "s3cret")
}
