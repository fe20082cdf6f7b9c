package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

type receipt struct {
	position
	Duplicate bool `json:"duplicate"`
}

func (c *call) readValue() (json.RawMessage, error) {
	values, err := c.readValues(1)
	if err != nil {
		return nil, err
	}
	return only(values)
}

// readMessage reads a request whose body is one value, or one CloudEvent.
func (c *call) readMessage() (m message, err error) {
	if c.isCloudEvent() {
		m, err = c.readCloudEvent()
	} else {
		m.Value, err = c.readValue()
	}
	if err != nil {
		return m, err
	}
	m.Key, m.ID = cmp.Or(c.query.Get("key"), m.Key), cmp.Or(c.query.Get("id"), m.ID)
	given := map[string]bool{}
	for _, header := range c.query["header"] {
		name, value, ok := strings.Cut(header, ":")
		if !ok || name == "" {
			return m, invalid.because("header is %.100q, and must be like country:US", header)
		}
		if given[name] {
			return m, invalid.because("the header %.100q is given twice", name)
		}
		given[name] = true
		setHeader(&m, name, value)
	}
	addTrace(&m, c.r.Header)
	return m, nil
}

// readBatch reads an array or JSON Lines, of envelopes or of CloudEvents, or a saved event stream.
func (c *call) readBatch() ([]message, error) {
	parse := parseEnvelope
	if t := c.mediaType(); t == cloudEventBatchType || t == cloudEventType {
		parse = structuredCloudEvent
	} else if c.isCloudEvent() {
		return nil, unsupported.because("a batch of CloudEvents must be %s; send a single one to /events", cloudEventBatchType)
	}
	items, err := c.readBatchItems()
	if err != nil {
		return nil, err
	}
	if len(items) > c.limits.Batch {
		return nil, tooLarge.because("the batch has too many events: the limit is %d", c.limits.Batch)
	}
	items = withoutNotices(items)
	ms := make([]message, len(items))
	for i, item := range items {
		if ms[i], err = parse(item); err != nil {
			return nil, inBatch(err, i)
		}
		// The stream would refuse it too, but only once the whole batch was in memory.
		if n := len(ms[i].Headers); n > driver.MaxHeaders {
			return nil, inBatch(tooLarge.because("the set of headers has %d entries, and the limit is %d", n, driver.MaxHeaders), i)
		}
		addTrace(&ms[i], c.r.Header)
	}
	return ms, nil
}

// readBatchItems returns the items of a batch, up to the first beyond the limit.
func (c *call) readBatchItems() ([]json.RawMessage, error) {
	body, err := c.readText()
	if err != nil {
		return nil, err
	}
	lines, saved := unframe(body)
	items, err := splitJSON(lines, c.limits.Batch)
	switch {
	case err != nil:
		return nil, err
	case len(items) == 0 && !saved:
		return nil, invalidJSON.because("the body is empty, and must be a JSON array or JSON Lines")
	case len(items) == 1 && items[0][0] == '[':
		return splitArray(items[0], c.limits.Batch)
	}
	return items, nil
}

// readText returns the body in UTF-8.
func (c *call) readText() ([]byte, error) {
	if c.mediaType() == "multipart/form-data" {
		return nil, unsupported.because("the body is a multipart form: send the batch by itself, as curl --data-binary does")
	}
	body, err := c.readBody()
	if err != nil {
		return nil, err
	}
	return toUTF8(body)
}

// inBatch says which event a problem is about.
func inBatch(err error, i int) error {
	var p *problem
	if errors.As(err, &p) {
		p.Index, p.Detail = &i, fmt.Sprintf("event %d: %s", i, p.Detail)
	}
	return err
}

func (g *Gateway) appendOne(c *call) error {
	m, err := c.readMessage()
	if err != nil {
		return err
	}
	receipts, err := g.append(c, []message{m}, func(err error, _ int) error { return err })
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, receipts[0])
}

func (g *Gateway) appendBatch(c *call) error {
	ms, err := c.readBatch()
	if err != nil {
		return err
	}
	receipts, err := g.append(c, ms, inBatch)
	if err != nil {
		p := g.explain(err)
		p.Receipts = receipts
		return p
	}
	return c.reply(http.StatusOK, map[string][]receipt{"receipts": receipts})
}

// append stores messages unless one breaks the schema, which blame then reports.
func (g *Gateway) append(c *call, ms []message, blame func(err error, i int) error) (receipts []receipt, err error) {
	routing := cmp.Or(c.query.Get("routing"), "key")
	if routing != "key" && routing != "round-robin" {
		return nil, invalid.because("routing is %.100q, and must be key or round-robin", routing)
	}
	var stored []stream.Receipt
	err = g.streams.use(c.ctx, c.Name, func(s *openStream) (err error) {
		if err := g.streams.validate(c.ctx, s, ms, blame); err != nil {
			return err
		}
		to := s.Stream
		if routing == "round-robin" {
			to = s.inTurn
		}
		stored, err = to.AppendMessages(c.ctx, ms...)
		return err
	})
	receipts = make([]receipt, len(stored))
	for i, r := range stored {
		receipts[i] = receipt{position(r.Position), r.Duplicate}
	}
	return receipts, err
}
