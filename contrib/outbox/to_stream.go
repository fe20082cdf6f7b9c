package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/eventbus/eventbus/stream"
)

// engineTimeout bounds a call to an engine, which would otherwise wait out an outage with nothing logged.
const engineTimeout = 15 * time.Second

// appendRows is the most events in one append.
const appendRows = 1000

// ToStream relays events to the stream that has the outbox's name, which it opens with the outbox's
// configuration. It sends the bytes that Add stored, so a relay built with an older T drops no field.
// A repeat, as after a crash, is stored once within the stream's DedupeWindow.
//
// Run it in every process: one relay sends at a time, and the others stand by. It holds no connection
// while it sends. An event that is invalid, too large or undecodable is parked, and later ones pass it.
// Other failures, such as an outage or a full stream, are logged and retried for ever, in order.
//
// It returns nil when ctx ends. It returns an error if a table is missing, the engine is closed, the
// stream has another number of partitions, or another relay sends the outbox to a topic.
func (o *Outbox[T]) ToStream(ctx context.Context, e *stream.Engine) (err error) {
	if err := o.checkCall(ctx); err != nil {
		return err
	}
	defer annotate(&err, o.name, "relay")
	r, s := newRelay(o.table, o.options, "a stream"), &streamSender[T]{outbox: o, engine: e}
	if err := r.retry(ctx, "opening the stream", func() error { return s.open(ctx) }); isTerminal(err) {
		return err
	}
	return r.run(ctx, s.send)
}

type streamSender[T any] struct {
	outbox *Outbox[T]
	engine *stream.Engine
	stream *stream.Stream[[]byte] // nil until it is open, and once it has been deleted
}

func (s *streamSender[T]) open(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	c := &s.outbox.config
	s.stream, err = stream.Open(ctx, s.engine, s.outbox.name, stream.Config[[]byte]{
		Partitions: c.Partitions, Router: c.Router, Codec: storedBytes{}, MaxEvents: c.MaxEvents, MaxAge: c.MaxAge,
		DedupeWindow: c.DedupeWindow, OnFull: c.OnFull, Metadata: c.Metadata, MustExist: c.MustExist,
	})
	if errors.Is(err, stream.ErrClosed) || errors.Is(err, stream.ErrInvalid) || errors.Is(err, stream.ErrConfigMismatch) {
		return terminalError{err}
	}
	return err
}

func (s *streamSender[T]) send(ctx context.Context, batch []row) (sent int, _ error) {
	if s.stream == nil {
		if err := s.open(ctx); err != nil {
			return 0, err
		}
	}
	ms, bad := s.messages(batch)
	for len(ms) > 0 {
		// Decode the next rows while the engine stores these.
		chunk, rest := ms, batch[sent+len(ms):]
		var decoding sync.WaitGroup
		decoding.Go(func() { ms, bad = s.messages(rest) })
		n, err := s.append(ctx, chunk)
		decoding.Wait()
		if sent += n; err != nil || n < len(chunk) {
			return sent, err
		}
	}
	return sent, bad
}

// messages decodes as many of the first rows as one append takes. It stops at a bad one, and returns its poison.
func (s *streamSender[T]) messages(rows []row) ([]stream.Message[[]byte], error) {
	ms := make([]stream.Message[[]byte], min(len(rows), appendRows))
	for i := range ms {
		var err error
		if ms[i], _, err = s.outbox.decode(&rows[i]); err != nil {
			return ms[:i], err
		}
	}
	return ms, nil
}

func (s *streamSender[T]) append(ctx context.Context, ms []stream.Message[[]byte]) (int, error) {
	appending, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	receipts, err := s.stream.AppendMessages(appending, ms...)
	// With no receipts at all the messages were refused, whereas the store's errors come with a prefix.
	refused := receipts == nil && errors.Is(err, stream.ErrInvalid) || errors.Is(err, stream.ErrTooLarge)
	switch {
	case refused && len(ms) == 1:
		return 0, poison{err}
	case refused && len(receipts) == 0:
		return s.append(ctx, ms[:len(ms)/2]) // to find which
	case errors.Is(err, stream.ErrClosed):
		err = terminalError{err}
	case errors.Is(err, stream.ErrNotFound):
		s.stream = nil
	}
	return len(receipts), err
}

// storedBytes is the codec of a payload that is encoded already.
type storedBytes struct{}

func (storedBytes) Marshal(data []byte) ([]byte, error)   { return data, nil }
func (storedBytes) Unmarshal(data []byte) ([]byte, error) { return data, nil }
