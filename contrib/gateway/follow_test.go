package gateway_test

import (
	"fmt"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
)

func TestFollowingStartsWhereItIsAskedTo(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.ok("POST "+batchS, lines(0, 2))
		time.Sleep(time.Minute)
		since := time.Now().In(time.FixedZone("", 3600)).Format(time.RFC3339)
		s.ok("POST "+batchS, lines(2, 4))
		end := decode[struct{ Cursor string }](t, s.ok("GET "+streamS, "").body).Cursor

		sources := map[*source]string{
			s.listen(eventsS):                                      "4",
			s.listen(eventsS + "?from=oldest"):                     "0",
			s.listen(eventsS + "?from=" + since):                   "2",
			s.listen(eventsS + "?from=" + end):                     "4",
			s.listen(eventsS + "?from=0:1"):                        "1",
			s.listen(eventsS + "?from=0:4"):                        "4",
			s.listen(eventsS+"?from=oldest", "Last-Event-ID: 0:3"): "3",
		}
		s.ok("POST "+batchS, lines(4, 6))
		for src, first := range sources {
			assert.Equal(t, []string{first}, values(src.take(1)))
		}
		for query, cause := range map[string]string{
			"from=yesterday": "cursor such as", "from=1:0": "no partition 1", "partitions=1": "from 0 to 0", "follow=maybe": "true or false",
			"from=0:7": "next offset is 6",
		} {
			s.do("GET "+eventsS+"?"+query, "").refused(400, "invalid", cause)
		}
	})
}

func TestFollowingChosenPartitions(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"partitions":3}`)
		s.ok("POST "+batchS, lines(0, 3))
		src := s.listen(eventsS + "?from=oldest&partitions=2,0")
		s.ok("POST "+batchS, lines(3, 6))
		assert.ElementsMatch(t, []string{"0", "2", "3", "5"}, values(src.take(4)))
		assert.True(t, strings.HasSuffix(src.lastID, "@0:2,2:2"), src.lastID)
	})
}

func TestResumingOnAnyGatewayHasNoGapOrRepeat(t *testing.T) {
	const partitions, total = 3, 900
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"partitions":3}`)
		sites := []*site{s, s.peer()}
		// It keeps a feed running, and hangs up before any event has an id.
		steady, src := s.listen(eventsS), s.listen(eventsS)
		var writing sync.WaitGroup
		defer writing.Wait()
		writing.Go(func() {
			for n := 0; n < total; n += 10 {
				s.ok("POST "+batchS, lines(n, n+10))
			}
		})
		writing.Go(func() { steady.take(total) })

		var next [partitions]int
		for got, turn := 0, 0; got < total; turn++ {
			src.body.Close()
			src = sites[turn%2].listen(eventsS, "Last-Event-ID: "+src.lastID)
			for _, e := range src.take(min(1+turn, total-got)) {
				require.Equal(t, next[e.Partition], e.Offset)
				next[e.Partition]++
				got++
			}
		}
	}, gateway.WithLimits(gateway.Limits{Backlog: 2000}))
}

func TestRetentionMakesAnExplicitGap(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"max_events":3,"max_age":"1m","on_full":"drop-oldest"}`)
		s.ok("POST "+batchS, lines(0, 10))
		src := s.listen(eventsS + "?from=0:2&follow=false")
		assert.JSONEq(t, `{"partition":0,"offset":2,"lost":5}`, src.expect("gap"))
		assert.True(t, strings.HasSuffix(src.lastID, "@0:7"), src.lastID)
		assert.Equal(t, []string{"7", "8", "9"}, values(src.take(3)))
		src.ends("complete")
		assert.Equal(t, []string{"7"}, values(s.listen(eventsS+"?from=oldest").take(1)), "the oldest has no gap before it")

		time.Sleep(2 * time.Minute)
		src = s.listen(eventsS + "?from=0:8")
		assert.JSONEq(t, `{"partition":0,"offset":8,"lost":2}`, src.expect("gap"), "even with no event after it")
	})
}

func TestACursorIntoAnEarlierStreamStartsAfresh(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"partitions":2}`)
		src := s.listen(eventsS)
		s.ok("POST "+batchS, lines(0, 6))
		src.take(6)
		s.ok("DELETE "+streamS, "")
		src.ends("not-found")

		time.Sleep(time.Millisecond)
		s.ok("PUT "+streamS, "")
		s.ok("POST "+eventsS, `"new"`)
		s.do("PUT "+groupG, `{"from":"`+src.lastID+`"}`).refused(409, "conflict", "earlier")
		src = s.open(eventsS, "Last-Event-ID: "+src.lastID)
		src.expect("reset")
		src.expect("ready")
		assert.Equal(t, []string{`"new"`}, values(src.take(1)))
	})
}

func TestAFilteredClientsCursorMovesPastWhatItIsNotSent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		src := s.listen(eventsS + "?filter=" + url.QueryEscape("value == 1"))
		s.ok("POST "+batchS, lines(0, 5))
		assert.Equal(t, []string{"1"}, values(src.take(1)))
		src.expect("cursor")
		assert.True(t, strings.HasSuffix(src.lastID, "@0:5"), src.lastID)
		line, err := src.lines.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, ":\n", line, "an idle stream is kept alive")
	})
}

