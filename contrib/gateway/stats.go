package gateway

import (
	"time"

	"github.com/eventbus/eventbus/stream"
)

// SlowClients counts the subscribers of topics that the gateway has cut off for falling more than
// [Limits.Backlog] behind. Followers of streams are not among them, as they catch up from the store.
func (g *Gateway) SlowClients() uint64 { return g.hub.cutOff.Load() }

// FilterErrors counts the events on which the filter of a group of the named stream has failed on
// this gateway, and says when it last did. Both are zero if it never has.
func (g *Gateway) FilterErrors(streamName string, group stream.GroupStats) (count uint64, last time.Time) {
	if errs := g.filters.errors.of(groupKey{stream: streamName, group: group.Name}, storedFilterOf(group.Metadata)); errs != nil {
		return errs.Count, errs.Time
	}
	return 0, time.Time{}
}
