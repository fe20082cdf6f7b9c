package eventbus

import (
	"cmp"
	"strings"
)

// Merge selects the events of all its sources, which must be of one bus. A subscription to it has one queue,
// in sequence order, and gets an event once however many of the sources select it. Sources of different
// types meet through [OfType]:
//
//	eventbus.Merge(eventbus.OfType[OrderEvent](placed), eventbus.OfType[OrderEvent](paid))
//
// With no source, a nil one or two buses, Subscribe returns [ErrInvalid].
func Merge[T any](sources ...Source[T]) Source[T] {
	if len(sources) == 0 {
		return source[T]{err: invalid("Merge has no sources")}
	}
	all := &origin{merged: true}
	merged := source[T]{origin: all}
	parts, names := make([]source[T], len(sources)), make([]string, len(sources))
	for i, s := range sources {
		if s == nil {
			return source[T]{err: invalid("Merge has a nil source")}
		}
		parts[i] = s.resolve()
		from := parts[i].origin
		if from == nil {
			return parts[i]
		}
		merged.err = cmp.Or(merged.err, parts[i].err)
		if all.bus = cmp.Or(all.bus, from.bus); all.bus != from.bus {
			merged.reject("Merge has sources of two buses: subscribe to each bus by itself")
		}
		all.topics, all.patterns = append(all.topics, from.topics...), append(all.patterns, from.patterns...)
		all.kept, names[i] = all.kept || from.kept, from.name
	}
	all.name = abridge(strings.Join(names, ", "))

	merged.connect = func(to sink[T]) attachment {
		// What follows the merge is asked about an event once, by the first route that selects it.
		after, shared := to, to
		shared.keep = nil
		shared.then = func(v T, c *choice) (bool, error) {
			if !c.firstVisit(&after) {
				return false, nil
			}
			return after.selects(v, c)
		}
		routes := make(attachments, len(parts))
		for i, part := range parts {
			routes[i] = part.connect(shared)
		}
		return routes
	}
	return merged
}
