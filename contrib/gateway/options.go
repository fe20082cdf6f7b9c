package gateway

import (
	"cmp"
	"log/slog"
	"math"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// An Option configures a [Gateway].
type Option func(*Gateway) error

// WithTopic exposes a topic. Give it once for each.
//
// A request's body is decoded as a T, and refused if it has a field that T
// lacks or a value that does not fit. A topic of [encoding/json.RawMessage]
// takes any JSON. However many clients subscribe, the topic sees one sync
// subscription, which encodes each event and queues it for them.
func WithTopic[T any](t *eventbus.Topic[T]) Option {
	return func(g *Gateway) error {
		switch {
		case t == nil:
			return misuse("nil topic")
		case g.topics[t.Name()] != nil:
			return misuse("topic %q is given twice", t.Name())
		}
		g.topics[t.Name()] = newTopic(t)
		return nil
	}
}

// WithStreams exposes the named streams of an engine, which need not exist yet.
// With no names it exposes them all.
//
// Clients append JSON, which is stored as it is. The functions of a
// [stream.Config] belong to the program's own handle and do not run for them;
// to check what clients append, create the stream over HTTP with a schema.
func WithStreams(e *stream.Engine, names ...string) Option {
	return func(g *Gateway) error {
		switch {
		case e == nil:
			return misuse("nil engine")
		case g.streams.engine != nil:
			return misuse("WithStreams is given twice")
		}
		g.streams.expose(e, names)
		return nil
	}
}

// WithLogger sets where the gateway logs faults of the engine. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(g *Gateway) error {
		g.logger = l
		return nil
	}
}

// Limits bound what clients can make a gateway do. A zero field keeps its default.
type Limits struct {
	Body       int // bytes in a request's body: 4 MiB
	Batch      int // events in a batch, a poll or a page of dead letters: 1,000
	Filter     int // bytes in a filter: 2,048
	FilterCost int // operations, or 64 bytes of text, that a filter may work through for one event: 100,000

	Streams    int // exposed streams, beyond which none is created: 1,000
	Partitions int // in a stream that a client creates: 64
	Groups     int // of one stream, beyond which none is created: 100

	Members     int // of groups, on this gateway: 10,000
	Connections int // event streams and long polls that are open at once: 16,000
	Requests    int // other requests that run at once: 2,000
	Transfers   int // backups and restores among those, whose size has no limit: 2

	// Assignments is how many partitions there may be in all the groups that
	// have members on this gateway: 10,000.
	Assignments int

	// Unsettled is how many bytes of events may have been read for members and
	// not yet committed: 64 MiB. Beyond that, a member that holds none may not poll.
	// Once the others hold twice as much, one that reads more is dismissed.
	// Polls and pages of dead letters that are being sent may take half as much.
	Unsettled int

	// Bodies is how many bytes of request bodies are held at once: 32 MiB, or
	// eight times Body if that is more. It must be at least twice Body.
	Bodies int

	// Replays is how many bytes of stored events are on their way to followers
	// at once: 32 MiB. Beyond that followers wait, and one that has stopped
	// reading is disconnected.
	Replays int

	// Backlog is how many bytes of events may wait for one live client: 4 MiB.
	// Beyond that a topic's client is disconnected, and a stream's reads from
	// the store until it has caught up.
	Backlog int

	// Backlogs is the same for the followers of all streams together, who share
	// each event: 32 MiB, or eight times Backlog if that is more. As much again
	// may wait for the subscribers of topics that are being disconnected. Beyond
	// that, one loses what was waiting for it as well.
	Backlogs int

	// WriteTimeout is how long a write may wait for the client before it is
	// disconnected: 10 s.
	WriteTimeout time.Duration

	// RequestTimeout is how long a request may take to send its body, and to
	// get an answer from the engine or room in a queue: 30 s.
	RequestTimeout time.Duration
}

var defaultLimits = Limits{
	Body: 4 << 20, Batch: 1000, Filter: 2048, FilterCost: 100_000,
	Streams: 1000, Partitions: 64, Groups: 100,
	Members: 10_000, Connections: 16_000, Requests: 2000, Transfers: 2,
	Assignments: 10_000, Unsettled: 64 << 20,
	Replays: 32 << 20, Backlog: 4 << 20, WriteTimeout: 10 * time.Second, RequestTimeout: 30 * time.Second,
}

const (
	healthTimeout = 2 * time.Second
	keepAlive     = 15 * time.Second // under the idle timeout of common proxies
	lastWrite     = time.Second      // for a response to finish once the gateway is closed
	leaveTimeout  = 5 * time.Second

	// Followers take turns at the store, so that the thousands that connect
	// and catch up after a restart do not swamp it.
	maxTurns = 64

	// stallTime is how long a client may take over 64 KiB, sent or received,
	// while it holds memory that others need.
	stallTime = time.Second
)

// deriveBudgets sets the limits whose defaults follow from others.
func (l *Limits) deriveBudgets() error {
	l.Backlogs = cmp.Or(l.Backlogs, max(32<<20, times(8, l.Backlog)))
	if l.Bodies == 0 {
		l.Bodies = max(32<<20, times(8, l.Body))
	} else if l.Bodies < times(2, l.Body) {
		return misuse("Limits.Bodies is %d, and must be at least twice Limits.Body, which is %d", l.Bodies, l.Body)
	}
	return nil
}

// times multiplies without overflow, for a limit that is set to "none".
func times(n, limit int) int { return n * min(limit, math.MaxInt/n) }

// WithLimits changes the limits that l sets.
func WithLimits(l Limits) Option {
	return func(g *Gateway) error {
		to := &g.limits
		return cmp.Or(
			setLimit(&to.Body, l.Body, "Body"),
			setLimit(&to.Batch, l.Batch, "Batch"),
			setLimit(&to.Filter, l.Filter, "Filter"),
			setLimit(&to.FilterCost, l.FilterCost, "FilterCost"),
			setLimit(&to.Streams, l.Streams, "Streams"),
			setLimit(&to.Partitions, l.Partitions, "Partitions"),
			setLimit(&to.Groups, l.Groups, "Groups"),
			setLimit(&to.Members, l.Members, "Members"),
			setLimit(&to.Assignments, l.Assignments, "Assignments"),
			setLimit(&to.Unsettled, l.Unsettled, "Unsettled"),
			setLimit(&to.Connections, l.Connections, "Connections"),
			setLimit(&to.Requests, l.Requests, "Requests"),
			setLimit(&to.Transfers, l.Transfers, "Transfers"),
			setLimit(&to.Bodies, l.Bodies, "Bodies"),
			setLimit(&to.Replays, l.Replays, "Replays"),
			setLimit(&to.Backlog, l.Backlog, "Backlog"),
			setLimit(&to.Backlogs, l.Backlogs, "Backlogs"),
			setLimit(&to.WriteTimeout, l.WriteTimeout, "WriteTimeout"),
			setLimit(&to.RequestTimeout, l.RequestTimeout, "RequestTimeout"),
		)
	}
}

func setLimit[N int | time.Duration](limit *N, n N, name string) error {
	if n < 0 {
		return misuse("Limits.%s is negative", name)
	}
	*limit = cmp.Or(n, *limit)
	return nil
}
