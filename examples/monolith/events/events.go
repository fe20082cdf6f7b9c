// Package events holds the types and topics that the service's packages share.
package events

import "github.com/eventbus/eventbus"

// An Order is a purchase. Each customer's are numbered from 1.
type Order struct {
	Customer string `json:"customer"`
	Number   int    `json:"number"`
}

// A Document is one version of a page.
type Document struct {
	Path    string
	Version int
}

// A Config is the whole configuration, so that a newer one makes the older ones needless.
type Config struct{ Revision int }

// Topics are for publishers. Give a subscriber only the [eventbus.Source] that it needs.
type Topics struct {
	Orders  *eventbus.Topic[Order]
	Edits   *eventbus.Topic[Document]
	Reloads *eventbus.Topic[Config]
	Config  *eventbus.State[Config] // the last of Reloads
}

// NewTopics makes the topics on bus.
func NewTopics(bus *eventbus.Bus) Topics {
	reloads := eventbus.MustTopic[Config](bus, "config.reloaded")
	return Topics{
		Orders:  eventbus.MustTopic[Order](bus, "orders.placed"),
		Edits:   eventbus.MustTopic[Document](bus, "documents.edited"),
		Reloads: reloads,
		Config:  eventbus.NewState(reloads), // here, because it keeps nothing from before it is made
	}
}
