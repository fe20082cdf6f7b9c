package inspect

import (
	"context"
	"slices"
	"sync"
	"time"
)

// How many points a history keeps: five minutes, at one a second.
const historyLength = 300

// A history is the latest points of a chart, oldest first.
type history[P any] struct {
	mu     sync.Mutex
	points []P
}

func (h *history[P]) add(p P) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.points) == historyLength {
		h.points = slices.Delete(h.points, 0, 1)
	}
	h.points = append(h.points, p)
}

func (h *history[P]) snapshot() []P {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append([]P{}, h.points...)
}

// A busPoint is the totals of a bus at one moment. The page works out the rates.
type busPoint struct {
	Time      int64  `json:"time"` // as every time here, in Unix milliseconds
	Published uint64 `json:"published"`
	Depth     int    `json:"depth"`
	Dropped   uint64 `json:"dropped"` // or expired
	Failed    uint64 `json:"failed"`
	CutOff    uint64 `json:"cutOff,omitempty"` // clients of a gateway
}

// record adds a point each second until ctx ends, or less often if there are very many topics.
func record(ctx context.Context, c Config, h *history[busPoint]) {
	for ctx.Err() == nil {
		now := time.Now()
		stats := c.Bus.Stats()
		p := busPoint{Time: now.UnixMilli(), Depth: stats.Depth, Dropped: stats.Dropped + stats.Expired, Failed: stats.Failed}
		for _, t := range shownTopics(stats, c.Gateway) {
			p.Published += t.Published
		}
		if c.Gateway != nil {
			p.CutOff = c.Gateway.SlowClients()
		}
		h.add(p)
		sleep(ctx, max(restAfter(now), time.Second))
	}
}
