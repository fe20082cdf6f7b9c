package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/eventbus/eventbus/stream"
)

// explainWait words the timeout of a repair that waits for the group's members.
func explainWait(c *call, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return unavailable.because("the group's members had not settled their events after %v, or the store is slow; repeat the request",
			c.limits.RequestTimeout)
	}
	return err
}

func (g *Gateway) pause(c *call) error  { return g.setPaused(c, (*group).Pause) }
func (g *Gateway) resume(c *call) error { return g.setPaused(c, (*group).Resume) }

func (g *Gateway) setPaused(c *call, set func(*group, context.Context) error) error {
	// A field such as partitions must not be ignored.
	if err := c.readOptions(&struct{}{}); err != nil {
		return err
	}
	group, err := g.openGroup(c, groupConfig{})
	if err != nil {
		return err
	}
	if err := set(group, c.ctx); err != nil {
		return explainWait(c, err)
	}
	return g.describeGroup(c)
}

type moveRequest struct {
	To         string `json:"to"`
	Partitions []int  `json:"partitions"`
	DryRun     bool   `json:"dry_run"`
}

type moveView struct {
	Partition int    `json:"partition"`
	From      uint64 `json:"from"`
	To        uint64 `json:"to"`
}

// choose returns the ends of the partitions that are to move.
func (r *moveRequest) choose(ends []stream.Position) ([]stream.Position, error) {
	var inCursor []int
	c, isCursor := parseCursor(r.To)
	for _, p := range c.next {
		inCursor = append(inCursor, p.Partition)
	}
	chosen := r.Partitions
	switch {
	case chosen == nil && !isCursor:
		return ends, nil
	case chosen == nil:
		chosen = inCursor
	case len(chosen) == 0:
		return nil, invalid.because("partitions is empty; to move them all, leave it out")
	}
	var chosenEnds []stream.Position
	for _, p := range slices.Compact(slices.Sorted(slices.Values(chosen))) {
		switch {
		case p < 0 || p >= len(ends):
			return nil, invalid.because("there is no partition %d among %d", p, len(ends))
		case isCursor && !slices.Contains(inCursor, p):
			return nil, invalid.because("the cursor has no offset for partition %d", p)
		}
		chosenEnds = append(chosenEnds, ends[p])
	}
	return chosenEnds, nil
}

// destination resolves a move against the stream as it is now.
func (g *Gateway) destination(c *call, asked *moveRequest) (to cursor, err error) {
	err = g.streams.use(c.ctx, c.Name, func(s *openStream) error {
		ends, err := s.Positions(c.ctx, stream.Newest())
		if err != nil {
			return err
		}
		chosen, err := asked.choose(ends)
		if err != nil {
			return err
		}
		next, stale, err := s.locate(c.ctx, asked.To, ends, chosen)
		if stale {
			return errStaleCursor
		}
		to = cursor{s.epoch, next}
		return err
	})
	return to, err
}

func (g *Gateway) move(c *call) error {
	var asked moveRequest
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	if asked.To == "" {
		return invalid.because(`say where to move the group, as in {"to": "-1h"}`)
	}
	group, err := g.openGroup(c, groupConfig{})
	if err != nil {
		return err
	}
	before, err := g.viewGroup(c)
	if err != nil {
		return err
	}
	to, err := g.destination(c, &asked)
	if err != nil {
		return err
	}
	var moves []moveView
	for _, p := range to.next {
		if p.Partition >= len(before.Positions) {
			return conflict.because("the stream was replaced during the request")
		}
		moves = append(moves, moveView{p.Partition, before.Positions[p.Partition].Offset, p.Offset})
	}
	if !asked.DryRun {
		if err := group.Move(c.ctx, to.next...); err != nil {
			return explainWait(c, err)
		}
	}
	return c.reply(http.StatusOK, struct {
		Cursor string     `json:"cursor"`
		Moves  []moveView `json:"moves"`
	}{to.String(), moves})
}

func (g *Gateway) skip(c *call) error {
	var asked askedPosition
	errBody := c.readOptions(&asked)
	at, err := asked.position()
	if err := cmp.Or(errBody, err); err != nil {
		return err
	}
	group, err := g.openGroup(c, groupConfig{})
	if err != nil {
		return err
	}
	skipped, err := group.Skip(c.ctx, at)
	if err != nil {
		return explainWait(c, err)
	}
	if !skipped {
		return conflict.because("nothing was skipped: the group does not stand at an event at offset %d of partition %d; GET %s shows where it does",
			at.Offset, at.Partition, groupPath)
	}
	return c.done()
}
