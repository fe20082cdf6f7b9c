package embedded_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

func TestEveryCopyAndBackupOfABusyStreamIsWhole(t *testing.T) {
	t.Parallel()
	copyUnderLoad(t, 5)
}

func TestSoakEveryCopyAndBackupOfABusyStreamIsWhole(t *testing.T) {
	if _, asked := soakEnd(t); !asked {
		t.Skip("set EVENTBUS_SOAK")
	}
	copyUnderLoad(t, 200)
}

// copyUnderLoad copies a stream whose group commits each event by itself, and fails one now and then.
// Every other copy goes through a backup.
func copyUnderLoad(t *testing.T, copies int) {
	const partitions, failEvery = 4, 200
	from, to := dial(t, startServer(t).ClientURL()), dial(t, startServer(t).ClientURL())
	source, target := newEngine(t, from), newEngine(t, to)
	s := openStream(t, source, "s", stream.Config[int]{Partitions: partitions, MaxEvents: 500, OnFull: stream.Block})
	g := openGroup(t, s, "g")

	running, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	repeat := func(step func() error) {
		load.Go(func() {
			var err error
			for err == nil {
				err = step()
			}
			assert.Error(t, running.Err(), "the load ended early: %v", err)
		})
	}
	for range partitions {
		m := must(g.Join(running))(t)
		repeat(func() error {
			records, err := m.Poll(running, 1)
			for _, r := range records {
				if r.Offset%failEvery == 0 {
					err = m.Fail(running, r.Position, stream.Permanent(errors.New("refused")))
				} else {
					err = m.Commit(running, r.Position)
				}
			}
			if errors.Is(err, stream.ErrNotOwner) {
				return nil
			}
			return err
		})
	}
	repeat(func() error {
		_, err := s.AppendMessages(running, numbered(0, 100)...)
		return err
	})

	var committed uint64
	for n := range copies {
		var before stream.Stats
		eventually(t, "the group has moved on", func() bool {
			before = must(source.Stats(patient(t), "s"))(t)
			return before.Groups[0].Positions[0].Offset > committed
		})
		ctx := patient(t)
		committed = before.Groups[0].Positions[0].Offset
		if n%2 == 0 {
			require.NoError(t, natsengine.Copy(ctx, from, to))
		} else {
			require.NoError(t, restore(t, target, backUp(t, source)))
		}

		copied := must(target.Stats(ctx, "s"))(t)
		require.Len(t, copied.Groups, 1, "copy %d", n)
		letters := map[stream.Position]bool{}
		for letter, err := range openGroup(t, openStream(t, target, "s", stream.Config[int]{}), "g").DeadLetters(ctx) {
			require.NoError(t, err)
			letters[letter.Position] = true
		}
		require.Len(t, letters, copied.Groups[0].DeadLetters, "copy %d", n)
		for p, at := range copied.Groups[0].Positions {
			require.GreaterOrEqual(t, at.Offset, before.Groups[0].Positions[p].Offset, "copy %d lacks a commit", n)
			require.GreaterOrEqual(t, copied.Bounds[p].Next, max(at.Offset, before.Bounds[p].Next), "copy %d lacks events", n)
			// A position that trimming has overtaken shows at the log's start, with the difference as lost.
			for offset := uint64(0); offset < at.Offset-at.Lost; offset += failEvery {
				require.True(t, letters[stream.Position{Partition: p, Offset: offset}], "copy %d lacks a dead letter", n)
			}
		}
		require.NoError(t, target.Delete(ctx, "s"))
	}
	t.Logf("partition 0 committed %d events meanwhile", committed)
}

// deleteAndAwaitExpiry deletes a group of stream "s", and waits until its tombstones have expired.
func deleteAndAwaitExpiry(t *testing.T, conn *nats.Conn, g *stream.Group[[]byte]) jetstream.Stream {
	ctx := patient(t)
	require.NoError(t, g.Delete(ctx))
	table := must(plainClient(t, conn).Stream(ctx, fmt.Sprintf("eventbus_%s_table", catalogRecord(t, conn, "s")["id"])))(t)
	eventually(t, "the last tombstone has expired", func() bool {
		_, err := table.GetMsg(ctx, table.CachedInfo().State.LastSeq)
		return err != nil
	})
	return table
}

// A heldConn holds up the writes that contain its text, until released is done.
type heldConn struct {
	net.Conn
	text     string
	reached  func()
	released context.Context
}

func (c *heldConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(c.text)) {
		c.reached()
		<-c.released.Done()
	}
	return c.Conn.Write(p)
}

