package natsengine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// transferTimeout bounds each step of a snapshot or a restore. The last includes
// the target's check of everything that it was sent.
const transferTimeout = 10 * time.Minute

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
	err = s.transferStep(ctx, func(ctx context.Context) error { return s.ask(ctx, "STREAM.SNAPSHOT."+l.stream(), request, &header) })
	if err != nil {
		return err
	}
	if header.State.LastSeq < before.Next {
		return errors.New("the snapshot came from a former leader, and lacks events: try again")
	}
	return w.writeLog(ctx, partition, header, func(yield func([]byte, error) bool) {
		for {
			data, err := s.receiveChunk(ctx, inbox)
			if err == nil && len(data) == 0 || !yield(data, err) || err != nil {
				return
			}
		}
	})
}

// receiveChunk returns the next chunk, which at the end is empty, and lets the server send another.
func (s *store) receiveChunk(ctx context.Context, inbox *nats.Subscription) (data []byte, err error) {
	err = s.transferStep(ctx, func(ctx context.Context) error {
		chunk, err := inbox.NextMsgWithContext(ctx)
		if err != nil {
			return sendError(err)
		}
		if status := chunk.Header.Get("Status"); status != "" && status != "204" {
			if err := s.snapshotsDenied("$JS.SNAPSHOT.ACK."); err != nil {
				return err
			}
			return fmt.Errorf("the snapshot failed: %s", chunk.Header.Get("Description"))
		}
		if data = chunk.Data; chunk.Reply == "" {
			return nil
		}
		return sendError(chunk.Respond(nil))
	})
	return data, err
}

// transferStep makes the one attempt that a step of a snapshot or a restore allows.
func (s *store) transferStep(ctx context.Context, f attempt) error {
	if err := s.try(ctx, transferTimeout, f); ctx.Err() == nil {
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
