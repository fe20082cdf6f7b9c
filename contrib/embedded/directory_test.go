package embedded_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

func TestADirectoryHasOneOwnerUntilItClosesOrDies(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := openDir(t, dir)
	_, err := embedded.Open(dir)
	assert.ErrorIs(t, err, embedded.ErrLocked)
	refusal := proctest.Start(t, "busy", dir, "0", "true").Await("error:", 1)
	assert.Equal(t, "embedded: open "+dir+": the directory is in use by another engine", refusal)
	require.NoError(t, first.Close())

	child := proctest.Start(t, "busy", dir, "0", "true")
	child.Await("acked", 1)
	_, err = embedded.Open(dir)
	assert.ErrorIs(t, err, embedded.ErrLocked)
	child.Kill()
	auditLog(t, must(openWork(patient(t), openDir(t, dir)))(t), sightings(t, "acked", child))
}

func TestOpenSaysWhyADirectoryWillNotDo(t *testing.T) {
	t.Parallel()
	_, err := embedded.Open("")
	assert.ErrorIs(t, err, stream.ErrInvalid)

	dir := t.TempDir()
	file := filepath.Join(dir, "jetstream")
	require.NoError(t, os.WriteFile(file, []byte("mine"), 0o600))
	_, err = embedded.Open(file)
	assert.ErrorContains(t, err, file)

	_, err = embedded.Open(dir)
	assert.ErrorContains(t, err, "storage directory is not a directory", "which the server tells only its log")
	assert.Equal(t, "mine", string(must(os.ReadFile(file))(t)))
}

// fillDir stores three events, and returns the directory of their partition.
func fillDir(t *testing.T, dir string) string {
	e := openDir(t, dir)
	s := openStream(t, e, "s", stream.Config[string]{})
	for _, v := range []string{"first", "second", "third"} {
		must(s.Append(patient(t), v))(t)
	}
	require.NoError(t, e.Close())
	return must(filepath.Glob(filepath.Join(dir, "jetstream", "*", "streams", "*_0")))(t)[0]
}

// damage flips a bit of the given text in a file, and returns what the file was.
func damage(t *testing.T, file, text string) []byte {
	original := must(os.ReadFile(file))(t)
	damaged := bytes.Clone(original)
	damaged[bytes.Index(damaged, []byte(text))] ^= 1
	require.NoError(t, os.WriteFile(file, damaged, 0o600))
	return original
}

func TestADamagedEventShowsAsLost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	damage(t, filepath.Join(fillDir(t, dir), "msgs", "1.blk"), "second")
	records := readAll(t, openStream(t, openDir(t, dir), "s", stream.Config[string]{}))
	require.Equal(t, []string{"first", "third"}, values(records))
	assert.EqualValues(t, 1, records[1].Lost)
}

func TestAPartitionThatDoesNotLoadIsReportedAndLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	partition := fillDir(t, dir)
	meta := filepath.Join(partition, "meta.inf")
	original := damage(t, meta, "partition")
	_, err := embedded.Open(dir)
	assert.ErrorContains(t, err, "could not load "+partition)
	assert.ErrorContains(t, err, "checksums do not match")

	require.NoError(t, os.WriteFile(meta, original, 0o600))
	assert.Len(t, readAll(t, openStream(t, openDir(t, dir), "s", stream.Config[string]{})), 3)
}
