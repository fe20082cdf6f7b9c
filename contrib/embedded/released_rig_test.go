package embedded_test

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

// releasedCommit is the oldest release that may share a group with this code.
const releasedCommit = "dcb3cd22dd1fec8b584084b3750e68418c60ca9f"

// buildReleasedMember builds testdata/releasedmember against the released
// library, and returns the program's path. Subtests can share it.
func buildReleasedMember(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, releasedSource(t)))
	module := filepath.Join(dir, "contrib", "embedded")
	require.NoError(t, os.CopyFS(filepath.Join(module, "releasedmember"), os.DirFS("testdata/releasedmember")))

	// With this test's own flags, the dependencies are in the build cache already.
	program := filepath.Join(dir, "member.exe")
	args := []string{"build", "-buildvcs=false", "-o", program}
	info, _ := debug.ReadBuildInfo()
	for _, s := range info.Settings {
		if slices.Contains([]string{"-race", "-trimpath", "-gcflags", "-tags"}, s.Key) {
			args = append(args, s.Key+"="+s.Value)
		}
	}
	build := exec.CommandContext(t.Context(), "go", append(args, "./releasedmember")...)
	build.Dir, build.Env = module, append(os.Environ(), "GOWORK=off")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// releasedSource skips the test only if the history lacks the released commit.
// Any other trouble with git fails it.
func releasedSource(t *testing.T) fs.FS {
	t.Helper()
	const root = "../.."
	if _, err := os.Stat(filepath.Join(root, ".git")); errors.Is(err, fs.ErrNotExist) {
		t.Skip("the released source comes from git, and this is not a git checkout")
	}
	git := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "git", args...)
		cmd.Dir, cmd.Stderr = root, os.Stderr
		return cmd
	}
	const noSuchCommit = 1
	verify := git("rev-parse", "--verify", "--quiet", releasedCommit+"^{commit}")
	if verify.Run() != nil && verify.ProcessState.ExitCode() == noSuchCommit {
		t.Skipf("this checkout's history lacks the released commit %s; is it a shallow clone?", releasedCommit)
	}
	archive := must(git("archive", "--format=zip", "-0", releasedCommit).Output())(t)
	return must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))(t)
}

// A mixedGroup is a group on the shared workload, with one member in this
// process and one in a process of the released version. Neither has joined yet.
type mixedGroup struct {
	*stream.Group[step]
	t        *testing.T
	work     *stream.Stream[step]
	released *releasedMember
	current  *currentMember

	steps int // appended so far, for each key
	acked []sighting
}

func newMixedGroup(t *testing.T, program string, c stream.GroupConfig[step]) *mixedGroup {
	const name = "mixed"
	url := startServer(t).ClientURL()
	work := must(openWork(patient(t), newEngine(t, dial(t, url))))(t)
	g := must(work.Group(patient(t), name, c))(t)
	return &mixedGroup{
		Group: g, t: t, work: work,
		released: &releasedMember{Process: proctest.StartProgram(t, program, url, name), t: t},
		current:  &currentMember{t: t, group: g, outcomes: map[string][]sighting{}},
	}
}

// appendStep appends two events to every partition, and returns their
// positions. Given a cause, both members fail these events with it.
func (g *mixedGroup) appendStep(cause string) (positions []stream.Position) {
	messages := make([]stream.Message[step], 2*workPartitions)
	for i := range messages {
		messages[i].Value = step{strconv.Itoa(i), g.steps}
		if cause != "" {
			messages[i].Headers = map[string]string{"fail": cause}
		}
	}
	g.steps++
	byNumber := func(key string, partitions int) int { return must(strconv.Atoi(key))(g.t) % partitions }
	for i, r := range must(g.work.WithRouter(byNumber).AppendMessages(patient(g.t), messages...))(g.t) {
		g.acked = append(g.acked, sight(messages[i].Value, r.Position))
		positions = append(positions, r.Position)
	}
	return positions
}

func (g *mixedGroup) stats() stream.GroupStats { return groupStats(g.t, g.work, g.Name()) }

// awaitMembers waits until the group has n members, with even shares.
func (g *mixedGroup) awaitMembers(n int) {
	g.t.Helper()
	eventually(g.t, fmt.Sprint(n, " members share the partitions"), func() bool {
		stats, shares := g.stats(), map[string]int{}
		for _, p := range stats.Positions {
			shares[p.Owner]++
		}
		for owner, share := range shares {
			if owner == "" || share != workPartitions/n {
				return false
			}
		}
		return len(stats.Members) == n
	})
}

func (g *mixedGroup) awaitNoLag() {
	g.t.Helper()
	eventually(g.t, "the group has caught up", func() bool { return g.stats().Lag == 0 })
}

// seen returns the events that either member has "handled" or "failed".
func (g *mixedGroup) seen(what string) []sighting {
	return slices.Concat(g.released.seen(what), g.current.seen(what))
}

// audit checks that every event reached a member, in order.
func (g *mixedGroup) audit() {
	g.t.Helper()
	auditGroup(g.t, auditLog(g.t, g.work, g.acked), slices.Concat(g.seen("handled"), g.seen("failed")))
	assert.Empty(g.t, g.released.Lines("error:"))
}

// A releasedMember is a running testdata/releasedmember.
type releasedMember struct {
	*proctest.Process
	t        *testing.T
	commands int
}

// do has the member carry out a command, and returns the result. All that the
// member printed earlier has been read by then.
func (m *releasedMember) do(command string) string {
	m.t.Helper()
	m.commands++
	m.Send(command)
	return m.Await("done", m.commands)
}

func (m *releasedMember) join()  { m.do("join") }
func (m *releasedMember) leave() { m.do("leave") }

func (m *releasedMember) seen(what string) []sighting { return sightings(m.t, what, m.Process) }

// stats returns the group as the released version sees it.
func (m *releasedMember) stats() stream.GroupStats {
	var groups []stream.GroupStats
	require.NoError(m.t, json.Unmarshal([]byte(m.do("stats")), &groups))
	return groups[0]
}

// A currentMember behaves as a releasedMember does, in this process.
type currentMember struct {
	t     *testing.T
	group *stream.Group[step]
	leave func() // set by join

	mu       sync.Mutex
	outcomes map[string][]sighting
}

func (m *currentMember) join() {
	ctx, cancel := context.WithCancel(m.t.Context())
	left := make(chan error, 1)
	go func() { left <- m.group.Consume(ctx, m.handle) }()
	m.leave = sync.OnceFunc(func() {
		cancel()
		assert.NoError(m.t, <-left)
	})
	m.t.Cleanup(m.leave)
}

func (m *currentMember) handle(_ context.Context, r stream.Record[step]) (err error) {
	what := "handled"
	if cause, ok := r.Headers["fail"]; ok {
		what, err = "failed", errors.New(cause)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomes[what] = append(m.outcomes[what], sight(r.Value, r.Position))
	return err
}

func (m *currentMember) seen(what string) []sighting {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.outcomes[what])
}
