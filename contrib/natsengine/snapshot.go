package natsengine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// snapshotTimeout is how long a server may be silent during a snapshot before it is taken for dead.
	snapshotTimeout = time.Minute
	// restoreTimeout bounds each step of a restore. The last includes the target's check of everything that it was sent.
	restoreTimeout = 10 * time.Minute
)

var errChunkLost = errors.New("part of the snapshot was lost on its way: try again")

// A snapshotWriter receives a snapshot of one stream: its table, in one or more
// calls, and then each log.
type snapshotWriter interface {
	writeTable(ctx context.Context, changes tableChanges) error
	// writeLog must not pause between chunks: the server gives up after five seconds.
	writeLog(ctx context.Context, partition int, header logHeader, chunks iter.Seq2[[]byte, error]) error
}

// A logHeader is the server's description of a log's snapshot, which a restore begins with.
type logHeader struct {
	Config jetstream.StreamConfig `json:"config"`
	State  jetstream.StreamState  `json:"state"`
}

// snapshot writes a stream, which may be in use, to w. The table goes first, so
// that no group's position lies beyond its log.
func (s *store) snapshot(ctx context.Context, l listing, w snapshotWriter) error {
	st := s.handle(l)
	if err := snapshotTable(ctx, st.table, w); err != nil {
		return fmt.Errorf("groups: %w", err)
	}
	for p, log := range st.logs {
		if err := s.snapshotLog(ctx, log, p, w); err != nil {
			return fmt.Errorf("partition %d: %w", p, err)
		}
	}
	return nil
}

// snapshotLog passes on the server's own snapshot, which alone keeps offsets and times.
func (s *store) snapshotLog(ctx context.Context, l *log, partition int, w snapshotWriter) error {
	before, err := l.Bounds(ctx)
	if err != nil {
		return err
	}
	inbox, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return sendError(err)
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.

	request := struct {
		Subject     string `json:"deliver_subject"`
		NoConsumers bool   `json:"no_consumers"`
	}{inbox.Subject, true}
	var header logHeader
	receiver := chunkReceiver{store: s, inbox: inbox, reconnects: s.conn.Stats().Reconnects}
	err = s.transferStep(ctx, snapshotTimeout, func(ctx context.Context) error {
		return s.ask(ctx, "STREAM.SNAPSHOT."+l.stream(), request, &header)
	})
	if err != nil {
		return err
	}
	if header.State.LastSeq < before.Next {
		return errors.New("the snapshot came from a former leader, and lacks events: try again")
	}
	return w.writeLog(ctx, partition, header, func(yield func([]byte, error) bool) {
		for {
			data, err := receiver.next(ctx)
			if err == nil && len(data) == 0 || !yield(data, err) || err != nil {
				return
			}
		}
	})
}

// A chunkReceiver takes a snapshot from the server. That sends each chunk once, so a loss must be noticed here.
type chunkReceiver struct {
	store      *store
	inbox      *nats.Subscription
	reconnects uint64 // of the connection, before the snapshot
	received   int
}

// next returns the next chunk, which at the end is empty, and lets the server send another.
func (r *chunkReceiver) next(ctx context.Context) (data []byte, err error) {
	s := r.store
	err = s.transferStep(ctx, snapshotTimeout, func(ctx context.Context) error {
		chunk, err := r.inbox.NextMsgWithContext(ctx)
		if err != nil {
			return sendError(err)
		}
		if status := chunk.Header.Get("Status"); status != "" && status != "204" {
			if err := s.snapshotsDenied("$JS.SNAPSHOT.ACK."); err != nil {
				return err
			}
			return fmt.Errorf("the snapshot failed: %s", chunk.Header.Get("Description"))
		}
		if s.conn.Stats().Reconnects != r.reconnects {
			return errChunkLost
		}
		if data = chunk.Data; chunk.Reply == "" {
			return nil
		}
		if r.received++; !strings.HasSuffix(chunk.Reply, "."+strconv.Itoa(r.received)) {
			return errChunkLost
		}
		return sendError(chunk.Respond(nil))
	})
	return data, err
}

// transferStep makes the one attempt that a step of a snapshot or a restore allows.
func (s *store) transferStep(ctx context.Context, timeout time.Duration, f attempt) error {
	if err := s.try(ctx, timeout, f); ctx.Err() == nil {
		return err
	}
	return ctx.Err()
}

// snapshotsDenied returns an error if the server has refused a publish to the
// subject. It tells the connection of that, and leaves the request unanswered.
func (s *store) snapshotsDenied(subject string) error {
	if err := s.conn.LastError(); errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), subject) {
		return fmt.Errorf("the user needs permission to publish to $JS.SNAPSHOT.>: %w", err)
	}
	return nil
}
