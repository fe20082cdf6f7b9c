package stream_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/eventbus/eventbus/stream"
)

const (
	modelPartitions = 3
	modelCapacity   = 4
	modelAttempts   = 2
)

// A model says what a stream with one group must do. It leaves open only which
// member gets which partition, and learns that from the statistics.
type model struct {
	ctx        context.Context
	stream     *stream.Stream[int]
	group      *stream.Group[int]
	members    []*stream.Member[int]
	partitions [modelPartitions]modelPartition
	dead       []stream.Position
}

type modelPartition struct {
	reportedLost uint64 // the most that Stats has shown, which a seek does not lower
	values       []int  // by offset, trimmed ones too
	first        uint64 // held
	committed    uint64
	polled       uint64 // the next that the owner is given
	lost         uint64
	unreported   uint64 // lost, and not yet told by a record that was settled
	failures     int
	owner        string
}

func (p *modelPartition) next() uint64 { return uint64(len(p.values)) }

// outstanding reports whether the owner has records to commit or fail.
func (p *modelPartition) outstanding() bool { return p.polled > max(p.committed, p.first) }

func (p *modelPartition) commit(next uint64) {
	if next > p.committed {
		p.lost += max(p.committed, p.first) - p.committed
		p.committed, p.failures = next, 0
	}
}

func TestGroupFollowsItsModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			engine := stream.Memory(quiet)
			defer engine.Close()
			m := &model{ctx: context.Background()}
			var err error
			m.stream, err = stream.Open(m.ctx, engine, "s", config{Partitions: modelPartitions, MaxEvents: modelCapacity})
			require.NoError(t, err)
			m.group, err = m.stream.Group(m.ctx, "g", groupConfig{
				Attempts: modelAttempts, Backoff: time.Millisecond, SessionTimeout: 24 * time.Hour,
			})
			require.NoError(t, err)
			t.Repeat(map[string]func(*rapid.T){
				"append and trim": m.append, "join": m.join, "leave": m.leave, "poll": m.poll,
				"commit": m.commit, "fail": m.fail, "seek": m.seek, "": m.check,
			})
		})
	})
}

func (m *model) drawPartition(t *rapid.T) (int, *modelPartition) {
	i := rapid.IntRange(0, modelPartitions-1).Draw(t, "partition")
	return i, &m.partitions[i]
}

func (m *model) drawMember(t *rapid.T) *stream.Member[int] {
	if len(m.members) == 0 {
		t.Skip("no member")
	}
	return m.members[rapid.IntRange(0, len(m.members)-1).Draw(t, "member")]
}

func (m *model) append(t *rapid.T) {
	i, p := m.drawPartition(t)
	for _, v := range rapid.SliceOfN(rapid.Int(), 1, modelCapacity).Draw(t, "values") {
		r, err := m.stream.WithRouter(to(i)).Append(m.ctx, v)
		if p.next()-p.first == modelCapacity {
			if p.committed <= p.first {
				require.ErrorIs(t, err, stream.ErrFull)
				return
			}
			p.first++
		}
		require.NoError(t, err)
		require.Equal(t, at(i, p.next()), r.Position)
		p.values = append(p.values, v)
	}
}

func (m *model) join(t *rapid.T) {
	if len(m.members) > modelPartitions {
		t.Skip("enough members")
	}
	member, err := m.group.Join(m.ctx)
	require.NoError(t, err)
	m.members = append(m.members, member)
}

func (m *model) leave(t *rapid.T) {
	member := m.drawMember(t)
	require.NoError(t, member.Leave(m.ctx))
	m.members = slices.DeleteFunc(m.members, func(other *stream.Member[int]) bool { return other == member })
}

func (m *model) poll(t *rapid.T) {
	member, limit := m.drawMember(t), rapid.IntRange(1, 5).Draw(t, "limit")
	ctx, cancel := context.WithTimeout(m.ctx, time.Second)
	defer cancel()
	records, err := member.Poll(ctx, limit)
	if err != nil {
		require.ErrorIs(t, err, context.DeadlineExceeded)
		// A partition that is waiting to move is the only one that may be withheld.
		for i, p := range m.partitions {
			if p.owner == member.ID() && !p.outstanding() {
				require.Equal(t, p.next(), max(p.polled, p.first), "partition %d has records", i)
			}
		}
	}
	require.LessOrEqual(t, len(records), limit)
	for _, r := range records {
		p := &m.partitions[r.Partition]
		require.Equal(t, member.ID(), p.owner)
		require.Equal(t, max(p.polled, p.first), r.Offset)
		require.Equal(t, p.values[r.Offset], r.Value)
		attempt, lost := 1, uint64(0)
		if r.Offset == max(p.committed, p.first) {
			attempt, lost = p.failures+1, p.unreported+r.Offset-p.committed
		}
		require.Equal(t, attempt, r.Attempt)
		require.Equal(t, lost, r.Lost)
		p.polled = r.Offset + 1
	}
}

