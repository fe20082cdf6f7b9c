// Package settings follows the configuration.
package settings

import (
	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
)

// Watch has apply called with the current configuration, and then with each change that is not
// already out of date.
func Watch(config *eventbus.State[events.Config], apply eventbus.Handler[events.Config]) (*eventbus.Subscription, error) {
	return config.Subscribe(apply, eventbus.Named("settings"), eventbus.Async(1), eventbus.Coalesce())
}
