package natsengine

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

const (
	maxBatch      = 1000            // the server's default limit on an atomic batch
	maxBatchBytes = windowBytes / 2 // before its last event

	// stagingCost is roughly what a stream with one replica spends on any
	// atomic batch, which it first writes to files of its own.
	stagingCost = 3 * time.Millisecond
)

var errUnknowable = errors.New("a reply was lost, and the partition has since let go of the place where the events would be; they may have been stored")

// A writer stores events in a log at most once, however often it sends them.
//
// It publishes on a subject that nothing else uses, one write at a time, and
// each write names the subject's last sequence. So the server refuses a second
// copy, and the subject's last message tells whether a write whose reply was
// lost took effect. Unlike a generated message ID, this has no time limit and
// leaves the dedupe window to the user's IDs.
type writer struct {
	log     *remote
	staged  bool          // batches have a stagingCost
	latency time.Duration // of a single event, smoothed
	limit   int           // events in one write; falls when the server refuses a batch

	token     string // ends the subject
	confirmed uint64 // the last sequence known to have been stored on it
	expected  uint64 // the same, or 0 once that message has been trimmed
	batches   uint64

	// Whether the write in progress, and the one last confirmed, end in an event beyond maxFindable.
	writingLarge, confirmedLarge bool
}

// A receipt covers the first count events of a write.
type receipt struct {
	first     uint64 // offset
	count     int
	duplicate bool
}

func newWriter(log *remote, replicas int) *writer {
	return &writer{log: log, staged: replicas == 1, latency: stagingCost, limit: maxBatch, token: randomToken()}
}

// batchSize returns how many of the waiting events the next write should take.
func (w *writer) batchSize(waiting int) int {
	n := min(waiting, w.limit)
	if w.staged && time.Duration(n)*w.latency < stagingCost {
		return 1
	}
	return n
}

// write stores all of events or none. If the server objects to a batch only as
// a batch, it returns no receipt and no error, and batchSize falls, down to the
// single event that gets an answer of its own. It reports each failed attempt to onFault.
func (w *writer) write(ctx context.Context, events []event, onFault func(error)) (stored receipt, err error) {
	var unanswered time.Time // when the first attempt of unknown outcome was sent
	w.writingLarge = events[len(events)-1].size() > maxFindable
	err = w.log.doWrite(ctx, func(ctx context.Context) error {
		if stored, err = w.try(ctx, events, &unanswered); transient(err) {
			onFault(err)
		}
		return err
	})
	if !unanswered.IsZero() && (err != nil || stored.duplicate) {
		// An attempt may still be on its way, and must not pass for a later write.
		w.token, w.confirmed, w.expected = randomToken(), 0, 0
	}
	switch {
	case err == nil && stored.duplicate:
		w.limit = 1
	case err == nil:
		w.limit = min(2*w.limit, maxBatch)
	case len(events) > 1 && refusedAsBatch(err):
		w.limit, err = max(1, len(events)/4), nil
	case full(err):
		w.limit, err = 1, driver.ErrFull
	}
	return stored, err
}

func refusedAsBatch(err error) bool {
	switch code(err) {
	case codeBatchHasDuplicate, codeBatchIncomplete, codeBatchTooLarge:
		return true
	}
	return full(err) || errors.Is(err, driver.ErrTooLarge)
}

// full tells a log at its limit of events or bytes from the other failures that share its code.
func full(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == codeStoreFailed &&
		(strings.Contains(refusal.Description, "maximum messages exceeded") || strings.Contains(refusal.Description, "maximum bytes exceeded"))
}

