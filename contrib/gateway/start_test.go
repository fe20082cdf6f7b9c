package gateway_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/eventbus/eventbus/internal/testing/faulty"
)

func TestAStartCanBeSomeTimeAgo(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		for n := range 3 {
			time.Sleep(time.Hour)
			s.ok("POST "+eventsS, strconv.Itoa(n))
		}
		assert.Equal(t, []string{"1", "2"}, values(s.stored("s", "from=-1h30m")))
		s.ok("PUT "+groupG, `{"from":"-5m"}`)
		assert.Equal(t, 1, s.group().Lag)
		for _, from := range []string{"1h", "-5", "-7d", "last:", "last:-1", "last:1.5"} {
			s.do("GET "+eventsS+"?from="+from, "").refused(400, "invalid", "-48h, the last events such as last:100")
		}
	})
}

func TestFindingTheLastEventsTakesFewReadsOfTheStore(t *testing.T) {
	overLink(t, func(t *testing.T, s *site, link *faulty.Link) {
		s.ok("PUT "+streamS, `{"partitions":4}`)
		for range 10 {
			time.Sleep(time.Millisecond)
			s.ok("POST "+streamS+"/batch?routing=round-robin", lines(0, 1000))
		}
		var calls atomic.Int64
		link.Set(faulty.Faults{Before: func(string, string) error { calls.Add(1); return nil }})
		s.ok("PUT "+groupG, `{"from":"last:7777"}`)
		assert.Less(t, calls.Load(), int64(400))
		assert.Equal(t, 7777, s.group().Lag)
	})
}

func TestTheLastEventsAreCountedOverAllPartitions(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"partitions":5}`)
		assert.Empty(t, s.stored("s", "from=last:3"))
		var all, inOne []string
		random := rand.New(rand.NewPCG(1, 2))
		for n := range 60 {
			time.Sleep(time.Millisecond)
			all = append(all, strconv.Itoa(n))
			key := random.IntN(3) * random.IntN(4) // so that the partitions are uneven
			if decode[position](t, s.ok(fmt.Sprintf("POST %s?key=%d", eventsS, key), all[n]).body).Partition == 1 {
				inOne = append(inOne, all[n])
			}
		}
		for _, n := range []uint64{0, 1, 2, 7, 23, 59, 60, 61, 1<<64 - 1} {
			assert.ElementsMatch(t, all[60-min(n, 60):], values(s.stored("s", fmt.Sprint("from=last:", n))), n)
		}
		assert.Equal(t, inOne[len(inOne)-2:], values(s.stored("s", "from=last:2", "partitions=1")))
		s.ok("PUT "+groupG, `{"from":"last:9"}`)
		assert.Equal(t, 9, s.group().Lag)
	})
}
