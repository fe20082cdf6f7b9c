package inspect

import (
	"cmp"
	"context"
	"maps"
	"strconv"
	"time"

	"github.com/eventbus/eventbus"
)

type busView struct {
	Time          int64                  `json:"time"`
	Gateway       bool                   `json:"gateway"` // the subscriptions are its clients
	History       []busPoint             `json:"history"`
	Troubled      int                    `json:"troubled"` // subscriptions, whatever the search
	Subscriptions table[subscriptionRow] `json:"subscriptions"`
	Topics        table[topicRow]        `json:"topics"`
}

type subscriptionRow struct {
	ID         eventbus.SubscriptionID `json:"id,string"`
	Name       label                   `json:"name"`
	Source     label                   `json:"source"`
	Mode       string                  `json:"mode"`
	Trouble    trouble                 `json:"trouble"`
	Depth      int                     `json:"depth"`
	Capacity   int                     `json:"capacity"`
	Waiting    int                     `json:"waiting"` // publishers
	Succeeded  uint64                  `json:"succeeded"`
	Failed     uint64                  `json:"failed"`
	Dropped    uint64                  `json:"dropped"`
	Expired    uint64                  `json:"expired"`
	Superseded uint64                  `json:"superseded"`
}

func (r *subscriptionRow) harm() uint64 { return r.Failed + r.Dropped + r.Expired }

// shortOfRoom leaves out a queue that coalesces, which is meant to hold an event for each of its
// keys, and the events that a State or a Table had kept, which take no room.
func (r *subscriptionRow) shortOfRoom() bool {
	coalesces, holdsKept := r.Superseded > 0, r.Depth > r.Capacity
	return r.Waiting > 0 || !coalesces && !holdsKept && nearlyFull(uint64(r.Depth), r.Capacity)
}

// patience is how long the queue may stay short of room before it counts as backed up.
func (r *subscriptionRow) patience() time.Duration {
	switch {
	case r.Waiting == 0 && r.Mode == eventbus.ModeAsync.String():
		return longWait // Its stats do not say whether it is gathering events under Linger.
	case r.Succeeded+r.Failed == 0:
		return 0 // It shows no sign of a reader.
	}
	return longBurst
}

// worstFirst is written out, and not with cmp.Or, as it runs for each of a million subscriptions.
func worstFirst(a, b *subscriptionRow) int {
	if a.Trouble != b.Trouble {
		return cmp.Compare(b.Trouble, a.Trouble)
	}
	if a.Trouble != healthy && a.harm() != b.harm() {
		return cmp.Compare(b.harm(), a.harm())
	}
	if c := magnitude(uint64(b.Depth)) - magnitude(uint64(a.Depth)); c != 0 {
		return c
	}
	if c := cmp.Compare(b.harm(), a.harm()); c != 0 {
		return c
	}
	return magnitude(b.Succeeded) - magnitude(a.Succeeded)
}

type topicRow struct {
	Index         int    `json:"id"`
	Name          label  `json:"name"`
	Type          label  `json:"type"`
	Subscriptions int    `json:"subscriptions"`
	Published     uint64 `json:"published"`
}

func busiestFirst(a, b *topicRow) int { return cmp.Compare(b.Published, a.Published) }

// A busSurveyor surveys a bus. It remembers only the subscriptions that hold an event, or
// have ever lost or failed one.
type busSurveyor struct {
	bus     *eventbus.Bus
	gateway Gateway // or nil
	totals  *history[busPoint]

	surveys int // so far
	marks   map[eventbus.SubscriptionID]*subscriptionMark
}

func newBusSurveyor(c Config, totals *history[busPoint]) *busSurveyor {
	return &busSurveyor{bus: c.Bus, gateway: c.Gateway, totals: totals, marks: map[eventbus.SubscriptionID]*subscriptionMark{}}
}

// A subscriptionMark is what one survey leaves for the next.
type subscriptionMark struct {
	lost, failed watch
	queue        probe
	shortage     streak
	survey       int // the last that had a use for it
}

func (m *subscriptionMark) diagnose(r *subscriptionRow, now time.Time, baseline bool) trouble {
	loses := m.lost.see(r.Dropped+r.Expired, now, baseline)
	fails := m.failed.see(r.Failed, now, baseline)
	// A superseded event leaves its place in line to another, so it is no progress.
	lags := m.queue.see(r.Succeeded+r.harm(), uint64(r.Depth), now)
	staysShort := m.shortage.see(r.shortOfRoom(), r.patience(), now, baseline)
	switch {
	case loses:
		return dropping
	case staysShort:
		return backedUp
	case fails:
		return failing
	case lags:
		return lagging
	}
	return healthy
}

func (s *busSurveyor) survey(_ context.Context, searches []string) []any {
	now := time.Now()
	subscriptions, troubled := s.subscriptions(searches, now)
	topics := newTables(searches, busiestFirst)
	var row topicRow
	for i, t := range shownTopics(s.bus.Stats(), s.gateway) {
		row = topicRow{i, label(t.Name), label(t.Type), t.Subscriptions, t.Published}
		topics.add(&row, t.Name, t.Type)
	}
	points := s.totals.snapshot()
	views := make([]any, len(searches))
	for i := range views {
		views[i] = busView{now.UnixMilli(), s.gateway != nil, points, troubled, subscriptions.result(i), topics.result(i)}
	}
	return views
}

func (s *busSurveyor) subscriptions(searches []string, now time.Time) (found *tables[subscriptionRow], troubled int) {
	found = newTables(searches, worstFirst)
	named := searchedIDs(searches)
	s.surveys++
	var row subscriptionRow
	for sub := range s.bus.Subscriptions() {
		row = subscriptionRow{
			ID: sub.ID, Name: label(sub.Name), Source: label(sub.Source), Mode: sub.Mode.String(),
			Depth: sub.Depth, Capacity: sub.Capacity, Waiting: sub.Waiting,
			Succeeded: sub.Succeeded, Failed: sub.Failed, Dropped: sub.Dropped, Expired: sub.Expired, Superseded: sub.Superseded,
		}
		if row.harm() > 0 || row.Depth > 0 {
			row.Trouble = s.mark(sub.ID).diagnose(&row, now, s.surveys > 1)
		}
		if row.Trouble != healthy {
			troubled++
		}
		found.add(&row, sub.Name, sub.Source, named[sub.ID])
	}
	maps.DeleteFunc(s.marks, func(_ eventbus.SubscriptionID, m *subscriptionMark) bool { return m.survey < s.surveys })
	return found, troubled
}

// mark returns the mark of a subscription, and keeps it for the next survey.
func (s *busSurveyor) mark(id eventbus.SubscriptionID) *subscriptionMark {
	m := s.marks[id]
	if m == nil {
		m = new(subscriptionMark)
		s.marks[id] = m
	}
	m.survey = s.surveys
	return m
}

// searchedIDs finds the searches of the form "#42", which name a subscription by its id.
func searchedIDs(searches []string) map[eventbus.SubscriptionID]string {
	ids := make(map[eventbus.SubscriptionID]string)
	for _, search := range searches {
		if len(search) > 1 && search[0] == '#' && search[1] != '0' {
			if id, err := strconv.ParseUint(search[1:], 10, 64); err == nil {
				ids[eventbus.SubscriptionID(id)] = search
			}
		}
	}
	return ids
}
