package natsengine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// The server's error codes that the engine acts on.
const (
	codeAccountFull          = 10002
	codeNoPeers              = 10005
	codeUnavailable          = 10008
	codeNotLeader            = 10009
	codeServerFull           = 10023
	codeNoMessage            = 10037
	codeNotEnabledForAccount = 10039
	codeMessageTooLarge      = 10054
	codeNameInUse            = 10058
	codeNoStream             = 10059
	codeWrongSequence        = 10071
	codeNotEnabled           = 10076
	codeStoreFailed          = 10077
	codeStreamOffline        = 10118
	codeConsumerOffline      = 10119
	codeIDInFlight           = 10158
	codeSubjectInFlight      = 10164
	codeBatchIncomplete      = 10176
	codeBatchTooLarge        = 10199
	codeBatchHasDuplicate    = 10201
)

// code returns the server's code for err, or 0 if err is not the server's.
func code(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// A delay is a fault that passes by itself.
type delay string

func (d delay) Error() string { return string(d) }

const (
	errDisconnected delay = "not connected to a NATS server"
	errNoAnswer     delay = "no answer from JetStream" // the only one that leaves a write in doubt
	errNoLeader     delay = "the JetStream stream has no leader"
	errCatchingUp   delay = "a replica is catching up"
)

var errConnectionClosed = fmt.Errorf("the NATS connection is %w", driver.ErrClosed)

// passing reports whether a request that failed with err may succeed unchanged.
func passing(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case codeNoPeers, codeUnavailable, codeNotLeader, codeNotEnabled, codeStreamOffline, codeConsumerOffline,
			codeIDInFlight, codeSubjectInFlight:
			return true
		}
		const tooManyRequests = 429
		return refusal.Code == tooManyRequests
	}
	_, delayed := errors.AsType[delay](err)
	return delayed || errors.Is(err, nats.ErrNoResponders)
}

const (
	// A cluster drops requests during an election without a word, so attempts
	// are short. Once an election would be over, they lengthen in case the
	// server is only slow.
	firstTimeout  = time.Second
	maxTimeout    = 15 * time.Second
	timeoutGrowth = 8 // an attempt may take this fraction of the time spent so far

	firstPause = 2 * time.Millisecond
	maxPause   = 100 * time.Millisecond
)

// An attempt is one try at something, within the time limit of its context.
type attempt func(context.Context) error

// retry makes attempts until one meets no passing fault or ctx ends. Each waits
// for its turn, if there are turns, before its time starts to run.
func (c *client) retry(ctx context.Context, t turns, f attempt) error {
	var err error
	for start, pause := time.Now(), firstPause; t.take(ctx); pause = min(2*pause, maxPause) {
		err = c.try(ctx, min(max(firstTimeout, time.Since(start)/timeoutGrowth), maxTimeout), f)
		t.release()
		if !passing(err) {
			return err
		}
		if c.fault != nil {
			if fault := c.fault(); fault != nil {
				return fault
			}
		}
		sleep(ctx, pause/2+rand.N(pause/2))
	}
	return interrupted(ctx, err)
}

func (c *client) try(ctx context.Context, timeout time.Duration, f attempt) error {
	// Whatever was sent now would wait in the reconnect buffer, and be stored
	// long after its caller had given up.
	if !c.conn.IsConnected() {
		if c.conn.IsClosed() || c.conn.IsDraining() {
			return errConnectionClosed
		}
		return errDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return f(ctx)
}

// turns bound how many attempts run at once. A nil value sets no bound.
type turns chan struct{}

// take reports whether it got a turn before ctx ended.
func (t turns) take(ctx context.Context) bool {
	if t == nil || ctx.Err() != nil {
		return ctx.Err() == nil
	}
	select {
	case t <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t turns) release() {
	if t != nil {
		<-t
	}
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// interrupted is the error of a call whose context ended while it was held up by fault, if any.
func interrupted(ctx context.Context, fault error) error {
	if ended, ok := errors.AsType[ending](context.Cause(ctx)); ok {
		return ended.error
	}
	if fault == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w (%s)", ctx.Err(), fault.Error())
}

// A lifetime ends when a store is closed or a stream is deleted.
type lifetime struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// An ending tells the cause of a lifetime's end from a cause of the caller's own.
type ending struct{ error }

func newLifetime(parent context.Context) lifetime {
	ctx, cancel := context.WithCancelCause(parent)
	return lifetime{ctx, cancel}
}

func (l lifetime) end(cause error) { l.cancel(ending{cause}) }

// err returns why the lifetime ended, or nil.
func (l lifetime) err() error { return interrupted(l.ctx, nil) }

// bound returns a context that also ends with the lifetime.
func (l lifetime) bound(ctx context.Context) (_ context.Context, release func()) {
	if l.ctx.Err() != nil {
		return l.ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.ctx, func() { cancel(context.Cause(l.ctx)) })
	return ctx, func() { stop(); cancel(nil) }
}
