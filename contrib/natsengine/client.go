package natsengine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/eventbus/eventbus/internal/driver"
)

// A client makes JetStream requests. It speaks the protocol itself because the
// engine must see each attempt and its outcome: package jetstream repeats some
// requests on its own, and reads from replicas that may be behind.
type client struct {
	conn  *nats.Conn
	fault func() error // see natsconfig.Config

	apiPrefix string // of the JetStream API's subjects, which differ in each domain

	// api keeps a crowd of callers from queueing so many requests in the server
	// that all of them time out and are sent again.
	api *semaphore.Weighted

	budget    *budget
	window    *sendWindow
	sawQuorum atomic.Bool // since the watchdog last looked

	largeSubjects sync.Map // a set of those whose last message only findLarge could fetch
}

func newClient(conn *nats.Conn, apiPrefix string, fault func() error) *client {
	return &client{conn: conn, apiPrefix: apiPrefix, fault: fault, api: semaphore.NewWeighted(128), budget: newBudget(), window: newSendWindow(conn)}
}

// exchange makes one request and decodes the answer, unless that is nil.
func (c *client) exchange(ctx context.Context, m *nats.Msg, answer any) error {
	reply, err := c.conn.RequestMsgWithContext(ctx, m)
	if err != nil {
		return sendError(err)
	}
	if len(reply.Data) == 0 {
		return nil
	}
	var envelope struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(reply.Data, &envelope); err != nil {
		return fmt.Errorf("unreadable answer to %s: %w", m.Subject, err)
	}
	switch {
	case envelope.Error != nil:
		return explain(envelope.Error)
	case answer == nil:
		return nil
	}
	return json.Unmarshal(reply.Data, answer)
}

// ask makes one request of the JetStream API.
func (c *client) ask(ctx context.Context, operation string, request, answer any) error {
	m := &nats.Msg{Subject: c.apiPrefix + operation}
	if request != nil {
		var err error
		if m.Data, err = json.Marshal(request); err != nil {
			return err
		}
	}
	return c.exchange(ctx, m, answer)
}

// call is ask with retries, for a request that is safe to repeat.
func (c *client) call(ctx context.Context, operation string, request, answer any) error {
	return c.retry(ctx, c.api, func(ctx context.Context) error { return c.ask(ctx, operation, request, answer) })
}

// A remote is one JetStream stream. Its methods make one attempt each, inside do or doWrite.
type remote struct {
	*client
	namespace
	life   lifetime
	verify func(context.Context) error // that the catalog still lists it; nil for the catalog itself
}

// do retries requests of the API until ctx or the stream ends.
func (r *remote) do(ctx context.Context, f attempt) error { return r.retryWhileListed(ctx, r.api, f) }

// doWrite is do for a publish. Appends, commits and heartbeats wait behind no crowd of readers.
func (r *remote) doWrite(ctx context.Context, f attempt) error {
	return r.retryWhileListed(ctx, nil, f)
}

func (r *remote) retryWhileListed(ctx context.Context, slots *semaphore.Weighted, f attempt) error {
	ctx, release := r.life.bound(ctx)
	defer release()
	err := r.retry(ctx, slots, f)
	// A node denies a stream that it has yet to hear of, or is shutting down.
	// Unless the catalog agrees, a denial counts only once it has lasted.
	const lasting = 5 * time.Second
	for first := time.Now(); code(err) == codeNoStream; err = r.retry(ctx, slots, f) {
		if r.verify != nil {
			if err := r.verify(ctx); err != nil {
				return err
			}
		}
		if time.Since(first) >= lasting {
			return fmt.Errorf("%w: the server has no JetStream stream %s", driver.ErrNotFound, r.stream())
		}
		sleep(ctx, maxPause)
	}
	return err
}

// publish stores a message, or commits the batch that it ends.
func (r *remote) publish(ctx context.Context, m *nats.Msg) (ack jetstream.PubAck, err error) {
	err = r.exchange(ctx, m, &ack)
	switch {
	case err == nil && ack.Sequence == 0:
		return ack, fmt.Errorf("%w: something else answers on %s", errNoAnswer, m.Subject)
	case err == nil && !ack.Duplicate:
		r.sawQuorum.Store(true)
	case errors.Is(err, nats.ErrNoResponders):
		// A stream without a leader and one that is gone look alike. The
		// question is brief, as it goes unanswered in an election.
		ctx, cancel := context.WithTimeout(ctx, firstTimeout/2)
		defer cancel()
		i, err := r.info(ctx, infoRequest{})
		if code(err) == codeNoStream {
			return ack, err
		}
		r.reopenIfAbandoned(ctx, i)
		return ack, errNoLeader
	}
	return ack, err
}

type infoRequest struct {
	Subjects string `json:"subjects_filter,omitempty"`
	Offset   int    `json:"offset,omitempty"`
}

type info struct {
	jetstream.StreamInfo
	Total int `json:"total"` // subjects that match, of which State holds a page
}

// info returns the leader's view of the stream.
func (r *remote) info(ctx context.Context, request infoRequest) (i info, err error) {
	err = r.ask(ctx, "STREAM.INFO."+r.stream(), request, &i)
	if err == nil && i.Config.Replicas > 1 && (i.Cluster == nil || i.Cluster.Leader == "") {
		err = errNoLeader
	}
	return i, err
}

// hasQuorum reports whether the leader that answered is still the leader. One
// that is cut off goes on answering for up to 20 seconds, while the others
// elect a successor and take writes. They wait at least four seconds before
// they do, and a healthy leader hears from them every second or two.
func (i *info) hasQuorum() bool {
	const lease = 3 * time.Second
	if i.Config.Replicas <= 1 {
		return true
	}
	votes := 1
	for _, peer := range i.Cluster.Replicas {
		if peer.Active > 0 && peer.Active < lease { // 0 is never
			votes++
		}
	}
	return votes > (len(i.Cluster.Replicas)+1)/2
}

// reconfigure changes the stream's configuration, and keeps whatever else an operator has set.
func (r *remote) reconfigure(ctx context.Context, change func(*jetstream.StreamConfig)) error {
	i, err := r.info(ctx, infoRequest{})
	if err != nil {
		return err
	}
	change(&i.Config)
	return r.update(ctx, i.Config)
}
