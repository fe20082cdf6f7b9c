package stream

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// Stats describe a stream. They are gathered piece by piece while it runs, and
// count what has been committed.
type Stats struct {
	Name string
	Settings
	Bounds []Bounds     // by partition
	Groups []GroupStats // sorted by name
}

// Bounds say that a partition holds the offsets from First up to, but not
// including, Next.
type Bounds struct{ First, Next uint64 }

// GroupStats describe a group.
type GroupStats struct {
	Name string
	GroupSettings
	// Members lists IDs in order of joining. A member whose process has died
	// stays listed until another member, a Seek or a Delete finds it silent.
	Members     []string
	Positions   []GroupPosition // by partition
	Lag, Lost   uint64          // over all partitions
	DeadLetters int
	// Paused is true from [Group.Pause] until [Group.Resume].
	Paused bool
}

// A GroupPosition is where a group stands in one partition.
type GroupPosition struct {
	// Position is the first that the group has not handled.
	Position
	// Owner is the member that holds the partition, if any does.
	Owner string
	// Lag counts the events that are held and not yet handled.
	Lag uint64
	// Lost counts the events that were ever removed before the group read them.
	// It never falls. If a member in another engine is so far behind that events go
	// between its reading and committing them, this engine may count those too.
	Lost uint64
	// Failures counts the failed attempts at the event at Position.
	Failures int
	// LastError is the text of that event's latest failure, up to 1,024 bytes.
	LastError string
	// RetryAt is when it is tried again, by its member's clock, or zero if no
	// retry is set. It stays, in the past, while that attempt runs or the partition has no owner.
	RetryAt time.Time
	// Oldest is when the first event that counts in Lag was stored, by the store's
	// clock. It is zero with no lag.
	Oldest time.Time
	// Blocked means that the partition is waiting for room for a dead letter.
	Blocked bool
	// Damaged means that the group's place in the partition is missing from the store,
	// and taken to be the oldest event. Members end with [ErrInvalid] until a [Group.Seek] or [Group.Move].
	Damaged bool
}

// Stats describes the named stream, whatever its type, and changes nothing.
func (e *Engine) Stats(ctx context.Context, name string) (_ Stats, err error) {
	if e.unmade() {
		return Stats{}, errNoEngine
	}
	defer annotate(&err, name, "stats")
	if err := checkName(ctx, name); err != nil {
		return Stats{}, err
	}
	stored, err := e.driver.Open(ctx, name)
	if err != nil {
		return Stats{}, err
	}
	return e.stats(ctx, name, stored)
}

// Stats describes the stream and its groups.
func (s *Stream[T]) Stats(ctx context.Context) (_ Stats, err error) {
	if s.unmade() {
		return Stats{}, errNoStream
	}
	defer annotate(&err, s.name, "stats")
	if err := checkContext(ctx); err != nil {
		return Stats{}, err
	}
	return s.engine.stats(ctx, s.name, s.stored)
}

