package main_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// ctlBinary builds eventbusctl. Its tests that need a real server are here, where one is built anyway.
var ctlBinary = sync.OnceValues(func() (string, error) {
	server, err := binary()
	if err != nil {
		return "", err
	}
	// Listing its source tells go test to drop a cached result when that changes.
	if _, err := os.ReadDir("../eventbusctl"); err != nil {
		return "", err
	}
	dir := filepath.Dir(server)
	if out, err := exec.Command("go", "build", "-C", "../eventbusctl", "-buildvcs=false", "-o", dir, ".").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return filepath.Join(dir, "eventbusctl"), nil
})

const (
	operatorToken = "s3cret"
	asOperator    = "Authorization: Bearer " + operatorToken
	spareAddress  = "127.0.0.1:8081"
)

// A step is a command of the manual with the lines that it prints, or lines that a server logs.
type step struct {
	terminal, typed string
	shown           []string
}

func stepsOf(t *testing.T, page string) (steps []step) {
	manual := strings.ReplaceAll(string(must(os.ReadFile(page))(t)), "\r\n", "\n")
	blocks := consoleBlock.FindAllStringSubmatch(manual, -1)
	require.Len(t, blocks, strings.Count(manual, "```console"))
	for _, block := range blocks {
		for i, line := range strings.Split(strings.TrimSpace(block[2]), "\n") {
			if typed, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, step{terminal: block[1], typed: typed})
			} else if i == 0 {
				steps = append(steps, step{terminal: block[1], shown: []string{line}})
			} else {
				steps[len(steps)-1].shown = append(steps[len(steps)-1].shown, line)
			}
		}
	}
	return steps
}

// An operator types the manual's commands.
type operator struct {
	t         *testing.T
	dir       string
	shell     terminal
	servers   map[string]instance // by terminal
	addresses []string            // those of the manual, each followed by the real one
}

func newOperator(t *testing.T) *operator {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("the manual needs bash")
	}
	o := &operator{t: t, dir: t.TempDir(), servers: map[string]instance{}}
	require.NoError(t, os.WriteFile(filepath.Join(o.dir, "token"), []byte(operatorToken), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(o.dir, "tokens.yaml"), []byte("metrics: {secret: a-secret-for-prometheus, actions: [monitor]}\n"), 0o600))
	cmd := exec.Command("bash", "-u", "-o", "pipefail")
	cmd.Dir, cmd.Env = o.dir, []string{"PATH=" + filepath.Dir(must(ctlBinary())(t)) + string(os.PathListSeparator) + os.Getenv("PATH")}
	o.shell.keyboard = must(cmd.StdinPipe())(t)
	o.shell.process = start(t, cmd)
	return o
}

func (o *operator) localized(s string) string { return strings.NewReplacer(o.addresses...).Replace(s) }

// run returns a command's exit status and what it printed, less blank lines.
func (o *operator) run(typed string) (status string, printed []string) {
	must(fmt.Fprintf(o.shell.keyboard, "{ %s; } </dev/null; echo \"exit status $?\"\n", o.localized(typed)))(o.t)
	for {
		line, open := o.shell.next()
		require.True(o.t, open, "the shell ended after %q", printed)
		if status, done := strings.CutPrefix(line, "exit status "); done {
			return status, printed
		}
		printed = append(printed, line)
	}
}

func (o *operator) take(s step) {
	o.t.Log(s.typed)
	switch {
	case s.terminal == "":
		status, printed := o.run(s.typed)
		o.compare(s.shown, printed)
		fails := slices.ContainsFunc(s.shown, func(line string) bool { return strings.HasPrefix(line, "eventbusctl: ") })
		require.Equal(o.t, map[bool]string{false: "0", true: "1"}[fails], status)
	case s.typed == "":
		message := regexp.MustCompile(`msg="[^"]*"`).FindString(s.shown[0])
		o.compare(s.shown, []string{o.servers[s.terminal].await(message)})
	default:
		o.startServer(s)
	}
}

