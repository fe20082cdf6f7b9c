package embedded_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

func backUp(t *testing.T, e *stream.Engine) []byte {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, e.Backup(patient(t), &file))
	return file.Bytes()
}

func restore(t *testing.T, e *stream.Engine, file []byte) error {
	return e.Restore(patient(t), bytes.NewReader(file))
}

func sampleBackup(t *testing.T) []byte {
	return must(os.ReadFile("testdata/backups/format-1.tar"))(t)
}

// dialThrough connects to a server in this process, through whatever wrap puts in between.
func dialThrough(t *testing.T, s *server.Server, wrap func(net.Conn) net.Conn) *nats.Conn {
	return dial(t, "", nats.InProcessServer(inProcess(func() (net.Conn, error) {
		c, err := s.InProcessConn()
		return wrap(c), err
	})))
}

// replacing wraps a connection so that from is read as to.
func replacing(from, to string) func(net.Conn) net.Conn {
	return func(c net.Conn) net.Conn {
		return &replacingConn{Conn: c, lines: bufio.NewReader(c), from: []byte(from), to: []byte(to)}
	}
}

// A replacingConn reads whole lines, because the server's writes may end anywhere in one.
type replacingConn struct {
	net.Conn
	lines          *bufio.Reader
	from, to, rest []byte
}

func (c *replacingConn) Read(p []byte) (int, error) {
	if len(c.rest) == 0 {
		line, err := c.lines.ReadBytes('\n')
		if len(line) == 0 {
			return 0, err
		}
		c.rest = bytes.ReplaceAll(line, c.from, c.to)
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

var addBackup = flag.String("add-backup", "", "write a backup of the sample to testdata/backups/`name`, which must be new")

func TestBackupsOfEveryReleaseRestoreWholeAndOutlastARestart(t *testing.T) {
	t.Parallel()
	if *addBackup != "" {
		dir, path := t.TempDir(), filepath.Join("testdata", "backups", *addBackup)
		require.NoFileExists(t, path)
		writeSample(t, dir)
		require.NoError(t, os.WriteFile(path, backUp(t, openDir(t, dir)), 0o644))
	}
	paths := must(filepath.Glob("testdata/backups/*"))(t)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			dir, file := t.TempDir(), must(os.ReadFile(path))(t)
			e := openDir(t, dir)
			require.NoError(t, restore(t, e, file))
			onServer := newEngine(t, dial(t, startServer(t).ClientURL()))
			require.NoError(t, restore(t, onServer, backUp(t, e)))
			checkSample(t, onServer)

			require.NoError(t, e.Close())
			assert.Len(t, must(os.ReadDir(dir))(t), 2, "the lock and the store")
			checkSample(t, openDir(t, dir))
		})
	}
}

func TestAnEmptyEngineHasABackup(t *testing.T) {
	t.Parallel()
	e := openDir(t, t.TempDir())
	require.NoError(t, restore(t, e, backUp(t, e)))
	assert.Empty(t, must(e.Streams(patient(t)))(t))
}

func TestRestoreNamesWhatDoesNotFitAndLeavesNothing(t *testing.T) {
	t.Parallel()
	srv, file := startServer(t), sampleBackup(t)
	conn := dial(t, srv.ClientURL())

	err := restore(t, newEngine(t, conn, natsengine.WithPrefix("taxi")), file)
	assert.ErrorIs(t, err, stream.ErrConfigMismatch)
	assert.ErrorContains(t, err, `the prefix "eventbus", and the engine has "taxi"`)

	err = restore(t, newEngine(t, dialThrough(t, srv, replacing(server.VERSION, olderVersion))), file)
	assert.ErrorIs(t, err, stream.ErrConfigMismatch)
	assert.ErrorContains(t, err, olderVersion)

	source := openDir(t, t.TempDir())
	openStream(t, source, "fits", stream.Config[int]{})
	appendNoise(t, openStream(t, source, "large", stream.Config[[]byte]{Codec: rawCodec{}}), 5)
	limited := newEngine(t, conn, natsengine.WithMaxBytes(2<<20))
	assert.ErrorContains(t, restore(t, limited, backUp(t, source)), "raise WithMaxBytes")
	assert.Empty(t, must(limited.Streams(patient(t)))(t))
	assert.Equal(t, 2, jetStreamStreams(t, conn), "a catalog for each prefix")
}

