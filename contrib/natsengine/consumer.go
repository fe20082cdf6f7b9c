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
	// Two pulls are kept open, so that the server never waits for the next.
	// They are all that is read ahead.
	openPulls    = 2
	pullMessages = 1024
	pullBytes    = 2 * maxMessage
	pullExpiry   = 30 * time.Second

	heartbeat = time.Second
	silence   = 3 * heartbeat // after which a consumer counts as lost

	// linger is how long a batch waits for a message that is known to follow.
	linger = 2 * time.Millisecond
)

// A consumer is a JetStream pull consumer with no acknowledgements, kept in the
// memory of one node. An open pull is what wakes an idle reader.
type consumer struct {
	log     *remote
	name    string
	request pullRequest
	inbox   *nats.Subscription
	arrived chan *nats.Msg

	owed      int    // messages left in the open pulls
	delivered uint64 // to notice one that went astray
	behind    bool   // the last message had others after it
	heard     time.Time
}

type pullRequest struct {
	Messages  int           `json:"batch"`
	Bytes     int           `json:"max_bytes"`
	Expires   time.Duration `json:"expires"`
	Heartbeat time.Duration `json:"idle_heartbeat"`
}

func newConsumer(ctx context.Context, log *remote, from uint64) (*consumer, error) {
	c := &consumer{log: log, name: randomToken()}
	request := struct {
		Stream string                   `json:"stream_name"`
		Config jetstream.ConsumerConfig `json:"config"`
	}{log.stream(), jetstream.ConsumerConfig{
		Name:              c.name,
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       min(from, math.MaxInt64) + 1,
		AckPolicy:         jetstream.AckNonePolicy,
		Replicas:          1,
		MemoryStorage:     true,
		InactiveThreshold: pullExpiry,
	}}
	var created jetstream.ConsumerInfo
	err := log.ask(ctx, "CONSUMER.CREATE."+c.path(), request, &created)
	if err == nil {
		c.request = pullRequest{
			Messages:  min(pullMessages, cmp.Or(created.Config.MaxRequestBatch, pullMessages)),
			Bytes:     max(pullBytes, 2*int(log.conn.MaxPayload())),
			Expires:   pullExpiry,
			Heartbeat: heartbeat,
		}
		c.arrived = make(chan *nats.Msg, openPulls*(c.request.Messages+2*int(pullExpiry/heartbeat)))
		c.inbox, err = log.conn.ChanSubscribe(log.conn.NewInbox(), c.arrived)
		err = sendError(err)
	}
	if err != nil {
		c.close() // It may have been created all the same.
		return nil, err
	}
	return c, nil
}

func (c *consumer) path() string { return c.log.stream() + "." + c.name }

// close does not wait for the server, which drops an idle consumer by itself.
func (c *consumer) close() {
	if c.inbox != nil {
		_ = c.inbox.Unsubscribe()
	}
	if c.log.conn.IsConnected() {
		_ = c.log.conn.PublishRequest(c.log.apiPrefix+"CONSUMER.DELETE."+c.path(), c.log.conn.NewInbox(), nil)
	}
}

// pull makes up for the pulls that have been spent.
func (c *consumer) pull() (healthy bool) {
	for c.owed <= (openPulls-1)*c.request.Messages {
		c.owed, c.heard = c.owed+c.request.Messages, time.Now()
		request, err := json.Marshal(c.request)
		if err != nil || c.log.conn.PublishRequest(c.log.apiPrefix+"CONSUMER.MSG.NEXT."+c.path(), c.inbox.Subject, request) != nil {
			return false
		}
	}
	return true
}

// receive waits for word from the server, or for ctx to end, and passes on a
// batch of entries, which may be empty. The next batch is on its way while the
// caller handles this one.
func (c *consumer) receive(ctx context.Context, accept func(driver.Entry)) (healthy bool) {
	if !c.pull() {
		return false
	}
	m := c.await(ctx, silence-time.Since(c.heard))
	if m == nil {
		return ctx.Err() != nil
	}
	for enough := c.owed - c.request.Messages; m != nil; {
		if !c.take(m, accept) {
			return false
		}
		if c.owed <= enough {
			break
		}
		patience := time.Duration(0)
		if c.behind {
			patience = linger
		}
		m = c.await(ctx, patience)
	}
	c.heard = time.Now()
	return c.pull()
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
	c.owed, c.delivered, c.behind = c.owed-1, d.number, d.pending > 0
	accept(decodeEntry(m, d))
	return true
}

func (c *consumer) takeStatus(h nats.Header) (healthy bool) {
	switch status, description := h.Get("Status"), h.Get("Description"); {
	case status == "100": // a heartbeat
		c.behind = false
		return h.Get("Nats-Last-Consumer") == strconv.FormatUint(c.delivered, 10)
	case status == "409" && description == "Batch Completed": // follows a pull that was met in full
		return true
	case status == "408", status == "409" && strings.Contains(description, "MaxBytes"):
		unmet, err := strconv.Atoi(h.Get("Nats-Pending-Messages"))
		c.owed -= unmet
		return err == nil
	}
	return false
}
