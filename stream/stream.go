package stream

import (
	"context"
	"log/slog"
	"reflect"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A Message is an event with its attributes, all of which are optional.
type Message[T any] struct {
	// Key picks the partition, so that events with one key stay in order.
	Key string
	// ID makes the append safe to repeat: within the dedupe window, and while
	// the first copy is held, a partition stores an ID once.
	ID string
	// Time is when the event happened. It defaults to when it was stored.
	Time    time.Time
	Headers map[string]string
	Value   T
}

// A Position is the place of an event in a stream. Offsets start at 0.
type Position struct {
	Partition int
	Offset    uint64
}

// A Receipt says where an event is stored.
type Receipt struct {
	Position
	// Duplicate means that the ID was known, and Position is the first copy's.
	Duplicate bool
}

// A Record is a message as it is read.
type Record[T any] struct {
	Message[T]
	Position
	// Attempt counts a group's tries at this record, from 1. It is 0 in [Stream.Read].
	Attempt int
	// Lost is how many events of this partition were removed unread since the
	// previous record that the reader or group was given.
	Lost uint64
}

// A Stream is a handle to a partitioned log of T.
type Stream[T any] struct {
	*store
	config   Config[T]
	encodes  bool
	mayBeNil bool // T is a pointer or an interface
}

// A store is the part of a [Stream] that does not depend on its type.
type store struct {
	engine     *Engine
	name       string
	stored     driver.Stream
	table      driver.Table
	settings   driver.Settings // as they were when the stream was opened
	partitions []partition
	rotation   *rotation
}

type partition struct {
	driver.Log
	trimming gate
}

// Open creates the named stream, or opens it if it exists. A name is any text
// that is not blank, up to 255 bytes.
//
// Without a Codec, an engine that encodes returns [ErrInvalid] if T is an
// interface, or is or contains something that JSON cannot restore at all: a
// channel, function, complex number, interface with methods, or struct with no
// exported field, unless that part decodes itself or is tagged `json:"-"`. A field
// of type any comes back as one of JSON's types, such as float64. Unexported
// fields beside exported ones pass, and are lost.
// An append is [ErrInvalid] if JSON would drop an exported
// field that is set, as it does those beside an embedded [time.Time].
// T is not compared with the types of earlier openers.
//
// Lowering MaxEvents below the number of unread events in a partition is
// [ErrFull], unless OnFull is [DropOldest].
func Open[T any](ctx context.Context, e *Engine, name string, c Config[T]) (_ *Stream[T], err error) {
	defer annotate(&err, name, "open")
	if e.unmade() {
		return nil, errNoEngine
	}
	if err := firstError(checkName(ctx, name), c.check()); err != nil {
		return nil, err
	}
	t := reflect.TypeFor[T]()
	s := &Stream[T]{config: c, encodes: c.Codec != nil || !e.inMemory()}
	s.mayBeNil = t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface
	if c.Codec == nil {
		s.config.Codec = newJSONCodec[T]()
		if err := checkJSON(t); err != nil && s.encodes {
			return nil, err
		}
	}

	var stored driver.Stream
	if c.MustExist {
		stored, err = e.driver.Open(ctx, name)
	} else {
		stored, err = e.driver.Create(ctx, name, c.initial(e.traits))
	}
	if err != nil {
		return nil, err
	}
	if s.store, err = newStore(ctx, e, name, stored); err != nil {
		return nil, err
	}
	s.rotation = e.rotation(name)
	if err := e.each(len(s.partitions), func(p int) error { return s.rewindPastEnd(ctx, p) }); err != nil {
		return nil, err
	}
	if err := s.configure(ctx, c.over); err != nil {
		return nil, err
	}
	return s, nil
}

func newStore(ctx context.Context, e *Engine, name string, stored driver.Stream) (*store, error) {
	settings, err := stored.Settings(ctx)
	if err != nil {
		return nil, err
	}
	s := &store{engine: e, name: name, stored: stored, table: stored.Table(), settings: settings}
	for p := range settings.Partitions {
		s.partitions = append(s.partitions, partition{stored.Log(p), newGate()})
	}
	return s, nil
}

// Name returns the stream's name.
func (s *Stream[T]) Name() string {
	if s.unmade() {
		return ""
	}
	return s.name
}

// Settings returns what was stored with the stream when [Open] returned.
func (s *Stream[T]) Settings() Settings {
	if s.unmade() {
		return Settings{}
	}
	return publicSettings(s.settings)
}

func (s *store) checkPartition(p int) error {
	if p < 0 || p >= len(s.partitions) {
		return invalid("there is no partition %d among %d", p, len(s.partitions))
	}
	return nil
}

func (s *store) log() *slog.Logger { return s.engine.log().With("stream", s.name) }

// retry repeats f until it succeeds, meets a terminal error, or ctx ends. It
// is for work that has no caller to hand a transient fault to.
func (s *store) retry(ctx context.Context, f func() error) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := f()
		if err == nil || terminal(err) || ctx.Err() != nil {
			return err
		}
		s.log().Warn("the stream's store failed; trying again", "error", err)
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}