func TestBackupNamesAMissingTemporaryDirectory(t *testing.T) {
	dir := t.TempDir()
	e := openDir(t, dir)
	t.Setenv("TMPDIR", filepath.Join(dir, "missing"))
	t.Setenv("TMP", filepath.Join(dir, "missing"))
	assert.ErrorContains(t, e.Backup(patient(t), io.Discard), "TMPDIR")
	assert.ErrorContains(t, restore(t, e, sampleBackup(t)), "TMPDIR")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// However long the writer takes over a stream, the server is not kept waiting: here it has even lost the stream.
func TestABackupOutlastsTheDeletionOfItsStreams(t *testing.T) {
	t.Parallel()
	ctx, e := patient(t), openDir(t, t.TempDir())
	for _, name := range []string{"a", "b", "c"} {
		must(openStream(t, e, name, stream.Config[string]{}).Append(ctx, name))(t)
	}
	var file bytes.Buffer
	deleted := false
	require.NoError(t, e.Backup(ctx, writerFunc(func(p []byte) (int, error) {
		if !deleted && bytes.Contains(p, []byte("/table-0.json")) {
			deleted = true
			require.NoError(t, e.Delete(ctx, "a"))
			require.NoError(t, e.Delete(ctx, "b"))
		}
		return file.Write(p)
	})))
	require.NoError(t, e.Delete(ctx, "c"))
	require.NoError(t, restore(t, e, file.Bytes()))
	assert.Equal(t, []string{"a", "c"}, must(e.Streams(ctx))(t))
	assert.Equal(t, []string{"a"}, values(readAll(t, openStream(t, e, "a", stream.Config[string]{}))))
}

func TestABackupThatLostAChunkFails(t *testing.T) {
	t.Parallel()
	// The first chunk of each snapshot is numbered as the second, as if one had gone missing.
	e := newEngine(t, dialThrough(t, startServer(t), replacing(".131072.1 ", ".131072.2 ")))
	appendNoise(t, openStream(t, e, "s", stream.Config[[]byte]{Codec: rawCodec{}}), 1)
	var file bytes.Buffer
	assert.ErrorContains(t, e.Backup(patient(t), &file), "lost on its way")
	assert.ErrorContains(t, restore(t, e, file.Bytes()), "cut short")
}

// holdRestore starts a restore on an engine of its own, and returns while that is sending a partition.
func holdRestore(ctx context.Context, t *testing.T, srv *server.Server, file []byte) (finish func() error) {
	held, reached := context.WithCancel(patient(t))
	released, release := context.WithCancel(patient(t))
	t.Cleanup(reached)
	t.Cleanup(release)
	e := newEngine(t, dialThrough(t, srv, func(c net.Conn) net.Conn { return &heldConn{c, "$JS.SNAPSHOT.RESTORE.", reached, released} }))
	done := make(chan error, 1)
	go func() { done <- e.Restore(ctx, bytes.NewReader(file)) }()
	<-held.Done()
	return func() error {
		release()
		return <-done
	}
}

func TestACancelledRestoreLeavesNothing(t *testing.T) {
	t.Parallel()
	srv, source := startServer(t), openDir(t, t.TempDir())
	appendNoise(t, openStream(t, source, "s", stream.Config[[]byte]{Codec: rawCodec{}}), 1)
	file := backUp(t, source)
	ctx, cancel := context.WithCancel(patient(t))
	finish := holdRestore(ctx, t, srv, file)
	conn := dial(t, srv.ClientURL())
	e := newEngine(t, conn)
	assert.Empty(t, must(e.Streams(ctx))(t))
	cancel()
	require.ErrorIs(t, finish(), context.Canceled)
	assert.Equal(t, 1, jetStreamStreams(t, conn), "only the catalog")
	require.NoError(t, restore(t, e, file))
}

func TestOfRestoresAtOnceOneSucceedsWhole(t *testing.T) {
	t.Parallel()
	const engines = 4
	url, file, results := startServer(t).ClientURL(), sampleBackup(t), make(chan error)
	var all []*stream.Engine
	for range engines {
		all = append(all, newEngine(t, dial(t, url)))
	}
	for _, e := range all {
		go func() { results <- restore(t, e, file) }()
	}
	refused := 0
	for range engines {
		if err := <-results; err != nil {
			assert.ErrorIs(t, err, stream.ErrExists)
			refused++
		}
	}
	assert.Equal(t, engines-1, refused)
	checkSample(t, all[0])
}

func TestAStreamCreatedDuringARestoreIsKept(t *testing.T) {
	t.Parallel()
	srv := startServer(t)
	conn := dial(t, srv.ClientURL())
	e := newEngine(t, conn)
	finish := holdRestore(patient(t), t, srv, sampleBackup(t))
	ticks := openStream(t, e, "ticks", stream.Config[int]{})
	err := finish()
	assert.ErrorIs(t, err, stream.ErrExists)
	assert.ErrorContains(t, err, fmt.Sprintf("only these were restored: [%q]", sampleName))
	assert.Empty(t, readAll(t, ticks))
	assert.Equal(t, 1+4+2, jetStreamStreams(t, conn), "the catalog, and the parts of the two listed streams")
}

// The checksum is made anew as docs/durability.md describes it.
func TestARenamedBackupCannotTakeItsOriginalsPlace(t *testing.T) {
	t.Parallel()
	const trailer = 1536
	e, file := openDir(t, t.TempDir()), sampleBackup(t)
	require.NoError(t, restore(t, e, file))
	renamed := bytes.Replace(slices.Clone(file), []byte(`"ticks"]`), []byte(`"tocks"]`), 1)
	end := len(renamed) - trailer
	copy(renamed[end:], fmt.Sprintf("%x", sha256.Sum256(renamed[:end])))
	assert.ErrorIs(t, e.Restore(patient(t), bytes.NewReader(renamed), "tocks"), stream.ErrExists)
	checkSample(t, e)
}

func TestAnEngineThatMissedARestoreAppendsAfterIt(t *testing.T) {
	t.Parallel()
	ctx, url := patient(t), startServer(t).ClientURL()
	program, operator := newEngine(t, dial(t, url)), newEngine(t, dial(t, url))
	s := openStream(t, program, "s", stream.Config[int]{})
	must(s.Append(ctx, 1))(t)
	file := backUp(t, operator)
	must(s.AppendMessages(ctx, numbered(2, 10)...))(t)
	require.NoError(t, operator.Delete(ctx, "s"))
	require.NoError(t, restore(t, operator, file))

	s = openStream(t, program, "s", stream.Config[int]{})
	must(s.Append(ctx, 10))(t)
	assert.Equal(t, []int{1, 10}, values(readAll(t, s)))
}

func TestAMemberElsewhereDoesNotCarryItsPlaceIntoARestoredStream(t *testing.T) {
	t.Parallel()
	ctx, url := patient(t), startServer(t).ClientURL()
	program, operator := newEngine(t, dial(t, url)), newEngine(t, dial(t, url))
	s := openStream(t, program, "s", stream.Config[int]{})
	m := must(openGroup(t, s, "g").Join(ctx))(t)
	handle := func(n int) {
		must(s.Append(ctx, n))(t)
		require.NoError(t, m.Commit(ctx, must(m.Poll(ctx, 1))(t)[0].Position))
	}
	handle(0)
	file := backUp(t, operator)
	handle(1)
	require.NoError(t, operator.Delete(ctx, "s"))
	require.NoError(t, restore(t, operator, file))

	must(openStream(t, operator, "s", stream.Config[int]{}).AppendMessages(ctx, numbered(10, 12)...))(t)
	records, err := m.Poll(ctx, 1)
	assert.Empty(t, values(records))
	assert.ErrorIs(t, err, stream.ErrNotFound)
}
