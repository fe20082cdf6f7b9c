package inspect

import (
	"slices"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// Gateway is what an inspector asks of an HTTP gateway. The Gateway of package gateway is one.
type Gateway interface {
	// SlowClients counts the subscribers that have been cut off for reading too slowly.
	SlowClients() uint64
	// FilterErrors counts the events on which a group's filter has failed, and says when it last did.
	FilterErrors(streamName string, group stream.GroupStats) (count uint64, last time.Time)
}

// shownTopics leaves out the topic by which a gateway passes on the events of streams, which nobody declared.
func shownTopics(stats eventbus.Stats, gateway Gateway) []eventbus.TopicStats {
	if gateway == nil {
		return stats.Topics
	}
	return slices.DeleteFunc(stats.Topics, func(t eventbus.TopicStats) bool { return t.Name == "gateway.streams" })
}
