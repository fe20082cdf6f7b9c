package main_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (s instance) ctlCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(must(ctlBinary())(s.t), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "EVENTBUSCTL_") })
	cmd.Env = append(cmd.Env, "EVENTBUSCTL_SERVER="+s.url)
	return cmd
}

// ctl runs eventbusctl, which must succeed, and returns its standard output.
func (s instance) ctl(input string, args ...string) string {
	s.t.Helper()
	var notes strings.Builder
	cmd := s.ctlCommand(args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &notes
	out, err := cmd.Output()
	require.NoError(s.t, err, "%q: %s", args, &notes)
	return string(out)
}

func TestEventbusctlReachesAndCompletesAnyName(t *testing.T) {
	t.Parallel()
	s := serve(t)
	for _, name := range []string{"..", "a/b?c=d#e &+%2F é"} {
		s.ctl("", "create", name)
		s.ctl("", "create", name, name)
		s.ctl("", "publish", name, "1")
		s.ctl("", "skip", name, name, "0:0", "--yes")
		assert.Equal(t, name, decode[struct{ Name string }](t, s.ctl("", "describe", name, name, "--json")).Name)
		assert.Equal(t, name+"\n:4\n", s.ctl("", "__complete", "lag", name[:1]))
		assert.Equal(t, name+"\n:4\n", s.ctl("", "__complete", "lag", name, ""))
		assert.Equal(t, "0:0\n:4\n", s.ctl("", "__complete", "dead-letters", "show", name, name, ""))
		assert.Equal(t, "1\n", s.ctl("", "dead-letters", "show", name, name, "0:0", "--value"))
		assert.JSONEq(t, `{"requeued":1}`, s.ctl("", "dead-letters", "requeue", name, name, "--all", "--json"))
		assert.JSONEq(t, `{"discarded":1}`, s.ctl("", "dead-letters", "discard", name, name, "--all", "--yes", "--json"))
		assert.Equal(t, "There are no dead letters.\n", s.ctl("", "dead-letters", "list", name, name))
	}
	backup := s.ctl("", "backup", "-", "a/b?c=d#e &+%2F é")
	assert.Equal(t, "Restored 1 stream: a/b?c=d#e &+%2F é.\n", serve(t).ctl(backup, "restore", "-"))
}

func TestEventbusctlCopiesAStreamToOneWithOtherPartitions(t *testing.T) {
	t.Parallel()
	s := serve(t, "-limit", "batch=2")
	s.ctl("", "create", "old")
	s.ctl("", "create", "new", "--partitions", "3")
	s.ctl(`{"n": 12345678901234567890.10} "<é>" [] null 5`, "publish", "old", "--file", "-", "--key", "ann", "-H", "from: a:b")
	export := s.ctl("", "tail", "old", "--no-follow", "--json")
	assert.Contains(t, export, `"headers":{"from":"a:b"},"value":{"n":12345678901234567890.10}}`)
	assert.Equal(t, "Stored 5 events.\n", s.ctl(export, "publish", "new", "--as", "envelopes", "--file", "-"))
	copied := s.ctl("", "tail", "new", "--no-follow", "--json")
	assert.Equal(t, export, strings.ReplaceAll(copied, copied[:len(`{"partition":0`)], `{"partition":0`))
	assert.Regexp(t, `^0:4 .* "ann"  5\n$`, s.ctl("", "tail", "old", "--no-follow", "--last", "1"))
}

func TestEventbusctlSetsAndRemovesEverySetting(t *testing.T) {
	t.Parallel()
	s := serve(t)
	s.ctl("", "create", "s")
	s.ctl("", "create", "s", "g", "--from", "newest")
	set := func(input, line string) string {
		return s.ctl(input, strings.Fields("settings --yes --json "+line)...)
	}
	assert.JSONEq(t, `{"partitions":1,"max_events":7,"max_age":"2h0m0s","dedupe_window":"1m0s","on_full":"block","schema":{"type":"number"}}`,
		set(`{"type": "number"}`, "s --max-events 7 --max-age 2h --dedupe-window 1m --on-full block --schema -"))
	assert.JSONEq(t, `{"partitions":1,"max_events":7,"max_age":null,"dedupe_window":"1m0s","on_full":"block","schema":null}`,
		set("", "s --max-age none --schema none"))
	assert.JSONEq(t, `{"filter":"value>1","on_filter_error":"dead-letter","attempts":2,"backoff":"3s","max_backoff":"4s","session_timeout":"5s","max_dead_letters":6}`,
		set("", "s g --filter value>1 --on-filter-error dead-letter --attempts 2 --backoff 3s --max-backoff 4s --session-timeout 5s --max-dead-letters 6"))
	assert.Contains(t, set("", "s g --filter none"), `"filter":null`)
}
