package natsengine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/natsconfig"
)

const (
	// transferTimeout bounds each step of a transfer. The last includes the
	// target's check of everything that it was sent.
	transferTimeout = 10 * time.Minute
	// restoreIdle is how long a server waits for a chunk before it gives a restore up.
	restoreIdle = 5 * time.Second
)

var errOutOfDate = errors.New("the target holds an earlier copy, which lacks later events; delete it there to copy it anew")

// Copy copies every stream from one server or cluster to another, with its
// events at their offsets and times, its groups, their positions and their dead
// letters. It serves for a backup or a move. [WithPrefix] holds for both sides,
// and [WithReplicas] for the target.
//
// The source is only read. If it is in use, the copy of a group may lag the
// copy of the events, and then handles some again. A stream appears on the
// target once all its replicas hold it. If Copy is cut short, call it again.
//
// Copy never changes a stream that the target has. It passes over an earlier
// copy, and if that ends before the source does, says so in its error once the
// other streams are copied. It stops at a name that another stream has there.
func Copy(ctx context.Context, from, to *nats.Conn, opts ...Option) error {
	config, err := configure(opts)
	if err != nil {
		return err
	}
	source, names, err := openSource(ctx, from, config.Prefix)
	if err != nil {
		return fmt.Errorf("natsengine: copy: source: %w", err)
	}
	target, err := connect(ctx, to, config)
	if err == nil {
		err = target.ensureCatalog(ctx)
	}
	if err != nil {
		return fmt.Errorf("natsengine: copy: target: %w", err)
	}
	var errs []error
	for _, name := range names {
		if err := copyStream(ctx, source, target, name); err != nil {
			errs = append(errs, fmt.Errorf("natsengine: copy stream %q: %w", name, err))
			if !errors.Is(err, errOutOfDate) {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func openSource(ctx context.Context, conn *nats.Conn, prefix string) (*store, []string, error) {
	s, err := connect(ctx, conn, natsconfig.Config{Prefix: prefix})
	if err != nil {
		return nil, nil, err
	}
	err = s.catalog.do(ctx, func(ctx context.Context) error {
		_, err := s.checkCatalog(ctx)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	names, err := s.List(ctx)
	return s, names, err
}

func copyStream(ctx context.Context, source, target *store, name string) error {
	l, err := source.lookUp(ctx, name)
	if err != nil {
		return err
	}
	switch existing, err := target.lookUp(ctx, name); {
	case err == nil && existing.id == l.id:
		return checkUpToDate(ctx, source.handle(l), target.handle(existing))
	case err == nil:
		return errors.New("the target has another stream of that name")
	case !errors.Is(err, driver.ErrNotFound):
		return err
	}
	if err := target.removeParts(ctx, l); err != nil { // of a copy that was cut short
		return err
	}
	// The table goes first, so that no group's position lies beyond its log.
	for _, part := range target.parts(l) {
		if err := transfer(ctx, source, target, part.Name); err != nil {
			return fmt.Errorf("JetStream stream %s: %w", part.Name, err)
		}
	}
	if err := inParallel(target.parts(l), func(part jetstream.StreamConfig) error { return target.awaitReplicas(ctx, part) }); err != nil {
		return err
	}
	l.revision = 0
	return target.enter(ctx, l)
}

// checkUpToDate compares where the partitions of a stream and of its copy end.
func checkUpToDate(ctx context.Context, original, copied *storedStream) error {
	return inParallel(original.logs, func(l *log) error {
		want, err := l.Bounds(ctx)
		if err != nil {
			return err
		}
		got, err := copied.logs[slices.Index(original.logs, l)].Bounds(ctx)
		if err == nil && got.Next < want.Next {
			return errOutOfDate
		}
		return err
	})
}

// awaitReplicas waits for the followers of a restored stream, which at first only its leader holds.
func (s *store) awaitReplicas(ctx context.Context, part jetstream.StreamConfig) error {
	return s.retry(ctx, s.api, func(ctx context.Context) error {
		var i jetstream.StreamInfo
		if err := s.ask(ctx, "STREAM.INFO."+part.Name, nil, &i); err != nil || part.Replicas == 1 {
			return err
		}
		behind := func(p *jetstream.PeerInfo) bool { return !p.Current }
		if i.Cluster == nil || i.Cluster.Leader == "" || slices.ContainsFunc(i.Cluster.Replicas, behind) {
			return errCatchingUp
		}
		return nil
	})
}

// transfer feeds the source's snapshot of a JetStream stream to a restore on the target.
func transfer(ctx context.Context, source, target *store, name string) error {
	chunks, err := source.conn.SubscribeSync(source.conn.NewInbox())
	if err != nil {
		return sendError(err)
	}
	defer chunks.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.

	step := func(f attempt) error {
		if err := target.try(ctx, transferTimeout, f); ctx.Err() == nil {
			return err
		}
		return ctx.Err()
	}
	var restore struct {
		Subject string `json:"deliver_subject"`
	}
	err = step(func(ctx context.Context) error {
		request := struct {
			Subject     string `json:"deliver_subject"`
			NoConsumers bool   `json:"no_consumers"`
		}{chunks.Subject, true}
		var snapshot struct {
			Config jetstream.StreamConfig `json:"config"`
			State  json.RawMessage        `json:"state"`
		}
		if err := source.ask(ctx, "STREAM.SNAPSHOT."+name, request, &snapshot); err != nil {
			return err
		}
		snapshot.Config.Replicas, snapshot.Config.Placement = target.replicas, nil
		return target.ask(ctx, "STREAM.RESTORE."+name, snapshot, &restore)
	})
	for last := false; err == nil && !last; {
		err = step(func(ctx context.Context) error {
			chunk, err := chunks.NextMsgWithContext(ctx)
			if err != nil {
				return sendError(err)
			}
			last = len(chunk.Data) == 0
			if status := chunk.Header.Get("Status"); status != "" && status != "204" {
				return fmt.Errorf("the snapshot failed: %s", chunk.Header.Get("Description"))
			}
			if err := target.sendChunk(ctx, restore.Subject, chunk.Data); err != nil || chunk.Reply == "" {
				return err
			}
			return sendError(chunk.Respond(nil))
		})
	}
	return err
}

// sendChunk repeats a chunk that nobody heard, as the news of a restore can
// reach the client before it reaches the client's node. No other is safe to repeat.
func (s *store) sendChunk(ctx context.Context, subject string, data []byte) error {
	for start := time.Now(); ; sleep(ctx, maxPause) {
		err := s.exchange(ctx, &nats.Msg{Subject: subject, Data: data}, nil)
		if !errors.Is(err, nats.ErrNoResponders) || time.Since(start) >= restoreIdle {
			return err
		}
	}
}
