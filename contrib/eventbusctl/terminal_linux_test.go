package main_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ctrlC = "\x03"

// atTerminal runs a command on a terminal, types the keys once it shows the text, and returns its exit status.
func atTerminal(t *testing.T, cmd *exec.Cmd, text, keys string) int {
	t.Helper()
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	require.NoError(t, err)
	defer terminal.Close()
	var screen strings.Builder
	for !strings.Contains(screen.String(), text) {
		_, err := io.CopyN(&screen, terminal, 1)
		require.NoError(t, err, "the screen shows %q", &screen)
	}
	fmt.Fprint(terminal, keys)
	_, _ = io.Copy(io.Discard, terminal) // It ends with an error, when the command does.
	_ = cmd.Wait()                       // The status says more.
	return cmd.ProcessState.ExitCode()
}

func TestOnlyAYesAtTheTerminalGoesOn(t *testing.T) {
	r := newRepairRig(t)
	for keys, status := range map[string]int{"y\n": 0, "YES\n": 0, "\n": 1, "n\n": 1, "yesterday\n": 1, "\x04": 1, ctrlC: 1} {
		assert.Equal(t, status, atTerminal(t, r.command("skip", "s", "g", "0:7"), "[y/N] ", keys), "%q", keys)
		assert.Len(t, r.changed(), 1-status, "%q", keys)
	}
}

func stalls(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		h(w, req)
		w.(http.Flusher).Flush()
		<-req.Context().Done()
	}
}

func TestABackupShowsProgressAndLeavesNothingWhenInterrupted(t *testing.T) {
	r := newRig(t)
	r.HandleFunc("/v1/backup", stalls(sends(archive(t)[:2000])))
	assert.Equal(t, 1, atTerminal(t, r.command("backup", "b.tar"), "2.0 kB", ctrlC))
	assert.Empty(t, r.files())
}

func TestInterruptingATailIsNoFailure(t *testing.T) {
	r := newRig(t)
	r.HandleFunc("/v1/streams/s/events", stalls(events("data: {\"value\":\"hello\"}\n\n")))
	assert.Equal(t, 0, atTerminal(t, r.command("tail", "s"), "hello", ctrlC))
	assert.Equal(t, 1, atTerminal(t, r.command("tail", "s", "--no-follow"), "hello", ctrlC))
}

func TestOutputThatCannotBeWrittenFailsTheCommand(t *testing.T) {
	r := newRepairRig(t)
	r.HandleFunc("/v1/streams/s/events", stalls(events("data: {}\n\n")))
	r.write("read-only", "")
	out, err := os.Open(r.dir + "/read-only")
	require.NoError(t, err)
	defer out.Close()
	for _, verb := range []string{"describe", "tail"} {
		cmd := r.command(verb, "s")
		cmd.Stdout = out
		assert.EqualError(t, cmd.Run(), "exit status 1")
	}
}