func (e *Engine) stats(ctx context.Context, name string, stored driver.Stream) (Stats, error) {
	s, err := newStore(ctx, e, name, stored)
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{Name: name, Settings: publicSettings(s.settings), Bounds: make([]Bounds, len(s.partitions))}

	// Bounds come first: a cursor read before them could seem to have lost
	// events that it has handled since.
	err = e.each(len(s.partitions), func(p int) error {
		b, err := s.partitions[p].Bounds(ctx)
		stats.Bounds[p] = Bounds(b)
		return err
	})
	if err != nil {
		return Stats{}, err
	}
	keys, err := s.table.Keys(ctx, rosterPrefix)
	if err != nil {
		return Stats{}, err
	}
	groups := map[groupID]bool{}
	for _, key := range keys {
		r, revision, err := load[roster](ctx, s.table, key)
		if err == nil && revision != 0 && !r.Deleting {
			groups[r.ID] = true
			var g GroupStats
			g, err = s.groupStats(ctx, &r, stats.Bounds)
			stats.Groups = append(stats.Groups, g)
		}
		if err != nil {
			return Stats{}, err
		}
	}
	e.reportedLoss.keepOnly(name, groups)
	slices.SortFunc(stats.Groups, func(a, b GroupStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats, nil
}

func (s *store) groupStats(ctx context.Context, r *roster, bounds []Bounds) (GroupStats, error) {
	g := GroupStats{Name: string(r.Name), GroupSettings: r.Policy.public(), Positions: make([]GroupPosition, len(bounds))}
	g.Paused = r.paused()
	members := map[string]string{}
	for _, membership := range r.Members {
		if _, dead := s.engine.fate(membership.Lease); !dead && !membership.isHold() {
			members[membership.Lease] = membership.Member
			g.Members = append(g.Members, membership.Member)
		}
	}
	err := s.engine.each(len(bounds), func(p int) error {
		c, revision, err := load[cursor](ctx, s.table, r.ID.cursorKey(p))
		damaged := false
		switch {
		case r.Move != nil && c.Epoch < r.Move.Epoch:
			c = cursor{Next: r.Move.To[p].Offset, Lost: c.Lost}
		case err == nil && revision == 0:
			var now roster // the group may have been deleted since r was read
			now, _, err = load[roster](ctx, s.table, rosterKey(g.Name))
			c.Next, damaged = bounds[p].First, now.ID == r.ID && !now.Deleting
		}
		held := max(c.Next, bounds[p].First)
		read := c
		if claim := s.engine.claim(r.ID.cursorKey(p)); claim != nil && claim.epoch == c.Epoch {
			// What a member has read is not lost, even if it is removed before the commit.
			if ahead := claim.readCursor(); ahead.Next > c.Next {
				read = ahead
			}
		}
		g.Positions[p] = GroupPosition{
			Position:  Position{p, c.Next},
			Owner:     members[r.Assignments[p].Holder],
			Lag:       max(bounds[p].Next, held) - held,
			Lost:      read.Lost + max(read.Next, bounds[p].First) - read.Next,
			Failures:  int(c.Failures),
			LastError: string(c.LastError),
			RetryAt:   c.retryTime(),
			Blocked:   c.Blocked,
			Damaged:   damaged,
		}
		if err == nil && g.Positions[p].Lag > 0 {
			g.Positions[p].Oldest, err = s.partitions[p].StoredAt(ctx, held)
		}
		return err
	})
	if err != nil {
		return g, err
	}
	s.engine.reportedLoss.raise(s.name, r.ID, g.Positions)
	for _, p := range g.Positions {
		g.Lag += p.Lag
		g.Lost += p.Lost
	}
	list, err := s.table.Get(ctx, r.ID.lettersKey())
	g.DeadLetters = letterList(list.Data).len()
	return g, err
}

// reportedLoss keeps the highest Lost that an engine has reported for each partition of a group. Until a member
// commits, a loss is only inferred from where the group stands, and a commit or a Seek can take that away.
type reportedLoss struct {
	mu       sync.Mutex
	byStream map[string]map[groupID][]uint64 // only for groups that have lost something
}

// raise makes each position's Lost no less than was reported before, and remembers it.
func (r *reportedLoss) raise(stream string, id groupID, positions []GroupPosition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	highest := r.byStream[stream][id]
	if highest == nil {
		if !slices.ContainsFunc(positions, func(p GroupPosition) bool { return p.Lost > 0 }) {
			return
		}
		if r.byStream[stream] == nil {
			r.byStream[stream] = map[groupID][]uint64{}
		}
		highest = make([]uint64, len(positions))
		r.byStream[stream][id] = highest
	}
	for p := range positions {
		highest[p] = max(highest[p], positions[p].Lost)
		positions[p].Lost = highest[p]
	}
}

// keepOnly forgets the stream's other groups.
func (r *reportedLoss) keepOnly(stream string, groups map[groupID]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byStream[stream], func(id groupID, _ []uint64) bool { return !groups[id] })
	if len(r.byStream[stream]) == 0 {
		delete(r.byStream, stream)
	}
}
