package natsengine

import (
	"context"
	"errors"
	"fmt"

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
	codeConsumerNotCreated   = 10012
	codeServerFull           = 10023
	codeNoMessage            = 10037
	codeNotEnabledForAccount = 10039
	codeCannotReserve        = 10047
	codeMessageTooLarge      = 10054
	codeNameInUse            = 10058
	codeNoStream             = 10059
	codeWrongSequence        = 10071
	codeNotClustered         = 10074
	codeNotEnabled           = 10076
	codeStoreFailed          = 10077
	codeMaxBytesRequired     = 10113
	codeStreamOffline        = 10118
	codeConsumerOffline      = 10119
	codeMaxBytesTooLarge     = 10122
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

// A transientError is a fault that passes by itself.
type transientError string

func (e transientError) Error() string { return string(e) }

const (
	errDisconnected transientError = "not connected to a NATS server"
	errNoAnswer     transientError = "no answer from JetStream" // the only one that leaves a write in doubt
	errCongested    transientError = "the NATS server has yet to read what was sent earlier"
	errNoLeader     transientError = "the JetStream stream has no leader"
	errNoQuorum     transientError = "the JetStream stream's leader has lost touch with its replicas"
	errCatchingUp   transientError = "a replica is catching up"
)

var errConnectionClosed = fmt.Errorf("the NATS connection is %w", driver.ErrClosed)

// transient reports whether a request that failed with err may succeed unchanged.
func transient(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case codeNoPeers, codeUnavailable, codeNotLeader, codeNotEnabled, codeStreamOffline, codeConsumerOffline,
			codeIDInFlight, codeSubjectInFlight:
			return true
		}
		const tooManyRequests = 429
		return refusal.Code == tooManyRequests
	}
	_, ok := errors.AsType[transientError](err)
	return ok || errors.Is(err, nats.ErrNoResponders)
}

func explain(refusal *jetstream.APIError) error {
	switch refusal.ErrorCode {
	case codeMessageTooLarge:
		return fmt.Errorf("%w: %w", driver.ErrTooLarge, refusal)
	case codeServerFull, codeAccountFull:
		return fmt.Errorf("JetStream has used all the disk space that it may; give it more, or delete a stream: %w", refusal)
	}
	return refusal
}

// sendError translates an error of the connection's.
func sendError(err error) error {
	switch {
	case err == nil, errors.Is(err, nats.ErrNoResponders), errors.Is(err, nats.ErrPermissionViolation):
		return err
	case errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrConnectionDraining):
		return errConnectionClosed
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w: %w", driver.ErrTooLarge, err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return errNoAnswer
	}
	return fmt.Errorf("%w: %w", errNoAnswer, err)
}