func (o *operator) startServer(s step) {
	cmd := command(o.t, strings.Fields(strings.ReplaceAll(s.typed, spareAddress, "127.0.0.1:0"))[1:]...)
	cmd.Dir = o.dir
	p := start(o.t, cmd)
	serving := p.await("msg=serving")
	o.servers[s.terminal] = instance{p, newClient(o.t, urlIn(serving))}
	o.addresses = append(o.addresses, urlIn(s.shown[0]), urlIn(serving))
	o.compare(s.shown, []string{serving})
	if s.terminal == "server" {
		o.run(fmt.Sprint("SERVER_PID=", cmd.Process.Pid))
	}
}

// compare ignores the width of columns, which varies with what "…" stands for.
func (o *operator) compare(shown, printed []string) {
	squeeze := func(lines []string) (text string) {
		for _, line := range lines {
			text += strings.Join(strings.Fields(line), " ") + "\n"
		}
		return text
	}
	require.Regexp(o.t, "^"+strings.ReplaceAll(regexp.QuoteMeta(o.localized(squeeze(shown))), "…", ".+")+"$", squeeze(printed))
}

func TestTheOperationsManualRunsAsPrintedWhileWorkersConsume(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	steps := stepsOf(t, "../../docs/operations.md")
	o.take(steps[0])
	server := o.servers["server"]

	server.expect(201, "PUT /v1/streams/orders", `{"partitions": 2, "max_age": "168h"}`, asOperator)
	orders := []string{`{"total":250}`, `{"total":"forty"}`, `{"total":90}`, `{"total":15,"currency":"XXX"}`, `{"total":60}`}
	for _, order := range orders {
		server.expect(200, "POST /v1/streams/orders/events?key=ann", order, asOperator)
	}
	billing, shipping := startWorker(t, server, "billing", true), startWorker(t, server, "shipping", false)
	billed := []string{orders[0], orders[2]}
	billing.awaits(billed, groupState{Lag: 2, DeadLetters: 1, Failures: 1})
	shipping.awaits(orders, groupState{})

	// What the workers must have seen after each of these commands.
	const amended, published = `{"total":40}`, `{"total":10}`
	checks := map[string]func(){
		"eventbusctl dead-letters requeue": func() {
			billed = append(billed, amended)
			billing.awaits(billed, groupState{Lag: 2, Failures: 1})
		},
		"eventbusctl skip": func() {
			billed = append(billed, orders[4])
			billing.awaits(billed, groupState{DeadLetters: 1})
			billing.faulty.Store(false)
		},
		"eventbusctl move": func() { billing.awaits(billed, groupState{Lag: 5, DeadLetters: 1}) },
		"eventbusctl resume": func() {
			billed = append(billed, orders...)
			billing.awaits(billed, groupState{DeadLetters: 1})
		},
		`eventbusctl publish orders '{"total": 10}'`: func() {
			billed, orders = append(billed, published), append(orders, published)
			billing.awaits(billed, groupState{DeadLetters: 1})
			shipping.awaits(orders, groupState{})
		},
		"eventbusctl restore": func() {
			for _, read := range []string{"tail orders --no-follow --json", "settings orders", "settings orders billing", "lag"} {
				status, original := o.run("eventbusctl " + read)
				_, restored := o.run("eventbusctl " + read + " --server http://" + spareAddress)
				require.Equal(t, "0", status)
				require.Equal(t, original, restored)
			}
		},
	}
	for _, s := range steps[1:] {
		o.take(s)
		for prefix, check := range checks {
			if strings.HasPrefix(s.typed, prefix) {
				check()
				delete(checks, prefix)
			}
		}
	}
	require.Empty(t, checks, "the manual lacks these commands")
	billing.awaits(billed, groupState{DeadLetters: 1})
	shipping.awaits(orders, groupState{})
}