func (w *writer) try(ctx context.Context, events []event, unanswered *time.Time) (receipt, error) {
	for {
		if !unanswered.IsZero() {
			if stored, err := w.trace(ctx, len(events), *unanswered); err != nil || stored.count > 0 {
				return stored, err
			}
		}
		sent := time.Now()
		ack, err := w.send(ctx, events)
		switch {
		case err == nil && !ack.Duplicate:
			if len(events) == 1 {
				w.latency += (min(time.Since(sent), stagingCost) - w.latency) / 8
			}
			return w.confirm(ack.Sequence, len(events)), nil
		case transient(err):
			if unanswered.IsZero() && errors.Is(err, errNoAnswer) {
				*unanswered = sent
			}
			return receipt{}, err
		case code(err) == codeWrongSequence && unanswered.IsZero():
			last, err := w.last(ctx)
			if err != nil {
				return receipt{}, err
			}
			w.expected = last.Sequence
			continue
		case code(err) == codeWrongSequence:
			continue
		case code(err) == codeBatchIncomplete && !unanswered.IsZero():
			// Splitting the batch now would let a late attempt in beside its parts.
			return receipt{}, errNoAnswer
		case !unanswered.IsZero():
			// What the server objects to may be an earlier attempt, which landed just now.
			if stored, err := w.trace(ctx, len(events), *unanswered); err != nil || stored.count > 0 {
				return stored, err
			}
		}
		if err != nil {
			return receipt{}, err
		}
		return receipt{first: ack.Sequence - 1, count: 1, duplicate: true}, nil
	}
}

func (w *writer) confirm(last uint64, count int) receipt {
	w.confirmed, w.expected, w.confirmedLarge = last, last, w.writingLarge
	return receipt{first: last - uint64(count), count: count}
}

// last returns the last message on the writer's subject, or only its sequence if it may be large.
func (w *writer) last(ctx context.Context) (storedMessage, error) {
	if w.writingLarge || w.confirmedLarge {
		sequence, err := w.log.lastSequence(ctx, w.log.subject(w.token))
		return storedMessage{Sequence: sequence}, err
	}
	return w.log.find(ctx, query{LastOn: w.log.subject(w.token)})
}

// trace returns the receipt of a write that went unanswered, or no receipt if
// it has not been stored.
func (w *writer) trace(ctx context.Context, count int, sent time.Time) (receipt, error) {
	last, err := w.last(ctx)
	if err != nil {
		return receipt{}, err
	}
	if last.Sequence > w.confirmed {
		if header, _ := nats.DecodeHeadersMsg(last.Header); count > 1 && last.Header != nil && header.Get(headerBatchCommit) == "" {
			return receipt{}, fmt.Errorf("the server stored only part of a batch in %s; see its log", w.log.stream())
		}
		return w.confirm(last.Sequence, count), nil
	}
	if w.expected = last.Sequence; last.Sequence > 0 {
		return receipt{}, nil
	}
	// An empty subject proves nothing if the log has let go of anything stored since.
	i, err := w.log.info(ctx, infoRequest{})
	if err != nil {
		return receipt{}, err
	}
	oldest := i.State.FirstTime
	if i.State.Msgs == 0 {
		oldest = i.State.LastTime
	}
	if i.State.FirstSeq > w.confirmed+1 && i.TimeStamp.Sub(oldest) < time.Since(sent) {
		return receipt{}, errUnknowable
	}
	return receipt{}, nil
}

// send publishes one event, or several as an atomic batch, which only the last answers for.
func (w *writer) send(ctx context.Context, events []event) (jetstream.PubAck, error) {
	size := 0
	for i := range events {
		size += events[i].size() + framing
	}
	if err := w.log.window.admit(ctx, size); err != nil {
		return jetstream.PubAck{}, err
	}
	m := nats.NewMsg(w.log.subject(w.token))
	m.Header.Set(headerExpected, strconv.FormatUint(w.expected, 10))
	if len(events) == 1 {
		events[0].fill(m)
		return w.log.publish(ctx, m)
	}
	w.batches++
	m.Header.Set(headerBatchID, w.token+strconv.FormatUint(w.batches, 36))
	for i := 0; ; i++ {
		events[i].fill(m)
		setHeader(m.Header, headerBatchIndex, strconv.Itoa(i+1))
		if i == len(events)-1 {
			m.Header.Set(headerBatchCommit, "1")
			return w.log.publish(ctx, m)
		}
		if err := w.log.conn.PublishMsg(m); err != nil {
			return jetstream.PubAck{}, sendError(err)
		}
		m.Header.Del(headerExpected)
	}
}
