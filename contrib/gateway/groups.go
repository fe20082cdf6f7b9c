package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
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

// openGroup returns the group that the call names, and never creates it.
func (g *Gateway) openGroup(c *call, config groupConfig) (opened *group, err error) {
	config.MustExist = true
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

// config leaves out the filter, which is kept in the group's metadata.
func (r *groupSettings) config() (groupConfig, error) {
	c := groupConfig{
		Attempts: r.Attempts, Backoff: time.Duration(r.Backoff), MaxBackoff: time.Duration(r.MaxBackoff),
		SessionTimeout: time.Duration(r.SessionTimeout), MaxDeadLetters: r.MaxDeadLetters,
	}
	if t := c.SessionTimeout; t != 0 && (t < minSessionTimeout || t > maxSessionTimeout) {
		return c, invalid.because("session_timeout is %v, and must be from %v to %v", t, minSessionTimeout, maxSessionTimeout)
	}
	return c, nil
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
	config, err := asked.config()
	if err != nil {
		return 0, err
	}
	var stale bool
	if config.Start, stale, err = s.parseStart(c.ctx, cmp.Or(asked.From, "oldest"), ends, ends); stale || err != nil {
		return 0, cmp.Or[error](err, errStaleCursor)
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
	group, err := g.openGroup(c, groupConfig{})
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
