package main_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The manual's console blocks are a transcript. A block names its terminal after the word
// "console". A line that begins with "$ " is typed, with the indented ones after it. Any other
// must be printed, with "…" standing for any text.
var (
	consoleBlock = regexp.MustCompile("(?ms)^```console ?(\\w*)\n(.*?)^```$")
	logicalLine  = regexp.MustCompile(`.+(\n .+)*`)
)

// The manual's address stands for the free port that the test's server gets.
const manualAddress = "127.0.0.1:8080"

type terminal struct {
	*process
	keyboard io.WriteCloser
}

type walk struct {
	t       *testing.T
	dir     string
	server  *process // which has the terminal "server" to itself
	address string
	shells  map[string]terminal
}

func TestTheWalkThroughRunsAsPrinted(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"bash", "curl", "jq"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("the walk-through needs %s", tool)
		}
	}
	manual := strings.ReplaceAll(string(must(os.ReadFile("../../docs/gateway.md"))(t)), "\r\n", "\n")
	blocks := consoleBlock.FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, blocks)
	require.Len(t, blocks, strings.Count(manual, "```console"))

	w := &walk{t: t, dir: t.TempDir(), shells: map[string]terminal{}}
	defer func() {
		if w.server != nil {
			w.server.kill() // before the shells, whose output stays open while a curl follows it
		}
	}()
	for _, block := range blocks {
		for _, line := range logicalLine.FindAllString(block[2], -1) {
			t.Log(line)
			if block[1] == "server" {
				w.atServer(line)
			} else {
				w.atShell(block[1], line)
			}
		}
	}
	for name, shell := range w.shells {
		shell.keyboard.Close()
		require.Empty(t, shell.succeeds(), "terminal %q printed more than the manual shows", name)
	}
	w.server.stop()
}

func (w *walk) atServer(line string) {
	if args, typed := strings.CutPrefix(line, "$ eventbusd"); typed {
		if w.server != nil {
			require.Empty(w.t, w.server.succeeds())
		}
		cmd := command(w.t, strings.Fields(args)...)
		cmd.Dir = w.dir
		w.server, w.address = start(w.t, cmd), ""
	} else if line == "^C" {
		w.server.signal(os.Interrupt)
	} else {
		printed, _ := w.server.next()
		if url := urlIn(printed); url != "" {
			w.address = strings.TrimPrefix(url, "http://")
		}
		w.compare(line, printed)
	}
}

func (w *walk) atShell(name, line string) {
	shell, open := w.shells[name]
	if !open {
		cmd := exec.Command("bash", "-eu", "-o", "pipefail")
		cmd.Dir, cmd.Env = w.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.dir} // no proxy, no .curlrc
		shell.keyboard = must(cmd.StdinPipe())(w.t)
		shell.process = start(w.t, cmd)
		w.shells[name] = shell
	}
	input, typed := strings.CutPrefix(line, "$ ")
	if !typed {
		printed, _ := shell.next()
		w.compare(line, printed)
		return
	}
	require.NotEmpty(w.t, w.address, "the manual has not started a server")
	must(fmt.Fprintln(shell.keyboard, strings.ReplaceAll(input, manualAddress, w.address)))(w.t)
}

func (w *walk) compare(shown, printed string) {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.ReplaceAll(shown, manualAddress, w.address)), "…", ".+")
	require.Regexp(w.t, "^"+pattern+"$", printed)
}
