package backupfile_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/backupfile"
)

var manifest = backupfile.Manifest{Prefix: "eventbus", Server: "2.15.3", Streams: []string{"100% \xff", "rides"}}

func write(t *testing.T, content string) []byte {
	var file bytes.Buffer
	w, err := backupfile.NewWriter(t.Context(), &file, manifest)
	require.NoError(t, err)
	require.NoError(t, w.Add(t.Context(), "0/entry", strings.NewReader(content)))
	require.NoError(t, w.Finish())
	return file.Bytes()
}

func TestPeekReadsOnlyTheHeadAndReplaysIt(t *testing.T) {
	file := write(t, strings.Repeat("x", 1<<16))
	r := bytes.NewReader(file)
	m, whole, err := backupfile.Peek(r)
	require.NoError(t, err)
	require.Equal(t, manifest, m)
	require.Greater(t, r.Len(), 1<<16)
	replayed, err := io.ReadAll(whole)
	require.NoError(t, err)
	require.Equal(t, file, replayed)
}

func TestEveryCutAndEveryChangedByteIsRefused(t *testing.T) {
	spool, err := backupfile.NewSpool()
	require.NoError(t, err)
	defer spool.Close()
	read := func(file []byte) (*backupfile.File, error) {
		spool.Reset()
		return backupfile.Read(t.Context(), bytes.NewReader(file), spool)
	}
	file := write(t, `"whole"`)
	for i := range file {
		_, err := read(file[:i])
		require.ErrorIs(t, err, eventbus.ErrInvalid, "cut at %d", i)
		file[i] ^= 1 << (i % 8)
		_, err = read(file)
		require.ErrorIs(t, err, eventbus.ErrInvalid, "changed at %d", i)
		file[i] ^= 1 << (i % 8)
	}
	f, err := read(file)
	require.NoError(t, err)
	var content string
	require.NoError(t, f.Decode("0/entry", &content))
	require.Equal(t, "whole", content)
}
