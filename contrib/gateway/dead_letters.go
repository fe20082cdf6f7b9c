package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/eventbus/eventbus/stream"
)

func (c *call) queryCount(name string) (int, error) {
	n, err := strconv.ParseUint(cmp.Or(c.query.Get(name), "0"), 10, 31)
	if err != nil {
		return 0, invalid.because("%s is %q, and must be a whole number", name, c.query.Get(name))
	}
	return int(n), nil
}

func (g *Gateway) listDeadLetters(c *call) error {
	limit, errLimit := c.queryCount("limit")
	skip, errSkip := c.queryCount("skip")
	page, errPage := g.pageFor(limit)
	if err := cmp.Or(errLimit, errSkip, errPage); err != nil {
		return err
	}
	group, err := g.openGroup(c, groupConfig{})
	if err != nil {
		return err
	}
	defer page.release()
	more := false
	for d, err := range group.DeadLetters(c.ctx) {
		if err != nil {
			return err
		}
		if skip--; skip >= 0 {
			continue
		}
		added, err := page.addRecord(c.ctx, d.Record, func() []byte { return encodeDeadLetter(d) })
		if err != nil {
			return err
		}
		if more = !added; more {
			break
		}
	}
	return c.replyEncoded(http.StatusOK, fmt.Appendf(nil, `{"dead_letters":%s,"more":%t}`, page.array(), more))
}

func encodeDeadLetter(d stream.DeadLetter[[]byte]) []byte {
	if cause, found := strings.CutPrefix(d.Cause, "panic: "+filterFailed); found {
		d.Cause = filterFailed + cause
	}
	return encode(struct {
		recordView
		Cause string `json:"cause"`
	}{viewRecord(d.Record), d.Cause})
}

// openLetter returns the group and the position that the call's path names.
func (g *Gateway) openLetter(c *call) (*group, stream.Position, error) {
	at, ok := parsePosition(c.r.PathValue("partition"), c.r.PathValue("offset"))
	if !ok {
		return nil, at, invalid.because("the partition and the offset must be whole numbers")
	}
	group, err := g.openGroup(c, groupConfig{})
	return group, at, err
}

func errNoLetter(at stream.Position) error {
	return notFound.because("the group has no dead letter for offset %d of partition %d", at.Offset, at.Partition)
}

func (g *Gateway) readDeadLetter(c *call) error {
	group, at, err := g.openLetter(c)
	if err != nil {
		return err
	}
	d, err := group.DeadLetter(c.ctx, at)
	if errors.Is(err, stream.ErrNotFound) {
		return errNoLetter(at)
	}
	page, errPage := g.pageFor(1)
	if err := cmp.Or(err, errPage); err != nil {
		return err
	}
	defer page.release()
	body := encodeDeadLetter(d)
	if _, err := page.addRecord(c.ctx, d.Record, func() []byte { return body }); err != nil {
		return err
	}
	return c.replyEncoded(http.StatusOK, body)
}

func (g *Gateway) discardDeadLetter(c *call) error {
	group, at, err := g.openLetter(c)
	if err != nil {
		return err
	}
	n, err := group.Discard(c.ctx, at)
	if err != nil {
		return err
	}
	if n == 0 {
		return errNoLetter(at)
	}
	return c.done()
}

// readAmendment returns the payload that is to replace a dead letter's.
func (c *call) readAmendment() ([]byte, error) {
	var asked struct {
		Value       json.RawMessage `json:"value"`
		ValueBase64 *string         `json:"value_base64"`
	}
	if err := c.readOptions(&asked); err != nil {
		return nil, err
	}
	switch {
	case asked.Value == nil && asked.ValueBase64 == nil:
		return nil, invalid.because(`there is no value; the body is {"value": ...}`)
	case !isNull(asked.Value) && asked.ValueBase64 != nil:
		return nil, invalid.because("there are both value and value_base64")
	}
	m := message{Value: asked.Value}
	err := (&envelope{ValueBase64: asked.ValueBase64}).decodeBinary(&m)
	return m.Value, err
}

func (g *Gateway) amend(c *call) error {
	value, err := c.readAmendment()
	if err != nil {
		return err
	}
	group, at, err := g.openLetter(c)
	if err != nil {
		return err
	}
	err = g.streams.use(c.ctx, c.Name, func(s *openStream) error {
		return g.streams.validate(c.ctx, s, []message{{Value: value}}, func(err error, _ int) error { return err })
	})
	if err != nil {
		return err
	}
	switch err := group.Amend(c.ctx, at, value); {
	case errors.Is(err, stream.ErrNotFound):
		return errNoLetter(at)
	case err != nil:
		return err
	}
	return c.done()
}

func (g *Gateway) requeue(c *call) error {
	var asked struct {
		Positions []askedPosition `json:"positions"`
		All       bool            `json:"all"`
	}
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	if asked.All == (asked.Positions != nil) {
		return invalid.because(`give either {"positions": [{"partition": 0, "offset": 17}]} or {"all": true}`)
	}
	positions, err := c.checkPositions(asked.Positions)
	if err != nil {
		return err
	}
	group, err := g.openGroup(c, groupConfig{})
	if err != nil {
		return err
	}
	if asked.All {
		for d, err := range group.DeadLetters(c.ctx) {
			if err != nil {
				return err
			}
			positions = append(positions, d.Position)
		}
	}
	n, err := group.Requeue(c.ctx, positions...)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, map[string]int{"requeued": n})
}
