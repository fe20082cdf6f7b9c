package otelbus

import (
	"strings"
	"sync"
	"sync/atomic"
)

// What metrics call anything that there is no room to name.
const other = "_OTHER"

// A boundedMap keeps a value for each of the first keys that it is asked for. Reading takes no lock.
type boundedMap[K comparable, V any] struct {
	build  func(K) V
	values sync.Map

	adding sync.Mutex
	room   atomic.Int64
}

func newBoundedMap[K comparable, V any](limit int, build func(K) V) *boundedMap[K, V] {
	m := &boundedMap[K, V]{build: build}
	m.room.Store(int64(limit))
	return m
}

// get returns the value for key, or false if key is new and there is no room.
func (m *boundedMap[K, V]) get(key K) (V, bool) {
	open := m.room.Load() > 0 // read first: if it is false, the last key has been stored
	found, ok := m.values.Load(key)
	if !ok && open {
		m.adding.Lock()
		defer m.adding.Unlock()
		if found, ok = m.values.Load(key); !ok && m.room.Load() > 0 {
			found, ok = m.build(key), true
			m.values.Store(key, found)
			m.room.Add(-1)
		}
	}
	value, _ := found.(V)
	return value, ok
}

// A vocabulary is the values that one attribute may have in metrics.
type vocabulary struct{ words *boundedMap[string, string] }

func newVocabulary(limit int) *vocabulary { return &vocabulary{newBoundedMap(limit, text)} }

func (v *vocabulary) word(name string) string {
	if word, ok := v.words.get(name); ok {
		return word
	}
	return other
}

// text makes s fit to export. One string that is not UTF-8 makes OTLP refuse a whole batch.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// A route is a topic or stream, with a subscription or group if one is concerned.
type route struct{ destination, consumer string }

// routes keeps a value for each route that metrics tell apart, and one for all others.
type routes[V any] struct {
	telemetry *telemetry
	known     *boundedMap[route, V]
	rest      V
}

func newRoutes[V any](t *telemetry, build func(route) V) *routes[V] {
	return &routes[V]{t, newBoundedMap(4*t.maxNames, build), build(route{other, other})}
}

func (rs *routes[V]) get(r route) V {
	r.destination = rs.telemetry.destinations.word(r.destination)
	if r.consumer != "" {
		r.consumer = rs.telemetry.consumers.word(r.consumer)
	}
	if v, ok := rs.known.get(r); ok {
		return v
	}
	return rs.rest
}
