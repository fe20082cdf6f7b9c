package stream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// Config describes a stream to [Open]. The zero value is ready for use.
//
// Partitions, MaxEvents, MaxAge, DedupeWindow and OnFull are stored with the
// stream. Left at zero they take the stored value, or the default for a new
// stream. Otherwise they replace it, except that Partitions cannot change.
// So an Open with MustExist and one setting changes that setting alone.
type Config[T any] struct {
	// Partitions is how many logs the stream has, and so how many events a
	// group can handle at once: 1 by default, 1,024 at most.
	Partitions int

	// Key and ID derive those fields of a [Message] that lacks them.
	Key, ID func(T) string

	// Router picks the partition at each append, given the message's key,
	// which may be empty. By default a message goes by its key, or failing
	// that its ID, as [ByKey] says, and with neither to each partition in turn.
	Router func(key string, partitions int) int

	// Validate refuses an event by returning an error, which the append
	// returns along with [ErrInvalid].
	Validate func(T) error

	// Codec encodes values. The default is JSON, or none on [Memory].
	Codec Codec[T]

	// MaxEvents is how many events each partition holds. The default depends
	// on the engine, and is 100,000 on [Memory].
	MaxEvents int

	// MaxAge is how long an event is kept, whether or not it has been read.
	// By default there is no limit; a negative value removes a stored one.
	MaxAge time.Duration

	// DedupeWindow is how long an ID is remembered: two minutes by default.
	DedupeWindow time.Duration

	// OnFull is what an append does when its partition is full and the oldest
	// event is unread. The default is [Reject].
	OnFull Overflow

	// Metadata is stored when the stream is created. That of a later Open is
	// ignored: use [Stream.SetMetadata].
	Metadata map[string]string

	// MustExist makes Open return [ErrNotFound] rather than create the stream.
	MustExist bool
}

// Overflow says what an append does when its partition is full of unread events.
type Overflow uint8

const (
	// Reject fails the append with [ErrFull].
	Reject = Overflow(driver.Reject)
	// Block waits for room. If the context ends first, the error wraps both
	// the context's and [ErrFull].
	Block = Overflow(driver.Block)
	// DropOldest removes the oldest event, which readers see in [Record.Lost].
	DropOldest = Overflow(driver.DropOldest)
)

// String returns "reject", "block" or "drop-oldest", or "default" for the zero value.
func (o Overflow) String() string {
	switch o {
	case 0:
		return "default"
	case Reject:
		return "reject"
	case Block:
		return "block"
	case DropOldest:
		return "drop-oldest"
	}
	return fmt.Sprintf("Overflow(%d)", uint8(o))
}

// Settings are what is stored with a stream. See [Config] for their meaning.
type Settings struct {
	Partitions   int
	MaxEvents    int
	MaxAge       time.Duration
	DedupeWindow time.Duration
	OnFull       Overflow
	Metadata     map[string]string
	// Created tells the stream from an earlier one of the same name.
	Created time.Time
}

func publicSettings(s driver.Settings) Settings {
	return Settings{
		Partitions: s.Partitions, MaxEvents: s.MaxEvents, MaxAge: s.MaxAge, DedupeWindow: s.DedupeWindow,
		OnFull: Overflow(s.OnFull), Metadata: maps.Clone(s.Metadata), Created: s.Created,
	}
}

func (c *Config[T]) check() error {
	switch {
	case c.Partitions < 0 || c.Partitions > driver.MaxPartitions:
		return invalid("Partitions is %d, and must be from 1 to %d", c.Partitions, driver.MaxPartitions)
	case c.MaxEvents < 0:
		return invalid("MaxEvents is negative")
	case c.DedupeWindow < 0:
		return invalid("DedupeWindow is negative")
	case c.OnFull > DropOldest:
		return invalid("OnFull is %v", c.OnFull)
	}
	return checkMap("metadata", c.Metadata, driver.MaxMetadata)
}

// over returns s with the values that c sets.
func (c *Config[T]) over(s driver.Settings) driver.Settings {
	s.Partitions = cmp.Or(c.Partitions, s.Partitions)
	s.MaxEvents = cmp.Or(c.MaxEvents, s.MaxEvents)
	s.MaxAge = max(0, cmp.Or(c.MaxAge, s.MaxAge))
	s.DedupeWindow = cmp.Or(c.DedupeWindow, s.DedupeWindow)
	s.OnFull = cmp.Or(driver.Overflow(c.OnFull), s.OnFull)
	return s
}

// initial returns the settings of a new stream.
func (c *Config[T]) initial(t driver.Traits) driver.Settings {
	return c.over(driver.Settings{
		Partitions: 1, MaxEvents: t.MaxEvents, DedupeWindow: 2 * time.Minute, OnFull: driver.Reject,
		Created: time.Now().UTC(), Metadata: cloneMap(c.Metadata),
	})
}

// checkName checks the arguments of a call that names a stream or a group.
func checkName(ctx context.Context, name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return invalid("the name is blank")
	case len(name) > driver.MaxName:
		return fmt.Errorf("%w: %w", ErrInvalid, checkSize("the name", len(name), driver.MaxName))
	}
	return checkContext(ctx)
}

func checkSize(what string, size, limit int) error {
	if size > limit {
		return fmt.Errorf("%w: %s takes %d bytes, and the limit is %d", ErrTooLarge, what, size, limit)
	}
	return nil
}

func checkMap(what string, m map[string]string, limit int) error {
	if len(m) > driver.MaxHeaders {
		return fmt.Errorf("%w: %s has %d entries, and the limit is %d", ErrTooLarge, what, len(m), driver.MaxHeaders)
	}
	size := 0
	for name, value := range m {
		size += len(name) + len(value)
	}
	return checkSize(what, size, limit)
}

// cloneMap makes an empty map nil, so that every engine returns the same thing.
func cloneMap(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return maps.Clone(m)
}
