// These tests run the built program against stand-ins for a server, which can misbehave at will.
// Those that need a real one, and the manual's, are with eventbusd.
package main_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// patience bounds what should take far less. Only a failing test waits it out.
const patience = time.Minute

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "eventbusctl")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "eventbusctl.exe")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	m.Run()
}

// A rig is a stand-in server, and a directory in which the program runs against it.
type rig struct {
	*http.ServeMux
	t        *testing.T
	url, dir string

	mu      sync.Mutex
	changes []string // every request but a GET, as "METHOD path body"
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{ServeMux: http.NewServeMux(), t: t, dir: t.TempDir()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		if req.Body = io.NopCloser(bytes.NewReader(body)); req.Method != http.MethodGet && !bytes.Contains(body, []byte("dry_run")) {
			r.mu.Lock()
			r.changes = append(r.changes, strings.TrimSpace(fmt.Sprintf("%s %s %s", req.Method, req.RequestURI, body)))
			r.mu.Unlock()
		}
		r.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *rig) answer(pattern string, status int, body string) {
	r.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	})
}

// inTurn answers the first request with the first handler, and so on. The last one answers the rest.
func (r *rig) inTurn(pattern string, handlers ...http.HandlerFunc) {
	r.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		handler := handlers[0]
		handlers = handlers[min(1, len(handlers)-1):]
		r.mu.Unlock()
		handler(w, req)
	})
}

// changed returns the changes that were requested since it was last called.
func (r *rig) changed() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	changes := r.changes
	r.changes = nil
	return changes
}

func (r *rig) write(name, content string) {
	require.NoError(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600))
}

func (r *rig) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir = r.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "EVENTBUSCTL_") })
	cmd.Env = append(cmd.Env, "EVENTBUSCTL_SERVER="+r.url)
	return cmd
}

// run expects an exit status. Standard input stays open and silent, as under many schedulers.
func (r *rig) run(status int, args ...string) (out, notes string) {
	r.t.Helper()
	var stdout, stderr strings.Builder
	cmd := r.command(args...)
	_, err := cmd.StdinPipe()
	require.NoError(r.t, err)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run() // The status says more.
	require.Equal(r.t, status, cmd.ProcessState.ExitCode(), "%q printed:\n%s%s", args, &stdout, &stderr)
	return stdout.String(), stderr.String()
}

func TestAMistakenCommandLineHasStatus2AndChangesNothing(t *testing.T) {
	r := newRig(t)
	for line, want := range map[string]string{
		"lsit":                                 "list",
		"dead-letters requeu s g":              "unknown command",
		"dead-letters":                         "give one of list",
		"completion bsh":                       "unknown command",
		"publish s 1 --as lines":               "values, items or envelopes",
		"publish s 1 --as envelopes --key k":   "their own keys",
		"pause s":                              "pause STREAM GROUP",
		"skip s g 17":                          "PARTITION:OFFSET",
		"move s g":                             `"to"`,
		"move s g --to=":                       "--to is empty",
		"move s g --to oldest --partitions=":   "partitions",
		"list --server=":                       "--server is empty",
		"list --server=ftp://127.0.0.1":        "must be a URL",
		"dead-letters discard s g":             "either positions or --all",
		"dead-letters discard s g 0:1 --all":   "either positions or --all",
		"settings s --attempts 3":              "a group's",
		"settings s g --max-age 1h":            "a stream's",
		"settings s --max-age 7d":              "168h",
		"settings s --max-age 0s":              "or none",
		"settings s --max-events 1,000":        "plain digits",
		"settings s --on-full drop":            "drop-oldest",
		"publish s":                            "--file",
		"publish s 1 -H a":                     "name:value",
		"publish s {}{} --id a":                "only the first would be stored",
		"publish s 1 --topic --key k":          "topic",
		"tail s --from oldest --last 3":        "last",
		"backup - --json":                      "no text",
		"dead-letters list s g --limit=-1":     "negative",
		"dead-letters requeue s g 0:1,nothing": "not a position",
	} {
		_, notes := r.run(2, strings.Fields(line)...)
		assert.Contains(t, notes, want, line)
	}
	_, notes := r.run(2, "backup", "file", "")
	assert.Contains(t, notes, "argument 2 is empty")
	assert.Empty(t, r.changed())
}

func TestWhatIsNotAGatewaysSuccessIsAFailure(t *testing.T) {
	r := newRig(t)
	r.answer("/v1/streams/login/", 200, "<html>Sign in</html>")
	r.answer("/v1/streams/proxy/", 502, "<html>Bad gateway</html>")
	r.answer("/v1/streams/locked/", 401, `{"detail": "no"}`)
	r.Handle("/v1/streams/moved/", http.RedirectHandler("/v1/streams/login/", http.StatusMovedPermanently))
	r.HandleFunc("/v1/streams/mute/", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	for name, want := range map[string]string{
		"login": "does not answer as an eventbus server", "proxy": "502", "locked": "--token-file", "moved": "points to /v1/streams/login/",
	} {
		for _, args := range [][]string{{"pause", name, "g"}, {"tail", name}} {
			_, notes := r.run(1, args...)
			assert.Contains(t, notes, want)
		}
	}
	_, notes := r.run(1, "pause", "mute", "g", "--timeout", "50ms")
	assert.Contains(t, notes, "silent for 50ms")
}

func TestAServerWithItsOwnCertificateIsTrustedOnlyWithCAFile(t *testing.T) {
	r := newRig(t)
	r.answer("/v1/streams/s", 200, "{}")
	server := httptest.NewUnstartedServer(r)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	r.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	_, notes := r.run(1, "describe", "s", "--server", server.URL)
	assert.Contains(t, notes, "certificate")
	r.run(0, "describe", "s", "--server", server.URL+"/v1/", "--ca-file", "ca.pem")
}
