package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

// stock appends a small event, and then 20 MiB in 40 large ones.
func (s *site) stock() {
	opened, err := stream.Open(s.t.Context(), s.engine, "s", stream.Config[string]{})
	require.NoError(s.t, err)
	batch := []stream.Message[string]{{}}
	for large := strings.Repeat("x", 512<<10); len(batch) <= 40; {
		batch = append(batch, stream.Message[string]{Value: large})
	}
	_, err = opened.AppendMessages(s.t.Context(), batch...)
	require.NoError(s.t, err)
}

const oneEvent = `{"limit":1}`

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
		late.do("POST "+late.path+"/poll", oneEvent).refused(503, "overloaded", "67108864 bytes")
		assert.Len(t, members[0].poll(oneEvent), 1, "those who hold events go on")

		s.ok("DELETE "+members[0].path, "")
		assert.Len(t, late.poll(oneEvent), 1)
	})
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
		s.stock()
		polls.Wait()
		for _, m := range members {
			if r := m.commit(position{}); r.status == 204 {
				m.do("POST "+m.path+"/poll", oneEvent) // reads the rest, if the first poll did not
			}
			synctest.Wait()
		}
		stats, err := s.engine.Stats(t.Context(), "s")
		require.NoError(t, err)
		dismissed := 0
		for _, g := range stats.Groups {
			dismissed += 1 - len(g.Members)
			assert.GreaterOrEqual(t, g.Lag, uint64(40))
		}
		assert.Positive(t, dismissed)
		assert.Less(t, dismissed, len(members))
	})
}

func TestPagesThatAreBeingSentShareOneBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.createGroup("", "")
		s.ok("POST "+eventsS, `"`+strings.Repeat("x", 800<<10)+`"`)
		m := s.join("")
		var unread []*http.Response
		for len(unread) < 40 { // of 800 KiB each, in 32 MiB
			resp, err := s.client.Do(s.request("POST "+m.path+"/poll", "")) //nolint:bodyclose // below
			require.NoError(t, err)
			require.Equal(t, 200, resp.StatusCode)
			unread = append(unread, resp)
		}
		m.do("POST "+m.path+"/poll", "").refused(503, "overloaded", "33554432 bytes")
		for _, resp := range unread {
			resp.Body.Close()
		}
		assert.Len(t, m.poll(""), 1)
	})
}
