package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus/stream"
)

type (
	group       = stream.Group[[]byte]
	groupConfig = stream.GroupConfig[[]byte]
)

type groupSettings struct {
	Filter         string   `json:"filter,omitempty"`
	OnFilterError  string   `json:"on_filter_error,omitempty"`
	Attempts       int      `json:"attempts"`
	Backoff        duration `json:"backoff"`
	MaxBackoff     duration `json:"max_backoff"`
	SessionTimeout duration `json:"session_timeout"`
	MaxDeadLetters int      `json:"max_dead_letters"`
}

type groupView struct {
	Name string `json:"name"`
	groupSettings
	Lag         uint64          `json:"lag"`
	Lost        uint64          `json:"lost"`
	DeadLetters int             `json:"dead_letters"`
	Members     []string        `json:"members"`
	Positions   []groupPosition `json:"positions"`

	FilterErrors *filterErrors `json:"filter_errors,omitempty"`
}

type groupPosition struct {
	position
	Owner    string `json:"owner,omitempty"`
	Lag      uint64 `json:"lag"`
	Lost     uint64 `json:"lost"`
	Failures int    `json:"failures"`
	Blocked  bool   `json:"blocked"`
}

func (g *Gateway) viewGroupStats(streamName string, s stream.GroupStats) groupView {
	f := storedFilterOf(s.Metadata)
	v := groupView{
		Name: s.Name, Lag: s.Lag, Lost: s.Lost, DeadLetters: s.DeadLetters, Members: append([]string{}, s.Members...),
		groupSettings: groupSettings{
			Filter: f.source, OnFilterError: f.onError,
			Attempts: s.Attempts, Backoff: duration(s.Backoff), MaxBackoff: duration(s.MaxBackoff),
			SessionTimeout: duration(s.SessionTimeout), MaxDeadLetters: s.MaxDeadLetters,
		},
		FilterErrors: g.filters.errors.of(groupKey{streamName, s.Name}, f),
	}
	for _, p := range s.Positions {
		v.Positions = append(v.Positions, groupPosition{position(p.Position), p.Owner, p.Lag, p.Lost, p.Failures, p.Blocked})
	}
	return v
}

func errNoGroup(c *call) error {
	return notFound.because("stream %q has no group %q; PUT creates one", c.Name, c.Group)
}

func findGroup(c *call, s stream.Stats) int {
	return slices.IndexFunc(s.Groups, func(g stream.GroupStats) bool { return g.Name == c.Group })
}

func (g *Gateway) viewGroup(c *call) (groupView, error) {
	stats, err := g.stats(c)
	if err != nil {
		return groupView{}, err
	}
	i := findGroup(c, stats)
	if i < 0 {
		return groupView{}, errNoGroup(c)
	}
	return g.viewGroupStats(c.Name, stats.Groups[i]), nil
}

// openGroup returns the group that the call names, to be read through a filter or none.
func (g *Gateway) openGroup(c *call, admit func(record) bool) (opened *group, err error) {
	config := groupConfig{MustExist: true, Filter: admit}
	err = g.streams.use(c.ctx, c.Name, func(s *openStream) (err error) {
		opened, err = s.Group(c.ctx, c.Group, config)
		return err
	})
	if errors.Is(err, stream.ErrNotFound) {
		return nil, errNoGroup(c)
	}
	return opened, err
}

type groupRequest struct {
	groupSettings
	From string `json:"from"`
}

// The bounds of a session timeout. A shorter one would flood the store with
// heartbeats, and a longer one lets a client that is gone hold up a partition.
const (
	minSessionTimeout = 100 * time.Millisecond
	maxSessionTimeout = time.Hour
)

