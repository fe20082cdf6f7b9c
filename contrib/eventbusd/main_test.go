package main_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus/internal/testing/proctest"
)

// patience bounds what should take far less. Only a failing test waits it out.
const patience = time.Minute

var buildDir string

func TestMain(m *testing.M) {
	proctest.Main(map[string]proctest.Role{proctest.NodeRole: runNode})
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(buildDir)
		os.Exit(code)
	}))
}

// binary builds the command, with the race detector if the tests have it.
var binary = sync.OnceValues(func() (path string, err error) {
	if buildDir, err = os.MkdirTemp("", "eventbusd"); err != nil {
		return "", err
	}
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	return build(buildDir, fmt.Sprint("-race=", race))
})

func build(dir string, flags ...string) (path string, err error) {
	path = filepath.Join(dir, "eventbusd.exe")
	args := slices.Concat([]string{"build"}, flags, []string{"-buildvcs=false", "-ldflags=-w", "-o", path, "."})
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
}

func runNode(args []string) error {
	opts, err := server.ProcessConfigFile(args[0])
	if err != nil {
		return err
	}
	node, err := startNATS(opts)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	node.WaitForShutdown()
	return nil
}

func startNATS(opts *server.Options) (*server.Server, error) {
	opts.NoSigs = true
	s, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	if s.Start(); !s.ReadyForConnections(patience) {
		return nil, errors.New("nats-server did not start")
	}
	return s, nil
}

// must(f())(t) is f's result, or fails the test with its error.
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}
