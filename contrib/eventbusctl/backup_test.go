package main_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// archive returns a tar file whose entries are all zeros, as its end is.
func archive(t *testing.T) string {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, size := range []int{2048, 1} {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: "entry", Size: int64(size)}))
		_, err := w.Write(make([]byte, size))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return b.String()
}

func (r *rig) files() map[string]string {
	entries, err := os.ReadDir(r.dir)
	require.NoError(r.t, err)
	files := map[string]string{}
	for _, e := range entries {
		content, err := os.ReadFile(filepath.Join(r.dir, e.Name()))
		require.NoError(r.t, err)
		files[e.Name()] = string(content)
	}
	return files
}

func sends(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

func TestAFailedBackupLeavesNoFileAndKeepsTheOldOne(t *testing.T) {
	r := newRig(t)
	whole := archive(t)
	failures := []http.HandlerFunc{http.NotFound, broken(sends(whole)), sends("<html>" + whole)}
	for end := 0; end < len(whole); end += 256 {
		failures = append(failures, sends(whole[:end]))
	}
	r.inTurn("/v1/backup", append(failures, sends(whole))...)
	r.write("old.tar", "yesterday's")
	for i := range failures {
		r.run(1, "backup", []string{"old.tar", "new.tar"}[i%2], "--yes")
		require.Equal(t, map[string]string{"old.tar": "yesterday's"}, r.files())
	}

	_, notes := r.run(1, "backup", "old.tar")
	assert.Contains(t, notes, "This replaces old.tar")
	assert.Equal(t, map[string]string{"old.tar": "yesterday's"}, r.files())
	r.run(0, "backup", "old.tar", "--yes")
	assert.Equal(t, map[string]string{"old.tar": whole}, r.files())
	out, _ := r.run(0, "backup", "-")
	assert.Equal(t, whole, out)
}
