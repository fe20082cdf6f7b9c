package gateway_test

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

// joinOwnGroups makes n groups, and a member of each.
func (s *site) joinOwnGroups(n int) (members []member) {
	for i := range n {
		group := fmt.Sprintf("%s/groups/g%d", streamS, i)
		s.ok("PUT "+group, "")
		id := decode[struct{ Member string }](s.t, s.ok("POST "+group+"/members", "").body).Member
		members = append(members, member{s, id, group + "/members/" + id})
	}
	return members
}

// stock appends a small event, and then 160 KiB in 40 large ones.
func (s *site) stock() {
	opened, err := stream.Open(s.t.Context(), s.engine, "s", stream.Config[string]{})
	require.NoError(s.t, err)
	batch := []stream.Message[string]{{}}
	for large := strings.Repeat("x", 4<<10); len(batch) <= 40; {
		batch = append(batch, stream.Message[string]{Value: large})
	}
	_, err = opened.AppendMessages(s.t.Context(), batch...)
	require.NoError(s.t, err)
}

const oneEvent = `{"limit":1}`

// roomForFour lets a fourth member, but not a fifth, read what stock appends.
var roomForFour = gateway.WithLimits(gateway.Limits{Unsettled: 600_000})

func TestMembersShareOneBudgetForWhatTheyHaveNotSettled(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.stock()
		members := s.joinOwnGroups(5)
		for _, m := range members[:4] {
			assert.Len(t, m.poll(oneEvent), 1)
			synctest.Wait()
		}
		late := members[4]
		late.do("POST "+late.path+"/poll", oneEvent).refused(503, "overloaded", "600000 bytes")
		assert.Len(t, members[0].poll(oneEvent), 1, "those who hold events go on")

		s.ok("DELETE "+members[0].path, "")
		assert.Len(t, late.poll(oneEvent), 1)
	}, roomForFour)
}

func TestWaitingPollsCannotTakeMembersFarPastTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		members := s.joinOwnGroups(12)
		var polls sync.WaitGroup
		for _, m := range members {
			polls.Go(func() { m.do("POST "+m.path+"/poll", oneEvent) })
		}
		synctest.Wait()
		s.ok("POST "+eventsS, `"`+strings.Repeat("x", 160<<10)+`"`)
		polls.Wait()
		synctest.Wait()
		stats, err := s.engine.Stats(t.Context(), "s")
		require.NoError(t, err)
		dismissed := 0
		for _, g := range stats.Groups {
			dismissed += 1 - len(g.Members)
			assert.EqualValues(t, 1, g.Lag)
		}
		assert.Equal(t, 4, dismissed, "eight hold twice the limit")
	}, roomForFour)
}

func TestWhatIsCommittedOrHandedOverIsNoLongerCounted(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"partitions":2}`, "")
		s.ok("POST "+batchS+"?routing=round-robin", lines(0, 8))
		first, other := s.join(""), s.joinOwnGroups(1)[0]
		require.Equal(t, 204, first.commit(first.poll(oneEvent)[0].position).status)
		other.do("POST "+other.path+"/poll", "").refused(503, "overloaded", "unsettled")
		second := s.join("")
		synctest.Wait()
		assert.Len(t, append(first.drain(), second.drain()...), 7)
		assert.Len(t, other.drain(), 8)
	}, gateway.WithLimits(gateway.Limits{Unsettled: 500}))
}

func TestThePartitionsThatMembersServeAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup(`{"partitions":4}`, "")
		members := s.joinOwnGroups(2)
		s.do("POST "+groupG+"/members", "").refused(503, "overloaded", "8 assignments")
		s.ok("POST "+streamS+"/groups/g0/members", "")
		s.ok("DELETE "+members[0].path, "")
		s.do("POST "+groupG+"/members", "").refused(503, "overloaded", "8 assignments")
		s.ok("DELETE "+members[1].path, "")
		s.join("")
	}, gateway.WithLimits(gateway.Limits{Assignments: 8}))
}

func TestPagesThatAreBeingSentShareOneBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		s.ok("POST "+eventsS, `"`+strings.Repeat("x", 64<<10)+`"`)
		m := s.join("")
		var unread []io.Closer
		for len(unread) < 4 { // of 64 KiB each, in half of the limit
			resp, err := s.client.Do(s.request("POST "+m.path+"/poll", "")) //nolint:bodyclose // closed below
			require.NoError(t, err)
			require.Equal(t, 200, resp.StatusCode)
			unread = append(unread, resp.Body)
		}
		m.do("POST "+m.path+"/poll", "").refused(503, "overloaded", "300000 bytes")
		for _, body := range unread {
			body.Close()
		}
		assert.Len(t, m.poll(""), 1)
	}, roomForFour)
}
