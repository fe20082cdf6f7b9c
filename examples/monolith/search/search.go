// Package search keeps a search index up to date.
package search

import (
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
)

// Start has index called with batches of edited documents, skipping a version if a later one is
// published while it waits. Publish each document's versions in order: the bus does not compare them.
func Start(edits eventbus.Source[events.Document], index eventbus.Handler[[]events.Document]) (*eventbus.Subscription, error) {
	return eventbus.SubscribeBatch(edits, 64, index, eventbus.Named("search"),
		eventbus.Async(1024), eventbus.OnFull(eventbus.Block),
		eventbus.Key(func(d events.Document) string { return d.Path }), eventbus.Coalesce(),
		eventbus.Linger(20*time.Millisecond))
}
