package gateway

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/eventbus/eventbus/stream"
)

type streamSettings struct {
	Partitions   int             `json:"partitions"`
	MaxEvents    int             `json:"max_events"`
	MaxAge       duration        `json:"max_age,omitempty"`
	DedupeWindow duration        `json:"dedupe_window"`
	OnFull       string          `json:"on_full"`
	Schema       json.RawMessage `json:"schema,omitempty"`
}

type streamView struct {
	Name string `json:"name"`
	streamSettings
	Metadata map[string]string `json:"metadata,omitempty"`
	Created  time.Time         `json:"created"`
	Cursor   string            `json:"cursor"`
	Bounds   []boundsView      `json:"bounds"`
	Groups   []groupView       `json:"groups"`
}

type boundsView struct {
	Partition int    `json:"partition"`
	First     uint64 `json:"first"`
	Next      uint64 `json:"next"`
}

var overflows = map[string]stream.Overflow{
	stream.Reject.String(): stream.Reject, stream.Block.String(): stream.Block, stream.DropOldest.String(): stream.DropOldest,
}

func (s *streamSettings) config(l *Limits) (c stream.Config[[]byte], err error) {
	c = stream.Config[[]byte]{
		Codec: rawCodec{}, Partitions: s.Partitions, MaxEvents: s.MaxEvents,
		MaxAge: time.Duration(s.MaxAge), DedupeWindow: time.Duration(s.DedupeWindow), OnFull: overflows[s.OnFull],
	}
	switch {
	case s.Partitions < 0 || s.Partitions > l.Partitions:
		return c, invalid.because("partitions is %d, and must be from 1 to %d", s.Partitions, l.Partitions)
	case s.MaxEvents < 0:
		return c, invalid.because("max_events is negative")
	case s.OnFull != "" && c.OnFull == 0:
		return c, invalid.because("on_full is %.100q, and must be reject, block or drop-oldest", s.OnFull)
	case s.Schema == nil || string(s.Schema) == "null":
		return c, nil
	case len(s.Schema) > maxSchema:
		return c, tooLarge.because("the schema takes %d bytes, and the limit is %d", len(s.Schema), maxSchema)
	}
	c.Metadata = map[string]string{schemaKey: string(s.Schema)}
	return c, nil
}

// maxSchema leaves room in a stream's metadata.
const maxSchema = 60 << 10

// agree refuses a setting that is asked for and differs from the stored one.
func agree[V comparable](name string, asked, stored V) error {
	var none V
	if asked == none || asked == stored {
		return nil
	}
	return conflict.because("it already exists, and its %s setting is %.200s, not %.200s; PATCH on this path changes it", name, encode(stored), encode(asked))
}

func agreeOnSchema(asked, stored string) error {
	if sameJSON(asked, stored) {
		return nil
	}
	return agree("schema", asked, stored)
}

// checkPartitions refuses a number that is asked for and differs from the stored one.
func checkPartitions(asked, stored int) error {
	if asked == 0 || asked == stored {
		return nil
	}
	return conflict.because("it already exists, and its partitions setting is %d, not %d; that can never change", stored, asked)
}

func (g *Gateway) createStream(c *call) error {
	if err := g.streams.check(c.Name); err != nil {
		return err
	}
	var asked streamSettings
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	config, err := asked.config(c.limits)
	if err != nil {
		return err
	}
	if source, ok := config.Metadata[schemaKey]; ok {
		if err := g.streams.acceptSchema(c.ctx, c.Name, source); err != nil {
			return err
		}
	}
	status, err := g.ensureStream(c, config)
	if err != nil {
		return err
	}
	v, err := g.viewStream(c)
	if err != nil {
		return err
	}
	if err := cmp.Or(
		checkPartitions(asked.Partitions, v.Partitions),
		agree("max_events", asked.MaxEvents, v.MaxEvents),
		agree("max_age", asked.MaxAge, v.MaxAge),
		agree("dedupe_window", asked.DedupeWindow, v.DedupeWindow),
		agree("on_full", asked.OnFull, v.OnFull),
		agreeOnSchema(config.Metadata[schemaKey], string(v.Schema)),
	); err != nil {
		return err
	}
	return c.reply(status, v)
}

// ensureStream creates a stream that is missing, and never changes one that is not.
func (g *Gateway) ensureStream(c *call, config stream.Config[[]byte]) (status int, err error) {
	if _, err := g.streams.open(c.ctx, c.Name); !notFound.is(err) {
		return http.StatusOK, err
	}
	if err := g.streams.creating.Acquire(c.ctx, 1); err != nil {
		return 0, err
	}
	defer g.streams.creating.Release(1)
	names, err := g.streams.names(c.ctx)
	switch {
	case err != nil || slices.Contains(names, c.Name):
		return http.StatusOK, err
	case len(names) >= c.limits.Streams:
		return 0, quota.because("there are %d streams, and the limit is %d", len(names), c.limits.Streams)
	}
	_, err = stream.Open(c.ctx, g.streams.engine, c.Name, config)
	return http.StatusCreated, err
}

func (g *Gateway) stats(c *call) (stats stream.Stats, err error) {
	err = g.streams.use(c.ctx, c.Name, func(s *openStream) (err error) {
		stats, err = s.Stats(c.ctx)
		return err
	})
	return stats, err
}

func (g *Gateway) viewStream(c *call) (streamView, error) {
	s, err := g.stats(c)
	if err != nil {
		return streamView{}, err
	}
	v := streamView{Name: s.Name, Created: s.Created.UTC(), Groups: []groupView{}, streamSettings: streamSettings{
		Partitions: s.Partitions, MaxEvents: s.MaxEvents, MaxAge: duration(s.MaxAge),
		DedupeWindow: duration(s.DedupeWindow), OnFull: s.OnFull.String(),
	}}
	if schema := []byte(s.Metadata[schemaKey]); json.Valid(schema) {
		v.Schema = schema
	}
	v.Metadata = s.Metadata
	maps.DeleteFunc(v.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, ownKeyPrefix) })
	end := cursor{epoch: epochOf(s.Settings)}
	for p, b := range s.Bounds {
		v.Bounds = append(v.Bounds, boundsView{p, b.First, b.Next})
		end.next = append(end.next, stream.Position{Partition: p, Offset: b.Next})
	}
	v.Cursor = end.String()
	for _, group := range s.Groups {
		if g.ask(c.r, Access{Describe, c.Name, group.Name}) == nil {
			v.Groups = append(v.Groups, g.viewGroupStats(c.Name, group))
		}
	}
	return v, nil
}

func (g *Gateway) describeStream(c *call) error {
	v, err := g.viewStream(c)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, v)
}

func (g *Gateway) listStreams(c *call) error {
	names, err := g.streams.names(c.ctx)
	if err != nil {
		return err
	}
	list := []named{}
	for _, name := range names {
		if g.allows(c, Describe, name) {
			list = append(list, named{name})
		}
	}
	return c.reply(http.StatusOK, map[string][]named{"streams": list})
}

func (g *Gateway) deleteStream(c *call) error {
	if err := g.streams.check(c.Name); err != nil {
		return err
	}
	defer g.streams.forget(c.Name)
	if err := g.streams.engine.Delete(c.ctx, c.Name); err != nil {
		return err
	}
	return c.done()
}
