package main_test

import (
	"bufio"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A process is a child whose output a test reads line by line. It is killed when the test ends.
type process struct {
	t     testing.TB
	cmd   *exec.Cmd
	lines chan string // of both outputs, less blank ones; closed once the child has exited
}

func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	out := must(cmd.StdoutPipe())(t)
	cmd.Stderr, cmd.SysProcAttr = cmd.Stdout, diesWithParent()
	require.NoError(t, cmd.Start())
	p := &process{t, cmd, make(chan string, 10_000)}
	go func() {
		defer close(p.lines)
		for s := bufio.NewScanner(out); s.Scan(); {
			if line := strings.TrimSpace(s.Text()); line != "" {
				p.lines <- line
			}
		}
		_ = cmd.Wait() // The status is in cmd.ProcessState.
	}()
	t.Cleanup(func() {
		if rest := p.kill(); t.Failed() && rest != "" {
			t.Logf("%v also printed:\n%s", cmd.Args, rest)
		}
	})
	return p
}

// next returns a line, or false once the child has exited.
func (p *process) next() (string, bool) {
	p.t.Helper()
	select {
	case line, ok := <-p.lines:
		return line, ok
	case <-time.After(patience):
		p.t.Fatalf("%v is silent", p.cmd.Args)
		return "", false
	}
}

// await returns the next line that holds the text.
func (p *process) await(text string) string {
	p.t.Helper()
	var passed []string
	for line, ok := p.next(); ok; line, ok = p.next() {
		if strings.Contains(line, text) {
			return line
		}
		passed = append(passed, line)
	}
	p.t.Fatalf("%v ended without %q, after %q", p.cmd.Args, text, passed)
	return ""
}

// wait returns the exit status, and the output that has not been read.
func (p *process) wait() (status int, rest string) {
	p.t.Helper()
	var lines []string
	for line, ok := p.next(); ok; line, ok = p.next() {
		lines = append(lines, line)
	}
	status, rest = p.cmd.ProcessState.ExitCode(), strings.Join(lines, "\n")
	require.NotContains(p.t, rest, "DATA RACE")
	return status, rest
}

func (p *process) kill() (rest string) {
	_ = p.cmd.Process.Kill() // It may have exited already.
	_, rest = p.wait()
	return rest
}

func (p *process) signal(s os.Signal) {
	if runtime.GOOS == "windows" {
		p.t.Skip("needs signals")
	}
	require.NoError(p.t, p.cmd.Process.Signal(s))
}

// succeeds waits for the child to exit, which it must do with status 0.
func (p *process) succeeds() (rest string) {
	p.t.Helper()
	status, rest := p.wait()
	require.Zero(p.t, status, rest)
	return rest
}

func (p *process) stop() (rest string) {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	return p.succeeds()
}

// command prepares eventbusd to run in a new directory, on a free port of loopback, with none of
// the settings that whoever runs the tests may have in the environment.
func command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return commandOf(t, must(binary())(t), args...)
}

func commandOf(t testing.TB, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, append([]string{"-listen", "127.0.0.1:0"}, args...)...)
	cmd.Dir = t.TempDir()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "EVENTBUSD_") })
	cmd.Env = append(cmd.Env, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

// An instance is a running eventbusd, with a client of it.
type instance struct {
	*process
	*client
}

func serve(t testing.TB, args ...string) instance {
	t.Helper()
	return ready(start(t, command(t, args...)))
}

func ready(p *process) instance {
	p.t.Helper()
	return instance{p, newClient(p.t, urlIn(p.await("msg=serving")))}
}

func urlIn(logLine string) string {
	_, url, _ := strings.Cut(logLine, " url=")
	return url
}