func TestLiveClientsShareOneReaderForEachPartition(t *testing.T) {
	readers := func() int {
		synctest.Wait()
		stacks := make([]byte, 4<<20)
		return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "stream.(*store).follow(")
	}
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"partitions":2}`)
		s.ok("POST "+batchS, lines(0, 2))
		var sources []*source
		for range 20 {
			src := s.listen(eventsS + "?from=oldest")
			src.take(2)
			sources = append(sources, src)
		}
		assert.Equal(t, 2, readers())
		s.ok("POST "+eventsS, "2")
		for _, src := range sources {
			assert.Equal(t, []string{"2"}, values(src.take(1)))
			src.body.Close()
		}
		assert.Zero(t, readers())
		assert.EqualValues(t, 1, s.ownTopic("gateway.streams").Published)
	})
}

func TestABurstBeyondTheBacklogReachesAFollowerWhole(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		src := s.listen(eventsS)
		s.ok("POST "+batchS, lines(0, 1000))
		s.ok("POST "+batchS, lines(1000, 1500))
		for n, e := range src.take(1500) {
			require.Equal(t, strconv.Itoa(n), string(e.Value))
		}
		s.ok("POST "+eventsS, "1500")
		assert.Equal(t, []string{"1500"}, values(src.take(1)))
	}, gateway.WithLimits(gateway.Limits{Backlog: 3000}))
}

func filterQuery(filter string) string { return "filter=" + url.QueryEscape(filter) }

func TestFiltersSeeAttributesAndPayload(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		s.ok("POST "+batchS, `
			{"key":"ann","id":"a","headers":{"country":"US"},"value":{"total":150,"n":9007199254740993,"tags":["x"]}}
			{"key":"bob","headers":{"country":"DE"},"time":"2030-01-01T00:00:00Z","value":{"total":100.5,"n":9007199254740992}}
			{"value":{"total":20,"n":18446744073709551615,"mail":"c@example.com"}}
			{"value":"text"}`)
		for filter, want := range map[string]string{
			`value.total > 100 && headers.country == "US"`: "[0]",
			`value.total > 100`:                            "[0 1]",
			`value.total >= 100.5`:                         "[0 1]",
			`value.total * 2 > 200`:                        "[0 1]",
			`value.total * 1.5 - 1.0 == 29.0`:              "[2]",
			`value.total / 8.0 + 1.0 == 3.5`:               "[2]",
			`value.n == 9007199254740993`:                  "[0]",
			`value.n == 18446744073709551615u`:             "[2]",
			`value.mail.matches("^[a-z]+@example")`:        "[2]",
			`value.tags.exists(t, t + "y" == "xy")`:        "[0]",
			`!("country" in headers)`:                      "[2 3]",
			`!has(value.tags) && key != ""`:                "[1]",
			`id == "a" || partition == 0 && offset == 3`:   "[0 3]",
			`time > timestamp("2029-01-01T00:00:00Z")`:     "[1]",
			`value == "text"`:                              "[3]",
			`value.total`:                                  "[]",
		} {
			offsets := []int{}
			for _, e := range s.stored("s", filterQuery(filter)) {
				offsets = append(offsets, e.Offset)
			}
			assert.Equal(t, want, fmt.Sprint(offsets), filter)
		}
	})
}

func TestABadFilterIsRefusedWithItsFault(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		const ten = "[0,1,2,3,4,5,6,7,8,9]"
		for _, c := range []struct {
			filter, cause string
			line, column  int
		}{
			{`value.total >> 1`, "Syntax error", 1, 14},
			{"true &&\n  valeu.total > 1", "valeu", 2, 3},
			{`key > 5`, "overload", 1, 5},
			{`key.matches("(")`, "matches", 1, 13},
			{`key`, "true or false", 0, 0},
			{strings.Repeat("true && ", 300) + "true", "limit is 2048", 0, 0},
			{strings.Repeat(ten+".all(x,", 4) + "true))))", "costs more", 0, 0},
		} {
			body := fmt.Sprintf(`{"filter":%q}`, c.filter)
			for _, r := range []response{s.do("GET "+eventsS+"?"+filterQuery(c.filter), ""), s.do("PUT "+groupG, body)} {
				p := r.refused(400, "invalid-filter", c.cause)
				assert.Equal(t, []int{c.line, c.column}, []int{p.Line, p.Column}, c.filter)
			}
		}
		s.do("GET "+eventsS+"?"+filterQuery(`key.matches("a{999}b{999}c{999}")`), "").refused(400, "invalid-filter", "size")
		s.do("GET "+rawEvents+"?"+filterQuery(`key == ""`), "").refused(400, "invalid-filter", "key")
	}, gateway.WithLimits(gateway.Limits{FilterCost: 1000}))
}

func TestAnEventTooCostlyToFilterIsDeliveredWithAMark(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const filter = "value.exists(n, n + 1 == 2)"
		s.createGroup("", `{"filter":"`+filter+`"}`)
		s.ok("POST "+batchS, `{"value":[0]} {"value":[1]} {"value":[`+strings.Repeat("0,", 500)+`0]}`)
		for _, events := range [][]event{s.stored("s", filterQuery(filter)), s.join("").poll("")} {
			require.Len(t, events, 2)
			assert.Equal(t, []bool{false, true}, []bool{events[0].Unfiltered, events[1].Unfiltered})
		}
	}, gateway.WithLimits(gateway.Limits{FilterCost: 100}))
}
