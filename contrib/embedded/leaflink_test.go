package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

func TestLargeEventsPassThroughALeafNode(t *testing.T) {
	t.Parallel()
	var hubOptions *server.Options
	hub := startServer(t, func(o *server.Options) {
		o.LeafNode, hubOptions = server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT}, o
		o.JsAccDefaultDomain = map[string]string{server.DEFAULT_GLOBAL_ACCOUNT: ""}
	})
	leaf := startServer(t, func(o *server.Options) {
		o.JetStream, o.JsAccDefaultDomain = false, hubOptions.JsAccDefaultDomain
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", hubOptions.LeafNode.Port)}}}}
	})
	l := &link{}
	conn := dial(t, leaf.ClientURL(), nats.SetCustomDialer(l))
	eventually(t, "the leaf reaches the hub", func() bool {
		_, err := conn.Request("$JS.API.INFO", nil, time.Second)
		return err == nil
	})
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

	g := openGroup(t, s, "g")
	require.NoError(t, g.Seek(ctx, stream.From(stream.Position{Offset: 1})))
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	consumed := make(chan error, 1)
	go func() {
		consumed <- g.Consume(consuming, func(context.Context, stream.Record[[]byte]) error { return stream.Permanent(errors.New("no")) })
	}()
	eventually(t, "the event is a dead letter", func() bool { return must(s.Stats(ctx))(t).Groups[0].Lag == 0 })
	stop()
	<-consumed
	letters := 0
	for letter, err := range g.DeadLetters(ctx) {
		require.NoError(t, err)
		assert.Len(t, letter.Value, len(payload))
		letters++
	}
	assert.Equal(t, 1, letters)
}
