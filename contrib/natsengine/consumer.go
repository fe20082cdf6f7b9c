package natsengine

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

const (
	pullMessages  = 1024
	idleExpiry    = 30 * time.Second // of a pull that waits at the end of the log
	backlogExpiry = time.Second      // of a pull for messages that are there, in case they have gone

	heartbeat = time.Second
	silence   = 3 * heartbeat // after which a consumer counts as lost

	// linger is how long a batch waits for a message that is known to follow.
	linger = 2 * time.Millisecond
)

// A consumer is a JetStream pull consumer with no acknowledgements, kept in the
// memory of one node. It has at most one pull open, which its share of the
// engine's budget pays for. That pull is also what wakes an idle reader.
type consumer struct {
	log         *remote
	name        string
	maxMessages int // in one pull
	inbox       *nats.Subscription
	arrived     chan *nats.Msg

	pull      pull  // the open one, or zero
	handedOut share // of the finished pull whose entries the caller has

	delivered uint64 // to notice one that went astray
	behind    bool   // messages are known to be waiting
	idle      bool   // the last word from the server was a heartbeat
	nextSize  int    // a guess at the least bytes that the next message needs
	heard     time.Time
	patience  time.Duration // how long it may be silent
}

// A pull is a request for messages that the server has yet to finish.
type pull struct {
	share    share
	owed     int // messages
	received int // bytes
}