// drawPolled picks a record that has been polled and not settled, and checks
// that no member but its owner can settle it.
func (m *model) drawPolled(t *rapid.T) (owner *stream.Member[int], _ stream.Position, _ *modelPartition) {
	i, p := m.drawPartition(t)
	if !p.outstanding() {
		t.Skip("nothing is polled")
	}
	position := at(i, rapid.Uint64Range(max(p.committed, p.first), p.polled-1).Draw(t, "offset"))
	for _, member := range m.members {
		if member.ID() == p.owner {
			owner = member
			require.ErrorIs(t, member.Commit(m.ctx, at(i, p.polled)), stream.ErrInvalid)
		} else {
			require.ErrorIs(t, member.Commit(m.ctx, position), stream.ErrNotOwner)
			require.ErrorIs(t, member.Fail(m.ctx, position, errBoom), stream.ErrNotOwner)
		}
	}
	return owner, position, p
}

func (m *model) commit(t *rapid.T) {
	owner, position, p := m.drawPolled(t)
	require.NoError(t, owner.Commit(m.ctx, position))
	p.commit(position.Offset + 1)
	p.unreported = 0
}

func (m *model) fail(t *rapid.T) {
	owner, position, p := m.drawPolled(t)
	require.NoError(t, owner.Fail(m.ctx, position, errBoom))
	if position.Offset == max(p.committed, p.first) {
		p.unreported += position.Offset - p.committed
	} else {
		p.unreported = 0
	}
	p.commit(position.Offset)
	if p.failures++; p.failures == modelAttempts {
		p.commit(position.Offset + 1)
		p.unreported = 0
		if !slices.Contains(m.dead, position) {
			m.dead = append(m.dead, position)
		}
	}
	p.polled = p.committed
}

func (m *model) seek(t *rapid.T) {
	i, p := m.drawPartition(t)
	offset := rapid.Uint64Range(0, p.next()).Draw(t, "offset")
	err := m.group.Seek(m.ctx, stream.From(at(i, offset)))
	if len(m.members) > 0 {
		require.ErrorIs(t, err, stream.ErrGroupActive)
		return
	}
	require.NoError(t, err)
	for j := range m.partitions {
		other := &m.partitions[j]
		other.committed, other.failures, other.unreported = other.first, 0, 0
		if other == p {
			other.committed = offset
		}
		other.polled = other.committed
	}
}

func (m *model) check(t *rapid.T) {
	synctest.Wait()
	stats, err := m.stream.Stats(m.ctx)
	require.NoError(t, err)
	g := stats.Groups[0]
	require.Len(t, g.Members, len(m.members))

	shares, settled := map[string]int{}, true
	for i, got := range g.Positions {
		p := &m.partitions[i]
		if p.committed < p.first && got.Offset == p.first {
			// A member has read up to the gap, and stored that much.
			p.unreported += p.first - p.committed
			p.commit(p.first)
		}
		if got.Owner != p.owner {
			require.False(t, p.outstanding() && slices.Contains(g.Members, p.owner), "partition %d moved while in use", i)
			p.owner, p.polled = got.Owner, p.committed
		}
		held := max(p.committed, p.first)
		require.Equal(t, stream.Bounds{First: p.first, Next: p.next()}, stats.Bounds[i])
		p.reportedLost = max(p.reportedLost, p.lost+held-p.committed)
		require.Equal(t, stream.GroupPosition{
			Position: at(i, p.committed), Owner: p.owner, Lag: p.next() - held, Lost: p.reportedLost, Failures: p.failures,
			LastError: got.LastError, RetryAt: got.RetryAt, Oldest: got.Oldest,
		}, got)
		require.Equal(t, p.failures > 0, got.LastError != "")
		require.Equal(t, got.Lag == 0, got.Oldest.IsZero())
		require.Equal(t, len(m.members) > 0, got.Owner != "")
		shares[got.Owner]++
		settled = settled && !p.outstanding()
	}
	for _, id := range g.Members {
		if settled {
			require.InDelta(t, float64(modelPartitions)/float64(len(m.members)), shares[id], 0.99)
		}
	}

	var dead []stream.Position
	for d, err := range m.group.DeadLetters(m.ctx) {
		require.NoError(t, err)
		require.Equal(t, m.partitions[d.Partition].values[d.Offset], d.Value)
		dead = append(dead, d.Position)
	}
	require.Equal(t, m.dead, dead)
}
