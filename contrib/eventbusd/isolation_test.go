package main_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/testing/proctest"
)

// A leader that is cut off goes on answering, and its end lies before cursors that the majority gives out.
func TestAValidCursorIsNotResetByALeaderThatIsCutOff(t *testing.T) {
	t.Parallel()
	const isolated, events = 0, "/v1/streams/s/events"
	cluster := proctest.StartProxiedCluster(t)
	stranded, majority := serve(t, "-nats", cluster.NodeURL(isolated)), serve(t, "-nats", cluster.NodeURL(isolated+1)+","+cluster.NodeURL(isolated+2))
	stranded.expect(http.StatusCreated, "PUT /v1/streams/s", `{"partitions":1}`)
	stranded.expect(http.StatusOK, "POST "+events, "0")
	leadEveryStream(t, cluster, isolated)

	cluster.Isolate(isolated)
	eventually(t, "the majority takes an event", func() bool {
		a, err := majority.try(t.Context(), "POST "+events+"?id=1", "1")
		return err == nil && a.status == http.StatusOK
	})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	f, cursor, err := majority.open(ctx, events)
	require.NoError(t, err)
	f.Close()

	// This instance was given no other node to turn to, so all that it can do is wait.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, _, err = stranded.open(brief, events, "Last-Event-ID: "+cursor)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	resumed := majority.subscribe(events, "Last-Event-ID: "+cursor)
	defer resumed.Close()
	majority.expect(http.StatusOK, "POST "+events, "2")
	first := must(resumed.next())(t)
	require.Empty(t, first.name)
	assert.Equal(t, 2, decode[struct{ Value int }](t, first.data).Value)
}

func leadEveryStream(t *testing.T, cluster *proctest.Cluster, node int) {
	conn := must(nats.Connect(cluster.URL()))(t)
	defer conn.Close()
	preferred := fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, proctest.NodeName(node))
	for name := range must(jetstream.New(conn))(t).StreamNames(t.Context()).Name() {
		eventually(t, "the node leads "+name, func() bool {
			var info struct{ Cluster struct{ Leader string } }
			reply, err := conn.Request("$JS.API.STREAM.INFO."+name, nil, time.Second)
			if err == nil && json.Unmarshal(reply.Data, &info) == nil && info.Cluster.Leader == proctest.NodeName(node) {
				return true
			}
			_, _ = conn.Request("$JS.API.STREAM.LEADER.STEPDOWN."+name, preferred, time.Second)
			return false
		})
	}
}
