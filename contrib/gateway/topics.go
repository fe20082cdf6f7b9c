package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/eventbus/eventbus"
)

// A topic is an exposed topic, with its payload type hidden behind JSON.
type topic struct {
	publish func(ctx context.Context, value []byte) (eventbus.Report, error)
	source  source
}

func newTopic[T any](t *eventbus.Topic[T]) *topic {
	publish := func(ctx context.Context, value []byte) (eventbus.Report, error) {
		var v T
		// Decoding null leaves a zero value, which nobody sent.
		if _, raw := any(v).(json.RawMessage); !raw && string(value) == "null" {
			return eventbus.Report{}, invalidEvent.because("the value is null")
		}
		if p := decodeStrict(value, &v, invalidEvent); p != nil {
			return eventbus.Report{}, p
		}
		return t.Publish(ctx, v)
	}
	source := func(f *feed) (func() error, error) {
		sub, err := t.Subscribe(func(ctx context.Context, v T) error {
			value, err := marshal(&v)
			if err != nil {
				return fmt.Errorf("encoding the event for HTTP clients: %w", err)
			}
			return f.publish(newTopicEvent(value, traceFrom(ctx)))
		}, eventbus.Named("gateway"))
		return func() error {
			defer sub.Unsubscribe()
			select {
			case <-sub.Done():
			case <-f.ctx.Done():
			}
			return sub.Err()
		}, err
	}
	return &topic{publish, source}
}

func newTopicEvent(value []byte, headers map[string]string) *event {
	return &event{
		record: record{Message: message{Headers: headers, Value: value}},
		data: encode(struct {
			Headers map[string]string `json:"headers,omitempty"`
			Value   json.RawMessage   `json:"value"`
		}{headers, value}),
	}
}

func (g *Gateway) topic(name string) (*topic, error) {
	if t := g.topics[name]; t != nil {
		return t, nil
	}
	return nil, notFound.because("there is no topic %q", name)
}

type named struct {
	Name string `json:"name"`
}

func (g *Gateway) listTopics(c *call) error {
	list := []named{}
	for _, name := range slices.Sorted(maps.Keys(g.topics)) {
		if g.allows(c, Publish, name) || g.allows(c, Subscribe, name) {
			list = append(list, named{name})
		}
	}
	return c.reply(http.StatusOK, map[string][]named{"topics": list})
}

func (g *Gateway) publish(c *call) error {
	t, err := g.topic(c.Name)
	if err != nil {
		return err
	}
	m, err := c.readMessage()
	if err != nil {
		return err
	}
	report, err := t.publish(withTrace(c.ctx, m.Headers), m.Value)
	if errors.Is(err, context.DeadlineExceeded) {
		return full.because("a subscriber's queue had no room in time, so the event was not published")
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, struct {
		Sequence  uint64 `json:"sequence"`
		Succeeded int    `json:"succeeded"`
		Failed    int    `json:"failed"`
		Queued    int    `json:"queued"`
		Dropped   int    `json:"dropped"`
	}{report.Sequence, report.Succeeded, report.Failed, report.Queued, report.Dropped})
}

// A subscriber sends a topic to one client.
type subscriber struct {
	*eventWriter
	filter *filter
}

func (s *subscriber) deliver(e *event) {
	if s.err != nil {
		return
	}
	if v := s.filter.judge(e); v != rejected && v != abandoned {
		s.send("", nil, e.dataWith(v))
	}
}

func (g *Gateway) subscribe(c *call) error {
	t, err := g.topic(c.Name)
	if err != nil {
		return err
	}
	s := &subscriber{}
	if s.filter, err = g.compileFilter(c.ctx, topicScope, c.query.Get("filter")); err != nil {
		return err
	}
	f, err := g.hub.acquire(feedKey{name: c.Name}, t.source)
	if err != nil {
		return err
	}
	defer f.release()
	l, err := f.listen(c, s)
	if err != nil {
		return err
	}
	defer l.close()

	s.eventWriter = c.openEvents(usualRetry)
	defer s.close()
	s.send("ready", nil, []byte("{}"))
	if err = l.relay(); errors.Is(err, errBehind) {
		err = tooSlow.because("more than %d bytes of events were waiting for this client, and later ones are lost to it", c.limits.Backlog)
	}
	g.finish(s.eventWriter, err)
	return nil
}