type pullRequest struct {
	Messages  int           `json:"batch"`
	Bytes     int           `json:"max_bytes,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"` // finish at the end of the log
	Expires   time.Duration `json:"expires"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
}

func newConsumer(ctx context.Context, log *remote, from uint64) (*consumer, error) {
	created, err := log.createConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:   min(from, math.MaxInt64) + 1,
	})
	if err != nil {
		return nil, err
	}
	c := &consumer{
		log:         log,
		name:        created.Name,
		maxMessages: min(pullMessages, cmp.Or(created.Config.MaxRequestBatch, pullMessages)),
		behind:      created.NumPending > 0,
		patience:    silence,
	}
	c.arrived = make(chan *nats.Msg, c.maxMessages+2*int(idleExpiry/heartbeat))
	if c.inbox, err = log.conn.ChanSubscribe(log.conn.NewInbox(), c.arrived); err != nil {
		log.deleteConsumer(c.name)
		return nil, sendError(err)
	}
	return c, nil
}

// createConsumer makes one attempt to create a consumer that starts where config says.
func (r *remote) createConsumer(ctx context.Context, config jetstream.ConsumerConfig) (created jetstream.ConsumerInfo, err error) {
	config.Name, config.AckPolicy, config.InactiveThreshold = randomToken(), jetstream.AckNonePolicy, idleExpiry
	config.Replicas, config.MemoryStorage = 1, true
	request := createRequest{r.stream(), config}
	if err = r.ask(ctx, "CONSUMER.CREATE."+r.stream()+"."+config.Name, request, &created); err != nil {
		r.deleteConsumer(config.Name) // It may have been created all the same.
	}
	return created, err
}

type createRequest struct {
	Stream string                   `json:"stream_name"`
	Config jetstream.ConsumerConfig `json:"config"`
}

// sendPull asks a consumer to send messages to inbox.
func (r *remote) sendPull(name, inbox string, request pullRequest) error {
	data, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return sendError(r.conn.PublishRequest(r.apiPrefix+"CONSUMER.MSG.NEXT."+r.stream()+"."+name, inbox, data))
}

// deleteConsumer does not wait for the server, which drops an idle consumer by itself.
func (r *remote) deleteConsumer(name string) {
	if r.conn.IsConnected() {
		_ = r.conn.PublishRequest(r.apiPrefix+"CONSUMER.DELETE."+r.stream()+"."+name, r.conn.NewInbox(), nil)
	}
}

func (c *consumer) close() {
	_ = c.inbox.Unsubscribe()
	c.log.deleteConsumer(c.name)
	c.pull.share.release()
	c.handedOut.release()
}

// receive waits for word from the server, or for ctx to end, and passes on a
// batch of entries, which may be empty. If the budget allows, the next batch is
// on its way while the caller handles this one.
func (c *consumer) receive(ctx context.Context, accept func(driver.Entry)) (healthy bool) {
	c.handedOut.release()
	if !c.pullAhead() {
		return false
	}
	if c.pull.owed == 0 {
		if c.log.budget.singles.Acquire(ctx, 1) != nil {
			return true
		}
		defer c.log.budget.singles.Release(1)
		if !c.open(share{}, pullRequest{Messages: 1, NoWait: true, Expires: backlogExpiry}) {
			return false
		}
	}
	m := c.awaitFirst(ctx)
	if m == nil {
		return ctx.Err() != nil
	}
	for m != nil {
		if !c.take(m, accept) {
			return false
		}
		if c.pull.owed == 0 {
			break
		}
		patience := time.Duration(0)
		if c.behind {
			patience = linger
		}
		m = c.await(ctx, patience)
	}
	if c.heard = time.Now(); !c.behind {
		c.patience = silence // Only events are slow to arrive.
	}
	return c.pullAhead()
}

// pullAhead opens a pull, unless one is open or the next message is too large for a share.
func (c *consumer) pullAhead() (healthy bool) {
	if c.pull.owed > 0 {
		return true
	}
	if !c.behind {
		// With no share, a pull of one byte still ends when a message arrives.
		s := c.log.budget.idle.take(0)
		return c.open(s, pullRequest{Messages: c.maxMessages, Bytes: max(s.bytes, 1), Expires: idleExpiry, Heartbeat: heartbeat})
	}
	s := c.log.budget.backlog.take(c.nextSize)
	return s.bytes == 0 || c.open(s, pullRequest{Messages: c.maxMessages, Bytes: s.bytes, NoWait: true, Expires: backlogExpiry})
}

func (c *consumer) open(s share, request pullRequest) (healthy bool) {
	c.pull, c.heard = pull{share: s, owed: request.Messages}, time.Now()
	return c.log.sendPull(c.name, c.inbox.Subject, request) == nil
}

// finishPull keeps as much of the pull's share as its messages fill, until the caller is back.
func (c *consumer) finishPull() {
	c.pull.share.shrink(c.pull.received)
	c.handedOut, c.pull = c.pull.share, pull{}
}

// awaitFirst returns the next message, or nil if the consumer has fallen silent.
func (c *consumer) awaitFirst(ctx context.Context) *nats.Msg {
	if m := c.await(ctx, c.patience-time.Since(c.heard)); m != nil || ctx.Err() != nil || !c.log.conn.IsConnected() {
		return m
	}
	// On a slow link it may be queued behind other readers' messages. So is the answer to a ping.
	ctx, cancel := context.WithTimeout(ctx, maxTimeout)
	defer cancel()
	_ = c.log.conn.FlushWithContext(ctx)
	return c.await(ctx, 0)
}

// await returns the next message, or nil if none comes in time.
func (c *consumer) await(ctx context.Context, patience time.Duration) *nats.Msg {
	select {
	case m := <-c.arrived:
		return m
	default:
		if patience <= 0 {
			return nil
		}
	}
	select {
	case m := <-c.arrived:
		return m
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return nil
}

func (c *consumer) take(m *nats.Msg, accept func(driver.Entry)) (healthy bool) {
	if m.Reply == "" {
		return c.takeStatus(m.Header)
	}
	d, ok := parseDelivery(m.Reply)
	if !ok || d.number != c.delivered+1 {
		return false
	}
	c.delivered, c.behind, c.idle, c.nextSize = d.number, d.pending > 0, false, m.Size()
	c.pull.owed, c.pull.received = c.pull.owed-1, c.pull.received+m.Size()
	// The server says nothing of a pull whose bytes are spent exactly.
	if c.pull.owed == 0 || c.pull.received == c.pull.share.bytes {
		c.finishPull()
	}
	accept(decodeEntry(m, d))
	return true
}

func (c *consumer) takeStatus(h nats.Header) (healthy bool) {
	switch status, description := h.Get("Status"), h.Get("Description"); {
	case status == "100": // a heartbeat
		c.behind, c.idle = false, true
		return h.Get("Nats-Last-Consumer") == strconv.FormatUint(c.delivered, 10)
	case status == "409" && description == "Batch Completed": // follows a pull that was met in full
		return true
	case status == "409" && strings.Contains(description, "MaxBytes"):
		c.behind, c.idle, c.nextSize = true, false, max(c.nextSize, c.pull.share.bytes-c.pull.received+1)
		if c.pull.received == 0 && c.pull.share.pool == &c.log.budget.backlog {
			c.nextSize = math.MaxInt // rather than try one share after another
		}
	case status == "404", status == "408": // the end of the log, or of the pull's time
		c.behind = false
	default:
		return false
	}
	c.finishPull()
	return true
}
