package stream

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/retry"
)

// Forever is a value for [GroupConfig.Attempts]. A record is tried until it
// succeeds or fails with a [Permanent] error, even if it kills its member. Its
// partition waits meanwhile, so the group outlasts an outage of any length, in
// order and with no dead letters.
const Forever = math.MaxInt32

// RetryAfter marks err as a failure that is not the event's fault, such as a rate
// limit. Returned by a handler or given to [Member.Fail], it has the record tried
// again after d, using no attempt. Its partition waits meanwhile.
//
// If the partition changes hands, the wait may be cut to MaxBackoff. A d that is
// not positive means the group's Backoff. [Permanent] overrides RetryAfter,
// whichever wraps the other. RetryAfter(nil, d) is nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return retryAfterError{err, d}
}

type retryAfterError struct {
	error
	pause time.Duration
}

func (e retryAfterError) Unwrap() error { return e.error }

// GroupConfig describes a group to [Stream.Group]. The zero value is ready for use.
//
// Attempts, Backoff, MaxBackoff, SessionTimeout and MaxDeadLetters are stored
// with the group. Left at zero they take the stored value, or the default for
// a new group. Otherwise they replace it, and running members in every process
// adopt them, except that a member keeps its SessionTimeout until it joins again.
// So a call with MustExist and one setting changes that setting alone.
type GroupConfig[T any] struct {
	// Start is where a new group begins. An existing one keeps its place.
	Start Start

	// Filter selects the records to handle; the rest are committed unhandled.
	// It is not stored, so all members must be given the same one. A record
	// that makes it panic becomes a dead letter.
	Filter func(Record[T]) bool

	// Attempts is how often a record is tried before it becomes a dead
	// letter: 5 by default, which with the default Backoff gives up after about
	// 1.5 s. To outlast an outage, use [Forever] or [RetryAfter].
	//
	// A record also becomes a dead letter once this many members, and at least
	// 3, have died while handling it.
	Attempts int

	// Backoff is the least pause before a retry, 100 ms by default. The pause
	// doubles with each failure, with jitter, up to MaxBackoff, which is by
	// default 30 s or Backoff if that is longer.
	Backoff, MaxBackoff time.Duration

	// SessionTimeout is how long a member may be silent before it loses its
	// partitions, and how long [Group.Consume] waits for handlers when it
	// stops: 15 s by default, and at least 10 ms.
	SessionTimeout time.Duration

	// MaxDeadLetters is how many dead letters the group keeps: 10,000 by
	// default, 30,000 at most. A partition that needs room for another waits,
	// and tries its record again every MaxBackoff unless the failure was [Permanent].
	MaxDeadLetters int

	// Metadata is stored when the group is created. That of a later call is ignored.
	Metadata map[string]string

	// MustExist makes Group return [ErrNotFound] rather than create the group.
	MustExist bool
}

// GroupSettings are what is stored with a group. See [GroupConfig] for their meaning.
type GroupSettings struct {
	Attempts            int
	Backoff, MaxBackoff time.Duration
	SessionTimeout      time.Duration
	MaxDeadLetters      int
	Metadata            map[string]string
}

// A policy is the stored form of GroupSettings.
type policy struct {
	Attempts       int           `json:"attempts"`
	Backoff        time.Duration `json:"backoff"`
	MaxBackoff     time.Duration `json:"max_backoff"`
	SessionTimeout time.Duration `json:"session_timeout"`
	MaxDeadLetters int           `json:"max_dead_letters"`
	Metadata       textMap       `json:"metadata,omitempty"`
}

var defaultPolicy = policy{
	Attempts: 5, Backoff: 100 * time.Millisecond, MaxBackoff: 30 * time.Second,
	SessionTimeout: 15 * time.Second, MaxDeadLetters: 10_000,
}

const minSessionTimeout = 10 * time.Millisecond

func (p policy) public() GroupSettings {
	return GroupSettings{p.Attempts, p.Backoff, p.MaxBackoff, p.SessionTimeout, p.MaxDeadLetters, maps.Clone(p.Metadata)}
}

// sameRetries reports whether a record that waits under p would wait likewise under q.
func (p *policy) sameRetries(q *policy) bool {
	return p.MaxBackoff == q.MaxBackoff && p.MaxDeadLetters == q.MaxDeadLetters
}

// afterFailure says whether a failed attempt is followed by another, after what
// pause, and whether it is used up.
func (p *policy) afterFailure(attempt int, cause error) (pause time.Duration, used, again bool) {
	var after retryAfterError
	switch {
	case isPermanent(cause):
		return 0, true, false
	case errors.As(cause, &after):
		return cmp.Or(max(after.pause, 0), p.Backoff), false, true
	case attempt >= p.Attempts && p.Attempts < Forever:
		return 0, true, false
	}
	return retry.Pause(attempt, p.Backoff, p.MaxBackoff), true, true
}

func (c *GroupConfig[T]) check() error {
	switch {
	case c.Attempts < 0:
		return invalid("Attempts is negative")
	case c.Backoff < 0 || c.MaxBackoff < 0:
		return invalid("Backoff or MaxBackoff is negative")
	case c.MaxBackoff > 0 && c.Backoff > c.MaxBackoff:
		return invalid("Backoff exceeds MaxBackoff")
	case c.SessionTimeout != 0 && c.SessionTimeout < minSessionTimeout:
		return invalid("SessionTimeout is %v, and must be at least %v", c.SessionTimeout, minSessionTimeout)
	case c.MaxDeadLetters < 0 || c.MaxDeadLetters > maxDeadLetters:
		return invalid("MaxDeadLetters is %d, and must be from 1 to %d", c.MaxDeadLetters, maxDeadLetters)
	}
	return checkMap("metadata", c.Metadata, driver.MaxMetadata)
}

// over returns p with the values that c sets. A backoff bound that c does not
// set gives way to one that it does.
func (c *GroupConfig[T]) over(p policy) policy {
	p.Attempts = cmp.Or(c.Attempts, p.Attempts)
	p.MaxBackoff = cmp.Or(c.MaxBackoff, max(p.MaxBackoff, c.Backoff))
	p.Backoff = cmp.Or(c.Backoff, min(p.Backoff, p.MaxBackoff))
	p.SessionTimeout = cmp.Or(c.SessionTimeout, p.SessionTimeout)
	p.MaxDeadLetters = cmp.Or(c.MaxDeadLetters, p.MaxDeadLetters)
	return p
}
