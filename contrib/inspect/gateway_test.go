package inspect_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

// A troubledGateway has cut off two clients, and every filter of its has failed three times.
type troubledGateway struct{ last time.Time }

func (troubledGateway) SlowClients() uint64 { return 2 }

func (g troubledGateway) FilterErrors(string, stream.GroupStats) (uint64, time.Time) {
	return 3, g.last
}

func TestAGatewaysCountsAreShownAndItsOwnTopicIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, bus, engine := t.Context(), eventbus.New(), stream.Memory()
		defer engine.Close()
		must(must(eventbus.NewTopic[int](bus, "gateway.streams")).Publish(ctx, 1))
		must(must(stream.Open(ctx, engine, "rides", stream.Config[int]{})).Group(ctx, "billing", stream.GroupConfig[int]{}))
		v := newViewer(t, inspect.Config{Bus: bus, Engine: engine, Gateway: troubledGateway{time.Now()}})
		synctest.Wait()

		require.Empty(t, v.view("bus", "").Topics.Rows)
		require.Equal(t, []point{{CutOff: 2}}, v.view("bus", "").History)
		require.Equal(t, []string{"billing: filter errors"}, v.view("streams", "").states())
		require.Equal(t, 3, v.view("streams", "").Groups.Rows[0].FilterErrors)
		time.Sleep(time.Hour)
		require.Equal(t, []string{"billing: healthy"}, v.view("streams", "").states())
	})
}
