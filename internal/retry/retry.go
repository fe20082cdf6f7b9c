// Package retry holds what the bus and streams agree on when a handler fails: which errors are not worth
// another attempt, and how long to pause before one.
package retry

import (
	"errors"
	"math/rand/v2"
	"time"
)

// Permanent marks err as a failure that another attempt would not mend. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err is or wraps a result of [Permanent].
func IsPermanent(err error) bool { return errors.As(err, new(permanentError)) }

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Pause returns how long to wait after a number of failed attempts. It doubles with each, with jitter,
// and stays between least and most.
func Pause(failures int, least, most time.Duration) time.Duration {
	d := least
	for ; failures > 1 && 0 < d && d < most; failures-- {
		d += min(d, most-d)
	}
	longest := d + min(d/4, most-d)
	shortest := max(least, longest-longest/5)
	return shortest + rand.N(longest-shortest+1)
}
