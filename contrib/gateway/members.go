package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/eventbus/eventbus/internal/idle"
	"github.com/eventbus/eventbus/stream"
)

// A member is a client's place in a group.
type member struct {
	*stream.Member[[]byte]
	key     memberKey
	timeout time.Duration
	filter  *memberFilter
	held    heldEvents
	polling *semaphore.Weighted // lets one poll run at a time
	idle    *idle.Timer         // set by the registry, and held during each call

	// Its life ends when it is about to leave, and with that its filter and its polls.
	life context.Context
	end  context.CancelCauseFunc

	// A response can be lost. If the next poll went on from it, the client
	// would commit past events that it never saw, so they are offered until settled.
	mu        sync.Mutex
	unsettled []record
}

func (g *Gateway) join(c *call) error {
	var asked struct {
		Partitions []int `json:"partitions"`
	}
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	var opts []stream.MemberOption
	if asked.Partitions != nil {
		opts = append(opts, stream.Assign(asked.Partitions...))
	}
	s, err := g.streams.open(c.ctx, c.Name)
	if err != nil {
		return err
	}
	m, err := g.members.add(g.open, groupKey{c.Name, c.Group}, s.settings.Partitions, func(m *member) error {
		group, err := g.openFiltered(c, s, m)
		if err != nil {
			return err
		}
		m.timeout = group.Settings().SessionTimeout
		if m.Member, err = group.Join(c.ctx, opts...); errors.Is(err, stream.ErrConfigMismatch) {
			return conflict.because("either all of a group's members name their partitions, or none does")
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, struct {
		Member         string   `json:"member"`
		SessionTimeout duration `json:"session_timeout"`
	}{m.ID(), duration(m.timeout)})
}

// withMember keeps the member that the call names alive while f runs.
func (g *Gateway) withMember(c *call, f func(*member) error) error {
	m, err := g.members.hold(memberKey{groupKey{c.Name, c.Group}, c.r.PathValue("member")})
	if err != nil {
		return err
	}
	defer m.idle.Release()
	return f(m)
}

const (
	maxWait = 25 * time.Second // under the idle timeout of common proxies
	minWait = 50 * time.Millisecond
)

func (g *Gateway) poll(c *call) error {
	asked := struct {
		Limit int      `json:"limit"`
		Wait  duration `json:"wait"`
	}{Wait: duration(maxWait)}
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	page, err := g.pageFor(asked.Limit)
	if err != nil {
		return err
	}
	defer page.release()
	return g.withMember(c, func(m *member) error {
		// A poll keeps its member alive, perhaps for a client that has
		// vanished, so it lasts no longer than a silence may.
		ctx, cancel := context.WithTimeout(c.ctx, max(minWait, min(time.Duration(asked.Wait), maxWait, m.timeout)))
		defer cancel()
		records, err := m.next(ctx, page.count)
		switch {
		case c.ctx.Err() != nil:
			return context.Cause(c.ctx)
		case errors.Is(context.Cause(m.life), errCrowdedOut):
			return overloaded.because("members hold twice the limit of %d bytes of unsettled events; join again", c.limits.Unsettled)
		case errors.Is(err, errHeldFull):
			return overloaded.because("members hold the limit of %d bytes of unsettled events", c.limits.Unsettled)
		case err != nil && ctx.Err() == nil && g.members.has(m):
			return err
		}
		if err := m.fill(c.ctx, page, records); err != nil {
			return err
		}
		return c.replyEncoded(http.StatusOK, fmt.Appendf(nil, `{"events":%s}`, page.array()))
	})
}

// fill adds records to a page until it is full.
func (m *member) fill(ctx context.Context, page *reservedPage, records []record) error {
	for _, r := range records {
		v, known := m.held.verdict(r)
		if !known {
			v = m.filter.current.Load().judge(&event{record: r}) // its partition is being read again
		}
		if v == abandoned {
			return nil
		}
		if added, err := page.addRecord(ctx, r, func() []byte { return newStreamEvent(r).dataWith(v) }); !added {
			return err
		}
	}
	return nil
}

// next returns the records that are not settled, or else waits for new ones.
func (m *member) next(ctx context.Context, limit int) ([]record, error) {
	if err := m.polling.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.polling.Release(1)
	if again := m.keep(nil); len(again) > 0 {
		if err := m.Commit(ctx); !errors.Is(err, stream.ErrNotOwner) {
			return again, err
		}
		m.drop(func(record) bool { return true })
	}
	m.held.releaseMoved(func(p int) bool { return m.hasLost(ctx, p) })
	if err := m.held.awaitRoom(ctx); err != nil {
		return nil, err
	}
	records, err := m.Poll(ctx, limit)
	return m.keep(records), err
}

// hasLost asks by committing an offset that was never polled, which changes nothing.
func (m *member) hasLost(ctx context.Context, partition int) bool {
	return errors.Is(m.Commit(ctx, stream.Position{Partition: partition, Offset: math.MaxUint64}), stream.ErrNotOwner)
}

// keep adds to the unsettled records, and returns them all.
func (m *member) keep(records []record) []record {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsettled = append(m.unsettled, records...)
	return slices.Clone(m.unsettled)
}

func (m *member) drop(settled func(record) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsettled = slices.DeleteFunc(m.unsettled, settled)
}

// dropStale is for a position that the engine says is not polled. If it is
// offered here even so, as after a commit that was taken but not saved, the
// client could never get past it.
func (m *member) dropStale(at stream.Position) {
	if slices.ContainsFunc(m.keep(nil), func(r record) bool { return r.Position == at }) {
		m.dropThrough(at)
	}
}

func (m *member) dropThrough(at stream.Position) {
	m.drop(func(r record) bool { return r.Partition == at.Partition && r.Offset <= at.Offset })
}

func (m *member) dropPartition(p int) {
	m.drop(func(r record) bool { return r.Partition == p })
}

// askedPosition tells a missing number from zero.
type askedPosition struct {
	Partition *int    `json:"partition"`
	Offset    *uint64 `json:"offset"`
}

func (p askedPosition) position() (stream.Position, error) {
	if p.Partition == nil || p.Offset == nil {
		return stream.Position{}, invalid.because("a position needs both partition and offset")
	}
	return stream.Position{Partition: *p.Partition, Offset: *p.Offset}, nil
}

func (c *call) checkPositions(asked []askedPosition) (positions []stream.Position, err error) {
	if len(asked) > c.limits.Batch {
		return nil, tooLarge.because("there are %d positions, and the limit is %d", len(asked), c.limits.Batch)
	}
	positions = make([]stream.Position, len(asked))
	for i, p := range asked {
		if positions[i], err = p.position(); err != nil {
			return nil, err
		}
	}
	return positions, nil
}

// settling returns the context for a commit or a failure, which must not be
// cut short by a client that hangs up: the member has to know the outcome.
func (g *Gateway) settling(c *call) (context.Context, context.CancelFunc) {
	return g.timed(context.WithoutCancel(c.ctx))
}

func (g *Gateway) commit(c *call) error {
	var asked struct {
		Positions []askedPosition `json:"positions"`
	}
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	through, err := c.checkPositions(asked.Positions)
	if err != nil {
		return err
	}
	return g.withMember(c, func(m *member) error {
		ctx, cancel := g.settling(c)
		defer cancel()
		if err := m.commit(ctx, through); err != nil {
			return err
		}
		return c.done()
	})
}

func (m *member) commit(ctx context.Context, through []stream.Position) error {
	err := m.Commit(ctx, through...)
	for _, at := range through {
		outcome := err
		if err != nil && len(through) > 1 {
			outcome = m.Commit(ctx, at) // the error may have been another's
		}
		switch {
		case outcome == nil:
			m.held.settleBefore(at.Partition, at.Offset+1)
			m.dropThrough(at)
		case errors.Is(outcome, stream.ErrNotOwner):
			m.dropPartition(at.Partition)
		case errors.Is(outcome, stream.ErrInvalid):
			m.dropStale(at)
		}
	}
	return err
}

func (g *Gateway) fail(c *call) error {
	var asked struct {
		askedPosition
		Cause     string `json:"cause"`
		Permanent bool   `json:"permanent"`
	}
	if err := c.readOptions(&asked); err != nil {
		return err
	}
	at, err := asked.position()
	if err != nil {
		return err
	}
	cause := errors.New(cmp.Or(asked.Cause, "the client gave no cause"))
	if asked.Permanent {
		cause = stream.Permanent(cause)
	}
	return g.withMember(c, func(m *member) error {
		ctx, cancel := g.settling(c)
		defer cancel()
		err := m.Fail(ctx, at, cause)
		if errors.Is(err, stream.ErrInvalid) {
			m.dropStale(at)
		} else {
			m.dropPartition(at.Partition)
		}
		if err != nil {
			return err
		}
		if asked.Permanent {
			at.Offset++
		}
		m.held.settleBefore(at.Partition, at.Offset)
		return c.done()
	})
}

func (g *Gateway) leave(c *call) error {
	return g.withMember(c, func(m *member) error {
		g.members.remove(m)
		if err := m.Leave(c.ctx); err != nil {
			return err
		}
		return c.done()
	})
}
