package outbox_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// postgres is the package's one server, which the first test to need it starts.
// A test that stops it must not be parallel.
var postgres postgresServer

var errNoPostgres = errors.New("PostgreSQL is not installed")

type postgresServer struct {
	once     sync.Once
	err      error
	programs string // the directory of initdb and postgres
	dir      string
	password string
	port     string
	account  account

	cmd      *exec.Cmd
	lifeline io.Closer
}

// require returns the server's URL. Without PostgreSQL it skips the test, except in CI.
func (s *postgresServer) require(t testing.TB) string {
	t.Helper()
	s.once.Do(func() { s.err = s.create() })
	if errors.Is(s.err, errNoPostgres) && os.Getenv("CI") == "" {
		t.Skip(s.err)
	}
	require.NoError(t, s.err)
	return s.url()
}

func (s *postgresServer) url() string {
	return fmt.Sprintf("postgres://test:%s@127.0.0.1:%s/postgres?sslmode=disable", s.password, s.port)
}

func (s *postgresServer) create() (err error) {
	if s.programs, err = findPostgres(); err != nil {
		return err
	}
	if s.account, err = serverAccount(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "outbox-postgres-"); err != nil {
		return err
	}
	s.password = rand.Text()
	passwordFile := filepath.Join(s.dir, "password")
	err = errors.Join(os.WriteFile(passwordFile, []byte(s.password), 0o600), s.account.own(s.dir), s.account.own(passwordFile))
	if err != nil {
		return err
	}
	initdb := s.command(filepath.Join(s.programs, "initdb"), "--pgdata=data", "--username=test",
		"--auth=password", "--pwfile=password", "--encoding=UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	if s.port, err = freePort(); err != nil {
		return err
	}
	return s.start()
}

func findPostgres() (dir string, err error) {
	const debian = "/usr/lib/postgresql/*/bin/initdb"
	if found, _ := filepath.Glob(debian); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	server, err := exec.LookPath("postgres")
	if err != nil {
		return "", fmt.Errorf("%w: there is no %s, and no postgres on the PATH", errNoPostgres, debian)
	}
	return filepath.Dir(server), nil
}

func (s *postgresServer) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, s.account.attributes()
	return cmd
}

// start returns once the server answers. A shell stops it when the shell's
// input ends, so that it does not outlive tests that crashed.
func (s *postgresServer) start() (err error) {
	const supervise = `"$@" >>log 2>&1 & read -r _; kill -QUIT $!; wait`
	cmd := s.command("sh", "-c", supervise, "sh", filepath.Join(s.programs, "postgres"),
		"-D", "data", "-h", "127.0.0.1", "-p", s.port, "-c", "unix_socket_directories=")
	if s.lifeline, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd

	d, err := openDatabase(s.url())
	if err != nil {
		return err
	}
	defer d.Close()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if err = d.Ping(); err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			return fmt.Errorf("PostgreSQL did not start: %w\n%s", err, log)
		}
	}
}

// stop ends the server as a crash would: connections break, and the next start recovers from the log.
func (s *postgresServer) stop() {
	if s.cmd != nil {
		_ = s.lifeline.Close()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

func (s *postgresServer) remove() {
	s.stop()
	_ = os.RemoveAll(s.dir)
}

// freePort picks a port on loopback below the range that systems hand out by
// themselves, so that no connection takes it while its server is down.
func freePort() (string, error) {
	for range 100 {
		port := strconv.Itoa(20_000 + mathrand.IntN(12_000))
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, l.Close()
		}
	}
	return "", errors.New("found no free port on loopback")
}