func (r *groupRequest) config(epoch string, ends []stream.Position) (groupConfig, error) {
	c := groupConfig{
		Attempts: r.Attempts, Backoff: time.Duration(r.Backoff), MaxBackoff: time.Duration(r.MaxBackoff),
		SessionTimeout: time.Duration(r.SessionTimeout), MaxDeadLetters: r.MaxDeadLetters,
	}
	if t := c.SessionTimeout; t != 0 && (t < minSessionTimeout || t > maxSessionTimeout) {
		return c, invalid.because("session_timeout is %v, and must be from %v to %v", t, minSessionTimeout, maxSessionTimeout)
	}
	start, stale, err := parseStart(cmp.Or(r.From, "oldest"), epoch, ends)
	if stale {
		return c, conflict.because("the cursor belongs to another stream, to an earlier one of this name, or to events that the store has lost")
	}
	c.Start = start
	return c, err
}

func (g *Gateway) createGroup(c *call) error {
	var asked groupRequest
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	status, err := g.ensureGroup(c, &asked)
	if err != nil {
		return err
	}
	v, err := g.viewGroup(c)
	if err != nil {
		return err
	}
	if err := cmp.Or(
		agree("filter", asked.Filter, v.Filter),
		agree("on_filter_error", asked.OnFilterError, cmp.Or(v.OnFilterError, asked.OnFilterError)),
		agree("attempts", asked.Attempts, v.Attempts),
		agree("backoff", asked.Backoff, v.Backoff),
		agree("max_backoff", asked.MaxBackoff, v.MaxBackoff),
		agree("session_timeout", asked.SessionTimeout, v.SessionTimeout),
		agree("max_dead_letters", asked.MaxDeadLetters, v.MaxDeadLetters),
	); err != nil {
		return err
	}
	return c.reply(status, v)
}

// ensureGroup creates a group that is missing, and never changes one that is not.
func (g *Gateway) ensureGroup(c *call, asked *groupRequest) (status int, err error) {
	s, err := g.streams.open(c.ctx, c.Name)
	if err != nil {
		return 0, err
	}
	ends, err := s.Positions(c.ctx, stream.Newest())
	if err != nil {
		return 0, err
	}
	config, err := asked.config(s.epoch, ends)
	if err != nil {
		return 0, err
	}
	if config.Metadata, err = g.filterMetadata(c.ctx, &asked.groupSettings); err != nil {
		return 0, err
	}
	if err := s.creating.Acquire(c.ctx, 1); err != nil {
		return 0, err
	}
	defer s.creating.Release(1)
	stats, err := s.Stats(c.ctx)
	switch {
	case err != nil || findGroup(c, stats) >= 0:
		return http.StatusOK, err
	case len(stats.Groups) >= c.limits.Groups:
		return 0, quota.because("the stream has %d groups, and the limit is %d", len(stats.Groups), c.limits.Groups)
	}
	_, err = s.Group(c.ctx, c.Group, config)
	return http.StatusCreated, err
}

func (g *Gateway) describeGroup(c *call) error {
	v, err := g.viewGroup(c)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, v)
}

func (g *Gateway) deleteGroup(c *call) error {
	group, err := g.openGroup(c, nil)
	if err != nil {
		return err
	}
	if err := group.Delete(c.ctx); err != nil {
		return err
	}
	return c.done()
}

const defaultPage = 100

// pageFor returns a page for the number of events that a client asks for, or 0.
func (g *Gateway) pageFor(limit int) (*reservedPage, error) {
	if limit < 0 {
		return nil, invalid.because("limit is negative")
	}
	p := &page{count: min(cmp.Or(limit, defaultPage), g.limits.Batch), bytes: g.limits.Body}
	return &reservedPage{page: p, budget: g.members.pages}, nil
}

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
	group, err := g.openGroup(c, nil)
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

func (g *Gateway) discardDeadLetter(c *call) error {
	at, ok := parsePosition(c.r.PathValue("partition"), c.r.PathValue("offset"))
	if !ok {
		return invalid.because("the partition and the offset must be whole numbers")
	}
	group, err := g.openGroup(c, nil)
	if err != nil {
		return err
	}
	n, err := group.Discard(c.ctx, at)
	if err != nil {
		return err
	}
	if n == 0 {
		return notFound.because("the group has no dead letter for offset %d of partition %d", at.Offset, at.Partition)
	}
	return c.done()
}
