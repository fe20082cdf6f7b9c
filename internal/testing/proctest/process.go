// Package proctest runs parts of a test in real child processes, so that the
// test can kill, freeze and restart them. A child is the test binary itself,
// which [Main] diverts into a named role.
package proctest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const roleVariable = "EVENTBUS_TEST_ROLE"

// patience is generous because it only ever ends a test that has failed.
const patience = time.Minute

// A Role is the main function of a child. It talks to the test by printing lines.
type Role func(args []string) error

// Main must be called first in TestMain. In the test's own process it does
// nothing. In a child it runs the child's role and exits.
func Main(roles map[string]Role) {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	go func() {
		// The test holds the other end, so no child outlives a test that crashed.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	role, ok := roles[name]
	if !ok {
		role = func([]string) error { return fmt.Errorf("TestMain has no role %q", name) }
	}
	if err := role(os.Args[1:]); err != nil {
		fmt.Println("error:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A Process is a running child. It is killed when its test ends.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	in     io.Writer
	exited chan struct{}

	mu      sync.Mutex
	lines   []string
	printed chan struct{} // closed and replaced at each line
}

// Start starts a child in the given role.
func Start(t testing.TB, role string, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	return start(t, self, args, roleVariable+"="+role)
}

// StartProgram starts another program as a child. It must exit when its input
// ends, so that it does not outlive a test that crashed.
func StartProgram(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	return start(t, path, args)
}

func start(t testing.TB, path string, args []string, env ...string) *Process {
	t.Helper()
	cmd := exec.Command(path, args...)
	// A killed child has no exit status to report a race with, so it stops at the first.
	cmd.Env = slices.Concat(os.Environ(), env, []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"})
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())

	p := &Process{t: t, cmd: cmd, in: in, exited: make(chan struct{}), printed: make(chan struct{})}
	go p.collect(out)
	t.Cleanup(p.Kill)
	return p
}

func (p *Process) collect(out io.Reader) {
	defer close(p.exited)
	for r := bufio.NewReader(out); ; {
		line, err := r.ReadString('\n')
		if err != nil { // A line that a kill cut short was never said.
			break
		}
		p.mu.Lock()
		p.lines = append(p.lines, strings.TrimSpace(line))
		close(p.printed)
		p.printed = make(chan struct{})
		p.mu.Unlock()
	}
	const raceDetected = 66
	if _ = p.cmd.Wait(); p.cmd.ProcessState.ExitCode() == raceDetected {
		p.t.Error("a child process had a data race")
	}
}

// Send writes a line to the input of a child that [StartProgram] started.
func (p *Process) Send(line string) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.in, line)
	must(p.t, err)
}

// Lines returns what follows prefix in each line so far that starts with it.
func (p *Process) Lines(prefix string) []string {
	lines, _ := p.snapshot()
	return after(prefix, lines)
}

func (p *Process) snapshot() (lines []string, more <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.lines), p.printed
}

func after(prefix string, lines []string) (rests []string) {
	for _, line := range lines {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			rests = append(rests, strings.TrimSpace(rest))
		}
	}
	return rests
}

// Await waits until n lines have started with prefix, and returns the rest of
// the nth. It fails the test if the child exits first or takes a minute.
func (p *Process) Await(prefix string, n int) string {
	p.t.Helper()
	timeout := time.After(patience)
	var found []string
	for seen, over := 0, false; ; {
		lines, more := p.snapshot()
		found, seen = append(found, after(prefix, lines[seen:])...), len(lines)
		if len(found) >= n {
			return found[n-1]
		}
		if over {
			p.t.Fatalf("the child printed %q %d times of %d; it ended with %q", prefix, len(found), n, lines[max(0, seen-5):])
		}
		select {
		case <-more:
		case <-p.exited:
			over = true
		case <-timeout:
			over = true
		}
	}
}

// Kill ends the child as kill -9 does, and waits until its output has been read.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.exited
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