func TestACopyHasTheChangesMadeWhileItsTargetWasSlow(t *testing.T) {
	t.Parallel()
	const letters = 16 // of 512 KiB: more than a copy holds and reads ahead
	ctx, from, spare := patient(t), dial(t, startServer(t).ClientURL()), startServer(t)
	s := openStream(t, newEngine(t, from), "s", stream.Config[[]byte]{Codec: rawCodec{}, MaxEvents: 1, OnFull: stream.DropOldest})
	deleted, kept := openGroup(t, s, "deleted"), openGroup(t, s, "kept")
	m := must(kept.Join(ctx))(t)
	for range letters {
		appendNoise(t, s, 1)
		ctx = patient(t)
		require.NoError(t, m.Fail(ctx, must(m.Poll(ctx, 1))(t)[0].Position, stream.Permanent(assert.AnError)))
	}
	require.NoError(t, m.Leave(ctx))

	held, reached := context.WithCancel(ctx)
	defer reached()
	released, release := context.WithCancel(ctx)
	defer release()
	to := dialThrough(t, spare, func(c net.Conn) net.Conn { return &heldConn{c, ".table.state.", reached, released} })
	copied := make(chan error, 1)
	go func() { copied <- natsengine.Copy(ctx, from, to) }()
	<-held.Done()
	must(kept.Discard(ctx, stream.Position{Offset: 0}))(t)
	appendNoise(t, s, 1)
	take(t, kept, 1)
	table := deleteAndAwaitExpiry(t, from, deleted)
	release()

	require.NoError(t, <-copied)
	groups := must(newEngine(t, to).Stats(ctx, "s"))(t).Groups
	require.Len(t, groups, 1)
	assert.Equal(t, "kept", groups[0].Name)
	assert.Equal(t, letters-1, groups[0].DeadLetters)
	assert.EqualValues(t, letters+1, groups[0].Positions[0].Offset)
	assert.Zero(t, groups[0].Lost)
	eventually(t, "the copy's consumer is gone", func() bool { return must(table.Info(ctx))(t).State.Consumers == 0 })
}

var olderVersion = "2.14" + server.VERSION[len("2.14"):]

func TestExportToAnOlderServerNamesBothVersions(t *testing.T) {
	t.Parallel()
	dir, older := t.TempDir(), startServer(t)
	fillDir(t, dir)
	conn := dialThrough(t, older, replacing(server.VERSION, olderVersion))
	err := embedded.Export(patient(t), dir, conn)
	assert.ErrorContains(t, err, olderVersion)
	assert.ErrorContains(t, err, server.VERSION)
	assert.Equal(t, 1, jetStreamStreams(t, conn), "only the catalog")
}

// documentedPermissions reads them from the manual.
func documentedPermissions(t *testing.T) (publish, subscribe []string) {
	manual := string(must(os.ReadFile("../../docs/durability.md"))(t))
	sentence := regexp.MustCompile(`publish to (.*), and subscribe to (.*)\.\n`).FindStringSubmatch(manual)
	require.NotNil(t, sentence)
	subjects := func(text string) (list []string) {
		for _, quoted := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(text, -1) {
			list = append(list, strings.Replace(quoted[1], "PREFIX", "eventbus", 1))
		}
		return list
	}
	return subjects(sentence[1]), subjects(sentence[2])
}

func dialRestricted(t *testing.T, deny ...string) *nats.Conn {
	publish, subscribe := documentedPermissions(t)
	s := startServer(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "app", Password: "app", Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: publish, Deny: deny},
			Subscribe: &server.SubjectPermission{Allow: subscribe},
		}}}
	})
	return dial(t, s.ClientURL(), nats.UserInfo("app", "app"))
}

// appendNoise appends events of 512 KiB that do not compress.
func appendNoise(t *testing.T, s *stream.Stream[[]byte], n int) (events [][]byte) {
	for range n {
		event := make([]byte, 512<<10)
		_, _ = rand.Read(event)
		must(s.Append(patient(t), event))(t)
		events = append(events, event)
	}
	return events
}

func TestTheDocumentedPermissionsAllowABackupAndARestore(t *testing.T) {
	t.Parallel()
	live, spare := dialRestricted(t), dialRestricted(t)
	e, raw := newEngine(t, live), stream.Config[[]byte]{Codec: rawCodec{}}
	s := openStream(t, e, "s", raw)
	events := appendNoise(t, s, 18) // more than the server sends unacknowledged
	take(t, openGroup(t, s, "g"), 1)

	require.NoError(t, natsengine.Copy(patient(t), live, spare))
	require.NoError(t, e.Delete(patient(t), "s"))
	require.NoError(t, natsengine.Copy(patient(t), spare, live))
	restored := openStream(t, e, "s", raw)
	assert.True(t, assert.ObjectsAreEqual(events, values(readAll(t, restored))))
	assert.EqualValues(t, 1, take(t, openGroup(t, restored, "g"), 1)[0].Offset)
	assert.NoError(t, errors.Join(live.LastError(), spare.LastError()))
}

func TestCopyNamesAMissingPermission(t *testing.T) {
	t.Parallel()
	allowed, denied := dialRestricted(t), dialRestricted(t, "$JS.SNAPSHOT.>")
	raw := stream.Config[[]byte]{Codec: rawCodec{}}
	appendNoise(t, openStream(t, newEngine(t, allowed), "in", raw), 1)
	assert.ErrorContains(t, natsengine.Copy(patient(t), allowed, denied), "permission to publish to $JS.SNAPSHOT.>")

	appendNoise(t, openStream(t, newEngine(t, denied), "out", raw), 18) // more than the server sends unacknowledged
	assert.ErrorContains(t, natsengine.Copy(patient(t), denied, allowed), "permission to publish to $JS.SNAPSHOT.>")
}
