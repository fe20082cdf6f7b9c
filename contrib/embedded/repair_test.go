package embedded_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/stream"
)

// tearAnUpdate leaves dir as a kill does that comes after the server has written
// a partition's new configuration, and before its checksum and the catalog's record.
func tearAnUpdate(t *testing.T, dir string) {
	partition, later := fillDir(t, dir), t.TempDir()
	require.NoError(t, os.CopyFS(later, os.DirFS(dir)))
	e := openDir(t, later)
	openStream(t, e, "s", stream.Config[string]{MaxEvents: 5})
	require.NoError(t, e.Close())
	config := must(os.ReadFile(filepath.Join(later, must(filepath.Rel(dir, partition))(t), "meta.inf")))(t)
	require.Contains(t, string(config), `"max_msgs":5,`)
	require.NoError(t, os.WriteFile(filepath.Join(partition, "meta.inf"), config, 0o600))
}

func TestADirectoryOpensAfterAKillDuringAChangeOfSettings(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tearAnUpdate(t, dir)
	s := openStream(t, openDir(t, dir), "s", stream.Config[string]{MaxEvents: 5})
	for _, v := range []string{"fourth", "fifth"} {
		must(s.Append(patient(t), v))(t)
	}
	_, err := s.Append(patient(t), "sixth")
	assert.ErrorIs(t, err, stream.ErrFull)
	assert.Equal(t, []string{"first", "second", "third", "fourth", "fifth"}, values(readAll(t, s)))
}

func TestADirectoryExportsAfterAKillDuringAChangeOfSettings(t *testing.T) {
	t.Parallel()
	dir, conn := t.TempDir(), dial(t, startServer(t).ClientURL())
	tearAnUpdate(t, dir)
	require.NoError(t, embedded.Export(patient(t), dir, conn))
	assert.Len(t, readAll(t, openStream(t, newEngine(t, conn), "s", stream.Config[string]{})), 3)
}

func TestADirectoryOpensWithoutItsChecksums(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sums := must(filepath.Glob(filepath.Join(filepath.Dir(fillDir(t, dir)), "*", "meta.sum")))(t)
	require.Len(t, sums, 3, "the catalog, the table and the partition")
	for _, sum := range sums {
		require.NoError(t, os.Truncate(sum, 0)) // as a power cut can leave a file that was not synced
	}
	assert.Len(t, readAll(t, openStream(t, openDir(t, dir), "s", stream.Config[string]{})), 3)
}
