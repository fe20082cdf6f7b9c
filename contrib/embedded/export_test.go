package embedded_test

import (
	"bytes"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

func TestExportRefusesWhatItCannotCopy(t *testing.T) {
	t.Parallel()
	ctx, dir, conn := patient(t), t.TempDir(), dial(t, startServer(t).ClientURL())
	assert.ErrorContains(t, embedded.Export(ctx, dir, conn), "no engine has stored anything there")

	source := openDir(t, dir)
	must(openStream(t, source, "s", stream.Config[int]{}).Append(ctx, 1))(t)
	assert.ErrorIs(t, embedded.Export(ctx, dir, conn), embedded.ErrLocked)
	require.NoError(t, source.Close())

	assert.ErrorIs(t, embedded.Export(ctx, dir, conn, natsengine.WithPrefix("other")), stream.ErrNotFound)
	theirs := openStream(t, newEngine(t, conn), "s", stream.Config[int]{})
	must(theirs.Append(ctx, 2))(t)
	assert.ErrorContains(t, embedded.Export(ctx, dir, conn), "another stream of that name")
	assert.Equal(t, []int{2}, values(readAll(t, theirs)))
}

func TestExportNamesACopyThatIsOutOfDateAndCopiesTheRest(t *testing.T) {
	t.Parallel()
	ctx, dir, conn := patient(t), t.TempDir(), dial(t, startServer(t).ClientURL())
	appendTo := func(names ...string) {
		e := openDir(t, dir)
		for _, name := range names {
			must(openStream(t, e, name, stream.Config[int]{}).Append(ctx, 1))(t)
		}
		require.NoError(t, e.Close())
	}
	target := newEngine(t, conn)
	copied := func(name string) int { return len(readAll(t, openStream(t, target, name, stream.Config[int]{}))) }

	appendTo("a")
	require.NoError(t, embedded.Export(ctx, dir, conn))
	appendTo("a", "b")
	assert.ErrorContains(t, embedded.Export(ctx, dir, conn), `"a": the target holds an earlier copy`)
	assert.Equal(t, []int{1, 1}, []int{copied("a"), copied("b")})

	require.NoError(t, target.Delete(ctx, "a"))
	require.NoError(t, embedded.Export(ctx, dir, conn))
	assert.Equal(t, 2, copied("a"))

	must(openStream(t, target, "a", stream.Config[int]{}).Append(ctx, 1))(t)
	require.NoError(t, embedded.Export(ctx, dir, conn), "a copy that has moved on lacks nothing")
	assert.Equal(t, 3, copied("a"))
}

// An earlyConn sends the first chunk of a restore where nobody listens. So does a
// node of a cluster that has yet to hear of the restore.
type earlyConn struct {
	net.Conn
	strayed *atomic.Bool
}

func (c earlyConn) Write(p []byte) (int, error) {
	if chunk := []byte("$JS.SNAPSHOT.RESTORE."); bytes.Contains(p, chunk) && !c.strayed.Swap(true) {
		p = bytes.Replace(p, chunk, []byte("$JS.SNAPSHOT.NOWHERE."), 1)
	}
	return c.Conn.Write(p)
}

func TestExportRepeatsAChunkThatNobodyHeard(t *testing.T) {
	t.Parallel()
	dir, server := t.TempDir(), startServer(t)
	fillDir(t, dir)
	var strayed atomic.Bool
	conn := dialThrough(t, server, func(c net.Conn) net.Conn { return earlyConn{c, &strayed} })
	require.NoError(t, embedded.Export(patient(t), dir, conn))
	require.True(t, strayed.Load())
	assert.Len(t, readAll(t, openStream(t, newEngine(t, conn), "s", stream.Config[string]{})), 3)
}
