package eventbus

import (
	"iter"
	"math"
	"slices"
)

// How many topics, queues or subscriptions a call for stats reads in one hold of the mutex.
const chunkSize = 128

// Counts say what became of events. Every event offered to a queue ends in exactly one of them.
// A sync subscription counts only Failed; its successes are in each [Report].
type Counts struct {
	Succeeded  uint64 // a queued handler returned nil; sync successes are not counted
	Failed     uint64 // any handler did not, or a predicate or key function panicked
	Dropped    uint64 // the queue was full, or Shutdown ran out of time
	Expired    uint64 // the event was past its MaxAge
	Discarded  uint64 // the event was still queued at Unsubscribe
	Superseded uint64 // a newer event with its key took its place, under Coalesce
}

func (c *Counts) add(more Counts) {
	c.Succeeded += more.Succeeded
	c.Failed += more.Failed
	c.Dropped += more.Dropped
	c.Expired += more.Expired
	c.Discarded += more.Discarded
	c.Superseded += more.Superseded
}

// SubscriptionStats describe a subscription at one moment.
type SubscriptionStats struct {
	ID       SubscriptionID
	Name     string
	Source   string // the topic's name or the pattern; for a Merge, those of its sources
	Mode     Mode
	Capacity int
	Depth    int // events in the queue, kept ones too; one that is being handled has left it
	Counts
	Waiting int // publishers that wait for room in the queue
}

// TopicStats describe a topic at one moment.
type TopicStats struct {
	Name          string
	Type          string // of its payloads
	Subscriptions int    // that take its events, through patterns and indexes too
	Published     uint64 // events admitted
}

// Stats describe a bus.
type Stats struct {
	Topics        []TopicStats // in the order that they were made
	Subscriptions int
	Depth         int // events in all queues
	Counts            // of all subscriptions, ended ones too, so that they never fall
}

// Stats describes the bus. It takes time in proportion to the topics and the queues being drained,
// whatever the number of subscriptions, and holds the mutex for only a few of them at a time.
func (b *Bus) Stats() Stats {
	if !b.valid() {
		return Stats{}
	}
	b.mu.Lock()
	topics := b.registry.topics
	b.mu.Unlock()

	stats := Stats{Topics: slices.Grow([]TopicStats(nil), len(topics))}
	for chunk := range slices.Chunk(topics, chunkSize) {
		b.mu.Lock()
		for _, t := range chunk {
			stats.Topics = append(stats.Topics, TopicStats{t.name, t.payload.String(), t.subscriptions, t.published})
		}
		b.mu.Unlock()
	}
	b.syncQueues(&b.scheduler.busy)
	b.syncQueues(&b.draining)

	b.mu.Lock()
	defer b.mu.Unlock()
	stats.Subscriptions, stats.Depth, stats.Counts = b.registry.subscriptions.Len(), b.totals.depth, b.totals.Counts
	return stats
}

// totals are the sums over all the subscriptions of a bus.
type totals struct {
	depth int
	Counts
}

// syncQueues brings the totals up to date with the drains of a set of queues.
func (b *Bus) syncQueues(set *queueSet) {
	// The last queue takes the place of one that leaves, so a walk from the back misses none.
	for end := math.MaxInt; end > 0; end -= chunkSize {
		b.mu.Lock()
		end = min(end, len(*set))
		for _, q := range (*set)[max(end-chunkSize, 0):end] {
			q.syncLocked()
		}
		b.mu.Unlock()
	}
}

// Subscriptions yields the stats of each subscription, oldest first, leaving out those that have ended
// or been unsubscribed. It holds the mutex for only a few at a time, and never while it yields.
func (b *Bus) Subscriptions() iter.Seq[SubscriptionStats] {
	return func(yield func(SubscriptionStats) bool) {
		if !b.valid() {
			return
		}
		b.mu.Lock()
		listed := b.registry.subscriptions.Snapshot()
		b.mu.Unlock()

		read := make([]SubscriptionStats, 0, min(len(listed), chunkSize))
		for chunk := range slices.Chunk(listed, chunkSize) {
			read = read[:0]
			b.mu.Lock()
			for _, l := range chunk {
				if !l.Gone() {
					read = append(read, (*Subscription)(l).statsLocked())
				}
			}
			b.mu.Unlock()
			for _, stats := range read {
				if !yield(stats) {
					return
				}
			}
		}
	}
}

// Stats describes the subscription, also after it has ended.
func (s *Subscription) Stats() SubscriptionStats {
	if !s.valid() {
		return SubscriptionStats{}
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	return s.statsLocked()
}

func (s *Subscription) statsLocked() SubscriptionStats {
	stats := SubscriptionStats{ID: s.id, Name: s.name, Source: s.origin.name, Mode: s.mode}
	if q := s.queue; q != nil {
		stats.Waiting = q.waitingLocked()
		q.syncLocked()
		stats.Capacity, stats.Depth, stats.Counts = int(q.capacity), q.depth(), q.counts
	}
	stats.Failed += s.failed
	return stats
}

// countLocked adds to the counts of the subscription and of its bus.
func (s *Subscription) countLocked(c Counts) {
	s.bus.totals.add(c)
	if s.queue != nil {
		s.queue.counts.add(c)
	} else {
		s.failed += c.Failed
	}
}
