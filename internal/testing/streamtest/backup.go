package streamtest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var backupTests = []func(*env){
	aBackupRestoresEventsAndGroupsAsTheyWere,
	aRestoreNeverReplacesAStream,
	aCutOrDamagedBackupRestoresNothing,
	backupAndRestoreRefuseBadArguments,
}

// backUp skips the test on an engine that has no backups, once it has said so both ways.
func (e *env) backUp(names ...string) []byte {
	e.Helper()
	var file bytes.Buffer
	err := e.engine.Backup(e.ctx, &file, names...)
	if errors.Is(err, errors.ErrUnsupported) {
		require.Zero(e, file.Len())
		require.ErrorIs(e, e.engine.Restore(e.ctx, &file), errors.ErrUnsupported)
		e.Skip(err)
	}
	require.NoError(e, err)
	return file.Bytes()
}

func (e *env) restore(file []byte, names ...string) error {
	return e.engine.Restore(e.ctx, bytes.NewReader(file), names...)
}

func (e *env) requireAbsent(name string) {
	e.Helper()
	_, err := e.engine.Stats(e.ctx, name)
	require.ErrorIs(e, err, stream.ErrNotFound)
}

func aBackupRestoresEventsAndGroupsAsTheyWere(e *env) {
	s := e.open(config{Partitions: 2, MaxEvents: 4, OnFull: stream.DropOldest, Metadata: map[string]string{"team": "billing"}})
	e.append(s, 0, span(0, 6)...)
	g := e.group(s, "g", groupConfig{Attempts: 7})
	m := e.join(g)
	polled := e.poll(m, 2)
	require.NoError(e, m.Fail(e.ctx, polled[1].Position, stream.Permanent(assert.AnError)))
	require.NoError(e, m.Leave(e.ctx))
	records, letters, stats := readAll(e, s, stream.Oldest()), deadLetters(e, g), e.stats()

	file := e.backUp(e.name)
	e.append(s, 1, 100)
	require.NoError(e, e.engine.Delete(e.ctx, e.name))
	require.NoError(e, e.engine.Restore(e.ctx, iotest.HalfReader(bytes.NewReader(file))))

	_, err := s.Append(e.ctx, event{})
	require.ErrorIs(e, err, stream.ErrNotFound, "a handle to the deleted stream")
	require.Equal(e, stats, e.stats())
	s = e.open(config{MustExist: true})
	g = e.group(s, "g", groupConfig{MustExist: true})
	require.Equal(e, records, readAll(e, s, stream.Oldest()))
	require.Len(e, letters, 1)
	require.Equal(e, letters, deadLetters(e, g))

	e.append(s, 0, 6)
	require.Equal(e, []int{3, 4, 5, 6}, numbers(readAll(e, s, stream.Oldest())), "retention applies")
	require.Equal(e, []int{4, 5, 6}, numbers(e.poll(e.join(g), 3)))
}

func aRestoreNeverReplacesAStream(e *env) {
	other := e.name + "-other"
	_, err := stream.Open(e.ctx, e.engine, other, config{})
	require.NoError(e, err)
	s := e.open(config{})
	e.append(s, 0, 1)
	file := e.backUp(e.name, other, e.name)
	e.append(s, 0, 2)
	require.NoError(e, e.engine.Delete(e.ctx, other))

	err = e.restore(file)
	require.ErrorIs(e, err, stream.ErrExists)
	require.ErrorContains(e, err, `"`+e.name+`"`)
	e.requireAbsent(other)
	require.ErrorIs(e, e.restore(file, other, "unknown"), stream.ErrNotFound)
	e.requireAbsent(other)

	require.NoError(e, e.restore(file, other))
	_, err = e.engine.Stats(e.ctx, other)
	require.NoError(e, err)
	require.Equal(e, []int{1, 2}, numbers(readAll(e, s, stream.Oldest())))

	require.NoError(e, e.engine.Delete(e.ctx, e.name))
	s = e.open(config{})
	require.ErrorIs(e, e.restore(file, e.name), stream.ErrExists, "another stream of that name")
	require.Empty(e, readAll(e, s, stream.Oldest()))
}

func aCutOrDamagedBackupRestoresNothing(e *env) {
	e.append(e.open(config{}), 0, span(0, 10)...)
	file := e.backUp(e.name)
	require.NoError(e, e.engine.Delete(e.ctx, e.name))

	var gzipped bytes.Buffer
	compressor := gzip.NewWriter(&gzipped)
	_, err := compressor.Write(file)
	require.NoError(e, errors.Join(err, compressor.Close()))
	utf16 := []byte{0xff, 0xfe}
	for _, b := range file {
		utf16 = append(utf16, b, 0)
	}
	text := string(file)
	for _, bad := range []struct{ file, cause string }{
		{"", "empty"},
		{`{"streams":[]}`, "not a backup"},
		{strings.Repeat("\x00", len(file)), "not a backup"},
		{gzipped.String(), "gzip"},
		{strings.ReplaceAll(text, "\n", "\r\n"), "line ends"},
		{strings.ReplaceAll(text, "\r\n", "\n"), "line ends"},
		{strings.ToValidUTF8(text, "\ufffd"), "encoding"},
		{"\ufeff" + text, "encoding"},
		{string(utf16), "encoding"},
		{text + text, "appended"},
		{text[:len(text)-1], "cut short"},
		{strings.Replace(text, "format 1", "format 2", 1), "upgrade"},
	} {
		err := e.restore([]byte(bad.file))
		require.ErrorIs(e, err, stream.ErrInvalid, bad.cause)
		require.ErrorContains(e, err, bad.cause)
	}
	const step = 128 // It meets every boundary between entries.
	for n := step; n < len(file); n += step {
		require.ErrorContains(e, e.restore(file[:n]), "cut short", "at %d", n)
		damaged := slices.Clone(file)
		damaged[n+n/step%step] ^= 1
		require.ErrorIs(e, e.restore(damaged), stream.ErrInvalid, "a bit after %d", n)
	}
	failing := io.MultiReader(bytes.NewReader(file), iotest.ErrReader(assert.AnError))
	require.ErrorIs(e, e.engine.Restore(e.ctx, failing), assert.AnError)

	e.requireAbsent(e.name)
	require.NoError(e, e.restore(file))
}

func backupAndRestoreRefuseBadArguments(e *env) {
	require.ErrorIs(e, e.engine.Backup(e.ctx, io.Discard, " "), stream.ErrInvalid)
	require.ErrorIs(e, e.restore(nil, ""), stream.ErrInvalid)
	e.open(config{})
	file := e.backUp(e.name)
	require.ErrorIs(e, e.engine.Backup(e.ctx, nil), stream.ErrInvalid)
	require.ErrorIs(e, e.engine.Restore(e.ctx, nil), stream.ErrInvalid)

	var written bytes.Buffer
	require.ErrorIs(e, e.engine.Backup(e.ctx, &written, e.name, "unknown"), stream.ErrNotFound)
	require.Zero(e, written.Len())
	r, w := io.Pipe()
	r.CloseWithError(assert.AnError)
	require.ErrorIs(e, e.engine.Backup(e.ctx, w, e.name), assert.AnError)

	require.NoError(e, e.engine.Close())
	require.ErrorIs(e, e.engine.Backup(e.ctx, io.Discard), stream.ErrClosed)
	require.ErrorIs(e, e.restore(file), stream.ErrClosed)
}
