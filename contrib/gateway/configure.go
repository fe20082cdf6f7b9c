package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/eventbus/eventbus/stream"
)

// A change is a field of a PATCH. Null gives it the zero value.
type change[T any] struct {
	given bool
	value T
}

func (c *change[T]) UnmarshalJSON(data []byte) error {
	c.given = true
	return json.Unmarshal(data, &c.value)
}

// required refuses to clear a setting that must have a value. The engine would take that for no change.
func required[T comparable](name string, c change[T]) error {
	var zero T
	if c.given && c.value == zero {
		return invalid.because("%s cannot be zero, empty or null; to keep it as it is, leave it out", name)
	}
	return nil
}

type streamChanges struct {
	Partitions   change[int]      `json:"partitions"`
	MaxEvents    change[int]      `json:"max_events"`
	MaxAge       change[duration] `json:"max_age"`
	DedupeWindow change[duration] `json:"dedupe_window"`
	OnFull       change[string]   `json:"on_full"`
	Schema       json.RawMessage  `json:"schema"`
}

func (s *streamChanges) config(l *Limits) (stream.Config[[]byte], error) {
	settings := streamSettings{
		MaxEvents: s.MaxEvents.value, MaxAge: s.MaxAge.value, DedupeWindow: s.DedupeWindow.value, OnFull: s.OnFull.value, Schema: s.Schema,
	}
	config, err := settings.config(l)
	config.MustExist = true
	if s.MaxAge.given && config.MaxAge == 0 {
		config.MaxAge = -1 // removes the limit
	}
	return config, cmp.Or(err, required("partitions", s.Partitions), required("max_events", s.MaxEvents),
		required("dedupe_window", s.DedupeWindow), required("on_full", s.OnFull))
}

// configureStream checks all that it can before it changes anything.
func (g *Gateway) configureStream(c *call) error {
	var asked streamChanges
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	config, err := asked.config(c.limits)
	if err != nil {
		return err
	}
	s, err := g.streams.open(c.ctx, c.Name)
	if err != nil {
		return err
	}
	if err := checkPartitions(asked.Partitions.value, s.settings.Partitions); err != nil {
		return err
	}
	source := config.Metadata[schemaKey]
	if source != "" {
		if err := g.streams.acceptSchema(c.ctx, c.Name, source); err != nil {
			return err
		}
	}

	changed, err := stream.Open(c.ctx, g.streams.engine, c.Name, config)
	if errors.Is(err, stream.ErrFull) {
		return conflict.because("%s", strings.ReplaceAll(inClientTerms(err), "lowering MaxEvents", "lowering max_events"))
	}
	if err == nil && asked.Schema != nil {
		err = changed.SetMetadata(c.ctx, schemaKey, source)
		g.streams.forget(c.Name)
	}
	if err != nil {
		return err
	}
	return g.describeStream(c)
}

func (g *Gateway) setMetadata(c *call) error {
	var asked struct {
		Value *string `json:"value"`
	}
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	if asked.Value == nil {
		return invalid.because(`there is no value; the body is {"value": "text"}`)
	}
	return g.storeMetadata(c, *asked.Value)
}

func (g *Gateway) deleteMetadata(c *call) error { return g.storeMetadata(c, "") }

func (g *Gateway) storeMetadata(c *call, value string) error {
	key := c.r.PathValue("key")
	switch {
	case !utf8.ValidString(key):
		return invalid.because("the key is not UTF-8")
	case strings.HasPrefix(key, ownKeyPrefix):
		return invalid.because("keys that begin with %q are reserved; PATCH %s changes the schema", ownKeyPrefix, streamPath)
	}
	if err := g.streams.use(c.ctx, c.Name, func(s *openStream) error { return s.SetMetadata(c.ctx, key, value) }); err != nil {
		return err
	}
	return c.done()
}

type groupChanges struct {
	Filter         change[string]   `json:"filter"`
	OnFilterError  change[string]   `json:"on_filter_error"`
	Attempts       change[int]      `json:"attempts"`
	Backoff        change[duration] `json:"backoff"`
	MaxBackoff     change[duration] `json:"max_backoff"`
	SessionTimeout change[duration] `json:"session_timeout"`
	MaxDeadLetters change[int]      `json:"max_dead_letters"`
}

func (s *groupChanges) config() (groupConfig, error) {
	settings := groupSettings{
		Attempts: s.Attempts.value, Backoff: s.Backoff.value, MaxBackoff: s.MaxBackoff.value,
		SessionTimeout: s.SessionTimeout.value, MaxDeadLetters: s.MaxDeadLetters.value,
	}
	config, err := settings.config()
	return config, cmp.Or(err, required("on_filter_error", s.OnFilterError), required("attempts", s.Attempts),
		required("backoff", s.Backoff), required("max_backoff", s.MaxBackoff),
		required("session_timeout", s.SessionTimeout), required("max_dead_letters", s.MaxDeadLetters))
}

// changedFilter returns what a group's filter is to become.
func (g *Gateway) changedFilter(ctx context.Context, old storedFilter, asked *groupChanges) (storedFilter, error) {
	if !asked.Filter.given && !asked.OnFilterError.given {
		return old, nil
	}
	want := groupSettings{Filter: old.source, OnFilterError: cmp.Or(asked.OnFilterError.value, old.onError)}
	if asked.Filter.given {
		want.Filter = asked.Filter.value
	}
	if want.Filter == "" && asked.OnFilterError.given {
		return old, invalid.because("on_filter_error needs a filter, and the group would have none")
	}
	metadata, err := g.filterMetadata(ctx, &want)
	f := storedFilterOf(metadata)
	if f.source == old.source {
		f.id = old.id
	}
	return f, err
}

// storeFilter writes the source first when it is removed and otherwise last,
// since the other entries count only beside one.
func storeFilter(ctx context.Context, to *group, f storedFilter) error {
	entries := [][2]string{{filterIDKey, f.id}, {onFilterErrorKey, f.onError}, {filterKey, f.source}}
	if f.source == "" {
		entries[0], entries[2] = entries[2], entries[0]
	}
	for _, e := range entries {
		if err := to.SetMetadata(ctx, e[0], e[1]); err != nil {
			return err
		}
	}
	return nil
}

// configureGroup checks all that it can before it changes anything.
func (g *Gateway) configureGroup(c *call) error {
	var asked groupChanges
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	config, err := asked.config()
	if err != nil {
		return err
	}
	group, err := g.openGroup(c, groupConfig{})
	if err != nil {
		return err
	}
	metadata := group.Settings().Metadata
	if asked.Filter.value != "" && metadata[webhookKey] != "" {
		return invalid.because("the group is a webhook's, which sends every event and takes no filter; have the receiver answer 200 to those that it does not want")
	}
	old := storedFilterOf(metadata)
	filter, err := g.changedFilter(c.ctx, old, &asked)
	if err != nil {
		return err
	}

	if group, err = g.openGroup(c, config); err == nil && filter != old {
		err = storeFilter(c.ctx, group, filter)
		g.filters.changes.Add(1)
	}
	if err != nil {
		return err
	}
	return g.describeGroup(c)
}
