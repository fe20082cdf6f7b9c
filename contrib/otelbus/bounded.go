package otelbus

import (
	"context"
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

// retain forgets the keys that keep rejects, which makes room for others, and reports whether there were any.
func (m *boundedMap[K, V]) retain(keep func(K) bool) (freed bool) {
	m.adding.Lock()
	defer m.adding.Unlock()
	for key := range m.values.Range {
		if !keep(key.(K)) {
			m.values.Delete(key)
			m.room.Add(1)
			freed = true
		}
	}
	return freed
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
	rs := &routes[V]{t, newBoundedMap(4*t.maxNames, build), build(route{other, other})}
	t.retainRoutes = append(t.retainRoutes, rs.known.retain)
	return rs
}

// find returns the value for r, and whether that has r's own names.
func (rs *routes[V]) find(r route) (_ V, named bool) {
	r.destination = rs.telemetry.destinations.word(r.destination)
	if r.consumer != "" {
		r.consumer = rs.telemetry.consumers.word(r.consumer)
	}
	if v, ok := rs.known.get(r); ok {
		return v, r.destination != other && r.consumer != other
	}
	return rs.rest, false
}

// get is find, with a second try if names can be taken back.
func (rs *routes[V]) get(ctx context.Context, r route) V {
	v, named := rs.find(r)
	if reclaim := rs.telemetry.reclaim; !named && reclaim != nil && reclaim(ctx) {
		v, _ = rs.find(r)
	}
	return v
}

// retainNames takes back every name that is not in one of the live routes, and reports whether there were any.
func (t *telemetry) retainNames(live map[route]bool) (freed bool) {
	destinations, consumers, pairs := map[string]bool{}, map[string]bool{}, map[route]bool{}
	for r := range live {
		destinations[r.destination], consumers[r.consumer] = true, true
		for _, destination := range []string{text(r.destination), other} {
			pairs[route{destination, text(r.consumer)}], pairs[route{destination, other}] = true, true
		}
	}
	freed = t.destinations.words.retain(func(name string) bool { return destinations[name] })
	freed = t.consumers.words.retain(func(name string) bool { return consumers[name] }) || freed
	for _, retain := range t.retainRoutes {
		freed = retain(func(r route) bool { return pairs[r] }) || freed
	}
	return freed
}
