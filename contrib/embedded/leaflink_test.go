package embedded_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// startHubAndLeaf returns once the leaf reaches the hub's JetStream, at the address that route makes of the hub's.
func startHubAndLeaf(t *testing.T, route func(address string) string) (hub, leaf *server.Server) {
	var hubOptions *server.Options
	hub = startServer(t, func(o *server.Options) {
		o.LeafNode, hubOptions = server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoAdvertise: true}, o
		o.JsAccDefaultDomain = map[string]string{server.DEFAULT_GLOBAL_ACCOUNT: ""}
		o.WriteDeadline = patience
	})
	leaf = startServer(t, func(o *server.Options) {
		o.JetStream, o.JsAccDefaultDomain, o.WriteDeadline = false, hubOptions.JsAccDefaultDomain, patience
		address := route(fmt.Sprint("127.0.0.1:", hubOptions.LeafNode.Port))
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: address}}}}
	})
	conn := dial(t, leaf.ClientURL())
	eventually(t, "the leaf reaches the hub", func() bool {
		_, err := conn.Request("$JS.API.INFO", nil, time.Second)
		return err == nil
	})
	return hub, leaf
}

// throttle returns the address of a proxy that passes on the target's answers at 25 KiB a second.
func throttle(t *testing.T, target string) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() {
			defer far.Close()
			_, _ = io.Copy(far, near)
		}()
		for chunk := make([]byte, 4<<10); err == nil; {
			var n int
			if n, err = far.Read(chunk); err == nil {
				time.Sleep(time.Duration(n) * time.Second / (25 << 10))
				_, err = near.Write(chunk[:n])
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go forward(near)
		}
	}()
	return listener.Addr().String()
}

func TestAnEventThatTakesSecondsToReachALeafNodeIsRead(t *testing.T) {
	t.Parallel()
	hub, leaf := startHubAndLeaf(t, func(address string) string { return throttle(t, address) })
	config, payload := stream.Config[[]byte]{Codec: rawCodec{}}, make([]byte, 100<<10)
	_, _ = rand.Read(payload) // The link compresses.
	must(openStream(t, newEngine(t, dial(t, hub.ClientURL())), "s", config).Append(patient(t), payload))(t)
	require.Len(t, readAll(t, openStream(t, newEngine(t, dial(t, leaf.ClientURL())), "s", config)), 1)
}

func TestLargeEventsPassThroughALeafNode(t *testing.T) {
	t.Parallel()
	hub, leaf := startHubAndLeaf(t, func(address string) string { return address })
	l := &link{}
	conn := dial(t, leaf.ClientURL(), nats.SetCustomDialer(l))
	leafLink := func() uint64 {
		if leaves := must(hub.Leafz(nil))(t).Leafs; len(leaves) > 0 {
			return leaves[0].ID
		}
		return 0
	}
	ctx, first, payload := patient(t), leafLink(), make([]byte, 800<<10)
	s := openStream(t, newEngine(t, conn), "s", stream.Config[[]byte]{Codec: rawCodec{}})
	must(s.Append(ctx, payload))(t)
	require.Len(t, readAll(t, s), 1)
	assert.Equal(t, []stream.Position{{}}, must(s.Positions(ctx, stream.Since(time.Now().Add(-time.Hour))))(t))

	w := l.wire()
	w.deaf.Store(true)
	appended := make(chan error, 1)
	go func() {
		_, err := s.Append(ctx, payload)
		appended <- err
	}()
	frail{partition: partitionStream(t, dial(t, hub.ClientURL()), "s", 0)}.awaitStored(t, 2)
	require.NoError(t, w.Close())
	require.NoError(t, <-appended, "an append whose reply was lost")
	require.Len(t, readAll(t, s), 2)
	require.Equal(t, first, leafLink(), "the link has not dropped")

	g, ctx := openGroup(t, s, "g"), patient(t)
	require.NoError(t, g.Seek(ctx, stream.From(stream.Position{Offset: 1})))
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	consumed := make(chan error, 1)
	go func() {
		consumed <- g.Consume(consuming, func(context.Context, stream.Record[[]byte]) error { return stream.Permanent(errors.New("no")) })
	}()
	eventually(t, "the event is a dead letter", func() bool { return must(s.Stats(ctx))(t).Groups[0].Lag == 0 })
	stop()
	require.NoError(t, <-consumed)
	letters := 0
	for letter, err := range g.DeadLetters(patient(t)) {
		require.NoError(t, err)
		assert.Len(t, letter.Value, len(payload))
		letters++
	}
	assert.Equal(t, 1, letters)
}
