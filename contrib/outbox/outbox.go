// Package outbox makes events agree with a SQL database. [Outbox.Add] stores an event in the
// transaction that causes it, so that both commit or neither does. A relay, [Outbox.ToStream] or
// [Outbox.ToTopic], then sends it on at least once. On the other side, [Once] makes a handler's
// effect on the database happen once however often its event arrives.
//
// The package works with PostgreSQL and SQLite, through any driver for [database/sql]. It creates no
// table: put [Dialect.Schema] in your migrations.
//
// # Order
//
// Events of one outbox are sent in order within a transaction, and between transactions that do not
// overlap. A transaction that commits late is not skipped, and nobody waits for it.
//
// # SQLite
//
// A relay writes to the database too, and SQLite has one writer at a time. Either call
// SetMaxOpenConns(1), or give connections a busy timeout and immediate transactions. Otherwise your
// own statements can fail with "database is locked", and a relay warns of that when it starts.
//
// # Tracing
//
// In a program that imports contrib/otelbus, Add stores the trace of its context in the event's
// headers, and both relays continue it.
package outbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/staging"
	"github.com/eventbus/eventbus/stream"
)

// An Execer is a transaction, such as a [*sql.Tx]. Adapt one of another library by forwarding the
// query and its arguments. The result is not used, and may be nil.
type Execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

// An Outbox is a named queue of events in a database. It is safe for concurrent use, and any number
// of processes may share one.
type Outbox[T any] struct {
	table
	options
	config stream.Config[T]
	codec  staging.Codec[T]
}

// An Option configures an [Outbox].
type Option func(*options)

type options struct {
	poll   time.Duration
	logger *slog.Logger // nil means the default at the time of logging
}

// WithPoll sets how often an idle relay looks for events: every 100 ms by default. It must be positive.
// A relay that dies is replaced after 50 times as long, but at least 1 s and at most 15 s.
func WithPoll(d time.Duration) Option { return func(o *options) { o.poll = d } }

// WithLogger sets where a relay reports retries and parked events. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(o *options) { o.logger = l } }

// New returns the outbox of that name, without touching the database. A name is UTF-8 text with no
// NUL, not blank, and up to 255 bytes.
//
// The configuration is that of the stream of the same name, and is checked as [stream.Open] does on a
// durable engine. [Outbox.ToTopic] needs only its Validate and Codec.
func New[T any](db *sql.DB, d Dialect, name string, c stream.Config[T], opts ...Option) (_ *Outbox[T], err error) {
	defer annotate(&err, name, "new")
	o := &Outbox[T]{table: table{database{db, d}, name}, options: options{poll: 100 * time.Millisecond}, config: c}
	for _, opt := range opts {
		if opt != nil {
			opt(&o.options)
		}
	}
	if err := o.check(name); err != nil {
		return nil, err
	}
	if o.poll <= 0 {
		return nil, invalid("WithPoll is %v, and must be positive", o.poll)
	}
	codec, err := staging.NewCodec(name, c)
	if err != nil {
		return nil, err
	}
	o.codec = codec.(staging.Codec[T])
	return o, nil
}

// Add stores messages in tx, to be sent if it commits. It validates and encodes them as an append
// does, and stores none if any is refused. A message with no ID gets a random one, and one with no
// time gets the present. After an error, roll tx back.
//
// A [*sql.DB] is [stream.ErrInvalid]: it would commit the event apart from its cause.
func (o *Outbox[T]) Add(ctx context.Context, tx Execer, ms ...stream.Message[T]) (err error) {
	if err := o.checkCall(ctx); err != nil {
		return err
	}
	defer annotate(&err, o.name, "add")
	if err := checkTransaction(tx); err != nil {
		return err
	}
	entries := make([]driver.Entry, len(ms))
	for i, m := range ms {
		if entries[i], err = o.encode(ctx, m); err != nil {
			if len(ms) > 1 {
				err = fmt.Errorf("message %d: %w", i, err)
			}
			return err
		}
	}
	return o.insert(ctx, tx, entries)
}

func checkTransaction(tx Execer) error {
	if tx == nil || tx == (*sql.Tx)(nil) {
		return invalid("nil transaction")
	}
	// The method also gives away a type that embeds a *sql.DB.
	if _, isPool := tx.(interface{ SetMaxOpenConns(int) }); isPool {
		return invalid("a *sql.DB is not a transaction: pass the *sql.Tx that makes the change")
	}
	return nil
}

func (o *Outbox[T]) encode(ctx context.Context, m stream.Message[T]) (driver.Entry, error) {
	e := driver.Entry{Key: m.Key, ID: m.ID, Time: m.Time, Headers: m.Headers}
	if err := o.codec.Encode(ctx, &e, m.Value); err != nil {
		return e, err
	}
	if e.ID == "" {
		e.ID = rand.Text()
	}
	traced := map[string]string{}
	maps.Copy(traced, e.Headers)
	if staging.InjectTrace(ctx, traced); o.codec.CheckHeaders(traced) == nil {
		e.Headers = traced
	}
	return e, nil
}

// decode returns a row's event both as it is stored and as a T. Its error is a poison.
func (o *Outbox[T]) decode(r *row) (m stream.Message[[]byte], v T, err error) {
	if m, err = r.message(); err == nil {
		v, err = o.codec.Decode(m.Value)
	}
	if err != nil {
		return m, v, poison{err}
	}
	return m, v, nil
}

// Stats describe the committed events of one outbox.
type Stats struct {
	Pending int       // waiting to be sent
	Parked  int       // set aside until [Outbox.Unpark]
	Oldest  time.Time // when the oldest pending event was added; zero if there is none
}

// Stats counts the outbox's events. Its cost grows with their number.
func (o *Outbox[T]) Stats(ctx context.Context) (_ Stats, err error) {
	if err := o.checkCall(ctx); err != nil {
		return Stats{}, err
	}
	defer annotate(&err, o.name, "stats")
	return o.count(ctx)
}

// Unpark makes every parked event pending again, ahead of those added after it, and returns how many
// there were. Call it once their cause is mended: any that fail as before are parked again.
func (o *Outbox[T]) Unpark(ctx context.Context) (_ int, err error) {
	if err := o.checkCall(ctx); err != nil {
		return 0, err
	}
	defer annotate(&err, o.name, "unpark")
	return o.unpark(ctx)
}

func (o *Outbox[T]) checkCall(ctx context.Context) error {
	switch {
	case o == nil || o.codec == nil:
		return invalid("the outbox is nil or was not made by New")
	case ctx == nil:
		return errNilContext
	}
	return nil
}
