package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
)

// The memory engine keeps values as they are, where other engines encode them. This file has all the code that
// knows how: no other touches driver.Traits.Local, the Value of an entry or an item, or package memory.

// Memory returns an engine whose streams last until it is closed. Unless a
// stream has a [Codec], values are kept as they are and shared by all who read
// them, so they must not be changed once appended. Closing it logs a warning
// for each group that has events left to handle, or dead letters.
func Memory(opts ...Option) *Engine { return NewEngine(new(memory.Driver), opts...) }

// inMemory reports whether a call to the store costs no round trip, and values need no encoding.
func (e *Engine) inMemory() bool { return e.traits.Local }

// appendInPlace stores a value that needs no encoding, without allocating. If it is not OK it has stored
// nothing, and the ordinary path finds out why.
func appendInPlace[T any](log driver.Log, key, id string, v T) memory.Receipt {
	return memory.TryAppend(log, key, id, v)
}

// keepValue makes v itself the payload of e.
func keepValue[T any](e *driver.Entry, v T) { e.Value = &v }

// keptValue returns the payload of e, if that is a T which was never encoded.
func keptValue[T any](e *driver.Entry) (*T, bool) {
	kept, ok := e.Value.(*T)
	return kept, ok
}

// payload returns e's bytes. A value that was kept becomes JSON, so that a
// reader of another type sees what it would on any other engine.
func payload(e *driver.Entry) ([]byte, error) {
	if e.Value != nil {
		return json.Marshal(e.Value)
	}
	return e.Data, nil
}

// unshared keeps a codec that reuses its buffers away from bytes kept in memory.
func (e *Engine) unshared(data []byte) []byte {
	if e.inMemory() {
		return bytes.Clone(data)
	}
	return data
}

// withPayload returns an item that holds head and then the payload of e.
func withPayload(head []byte, e *driver.Entry) driver.Item {
	item := driver.Item{Data: append(head, e.Data...)}
	if e.Value != nil {
		// A kept value shares an allocation with its neighbours, and the item would keep them all from being freed.
		kept := reflect.ValueOf(e.Value).Elem()
		own := reflect.New(kept.Type())
		own.Elem().Set(kept)
		item.Value = own.Interface()
	}
	return item
}

// restorePayload undoes withPayload, given what follows the item's head.
func restorePayload(e *driver.Entry, item driver.Item, rest []byte) {
	e.Data, e.Value = rest, item.Value
}

// warnOfUnhandled logs what groups are about to lose with an engine that is closing.
func (e *Engine) warnOfUnhandled() {
	if !e.inMemory() {
		return
	}
	// Memory has one error to give, for a stream that is deleted meanwhile. That leaves no group to warn of.
	ctx := context.Background()
	names, _ := e.Streams(ctx)
	for _, name := range names {
		stats, _ := e.Stats(ctx, name)
		for _, g := range stats.Groups {
			if g.Lag > 0 || g.DeadLetters > 0 {
				e.log().Warn("the memory engine is closing, and discards events that a group has not handled",
					"stream", name, "group", g.Name, "lag", g.Lag, "dead_letters", g.DeadLetters)
			}
		}
	}
}
