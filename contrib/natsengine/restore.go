package natsengine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

// restoreIdle is how long a server waits for a chunk before it gives a restore up.
const restoreIdle = 5 * time.Second

// A restore is a [snapshotWriter] that builds a stream. No engine sees the stream until it is listed.
type restore struct {
	store   *store
	listing listing
	parts   []jetstream.StreamConfig
	table   *table

	mu        sync.Mutex
	revisions map[string]uint64 // of the keys written so far
}

// checkReadsSnapshots fails if the server cannot restore the snapshots of the given version.
func (s *store) checkReadsSnapshots(ctx context.Context, version string) error {
	own, err := s.serverVersion(ctx)
	if err == nil && versionAtLeast(version, 2, 15) && !versionAtLeast(own, 2, 15) {
		return fmt.Errorf("%w: nats-server %s cannot read the snapshots of %.32s: upgrade the target to 2.15 or later",
			stream.ErrConfigMismatch, own, version)
	}
	return err
}

// beginRestore makes way for a stream that the catalog does not list. The caller holds the restore lock.
func (s *store) beginRestore(ctx context.Context, l listing) (*restore, error) {
	l.revision = 0
	r := &restore{store: s, listing: l, parts: s.parts(l), revisions: map[string]uint64{}}
	r.table = &table{remote{client: s.client, namespace: s.root.child(l.id).table(), life: s.life}}
	if err := s.removeParts(ctx, l); err != nil { // of a restore that was cut short
		return nil, err
	}
	if r.reachesOriginal(ctx) {
		return nil, errors.New("the target is linked to a domain that holds this stream, so each would store the other's writes")
	}
	return r, s.createPart(ctx, r.parts[0])
}

// reachesOriginal reports whether a table answers on the subjects that the
// restore is about to use. The write that asks is one that any table refuses.
func (r *restore) reachesOriginal(ctx context.Context) bool {
	probe := &nats.Msg{Subject: r.table.subject(randomToken()), Header: nats.Header{headerExpected: {"1"}}}
	err := r.store.try(ctx, firstTimeout, func(ctx context.Context) error { return r.store.exchange(ctx, probe, nil) })
	return code(err) == codeWrongSequence
}

func (r *restore) writeTable(ctx context.Context, changes tableChanges) error {
	return inParallel(slices.Collect(maps.Keys(changes)), func(key string) error { return r.writeKey(ctx, key, changes[key]) })
}

func (r *restore) writeKey(ctx context.Context, key string, value []byte) (err error) {
	r.mu.Lock()
	old := r.revisions[key]
	r.mu.Unlock()
	var revision uint64
	switch {
	case len(value) > 0:
		revision, err = r.table.Swap(ctx, key, driver.Item{Revision: old, Data: value})
	case old != 0:
		err = r.table.Delete(ctx, key, old)
	}
	if errors.Is(err, driver.ErrConflict) { // An attempt whose reply was lost may have stored it.
		var item driver.Item
		if item, err = r.table.Get(ctx, key); err == nil && !bytes.Equal(item.Data, value) {
			err = errors.New("something else is writing this stream to the target")
		}
		revision = item.Revision
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revisions[key] = revision
	return err
}

func (r *restore) writeLog(ctx context.Context, partition int, header logHeader, chunks iter.Seq2[[]byte, error]) error {
	s := r.store
	header.Config.Replicas, header.Config.Placement = s.replicas, nil
	restored := remote{namespace: s.root.child(r.listing.id).log(partition)}
	restored.setOpen(&header.Config) // The original may have been closed for a change of its limit.
	if s.maxBytes > 0 {
		if header.State.Bytes > uint64(s.maxBytes) { // The server would drop the oldest events.
			return fmt.Errorf("it holds %d bytes, and the target allows %d: raise WithMaxBytes", header.State.Bytes, s.maxBytes)
		}
		header.Config.MaxBytes = s.maxBytes
	}
	var answer struct {
		Subject string `json:"deliver_subject"`
	}
	err := s.transferStep(ctx, restoreTimeout, func(ctx context.Context) error {
		return s.ask(ctx, "STREAM.RESTORE."+r.parts[1+partition].Name, header, &answer)
	})
	if err != nil {
		return s.explainRefusal(err)
	}
	for chunk, err := range chunks {
		if err == nil {
			err = r.sendChunk(ctx, answer.Subject, chunk)
		}
		if err != nil {
			r.breakOff(answer.Subject)
			return err
		}
	}
	return r.sendChunk(ctx, answer.Subject, nil)
}

// breakOff ends a log's restore early. A server left to time out might create the log after its removal.
func (r *restore) breakOff(subject string) {
	_ = r.store.try(context.Background(), restoreIdle, func(ctx context.Context) error {
		if err := r.store.snapshotsDenied(subject); err != nil {
			return err
		}
		return r.store.exchange(ctx, &nats.Msg{Subject: subject}, nil)
	})
}

// sendChunk repeats a chunk that nobody heard, as the news of a restore can
// reach the client before it reaches the client's node. No other is safe to repeat.
func (r *restore) sendChunk(ctx context.Context, subject string, data []byte) error {
	s := r.store
	return s.transferStep(ctx, restoreTimeout, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(firstTimeout, func() {
			if s.conn.FlushWithContext(ctx) == nil && s.snapshotsDenied(subject) != nil {
				cancel()
			}
		}).Stop()
		for start := time.Now(); ; sleep(ctx, maxPause) {
			err := s.exchange(ctx, &nats.Msg{Subject: subject, Data: data}, nil)
			if !errors.Is(err, nats.ErrNoResponders) || time.Since(start) >= restoreIdle {
				return cmp.Or(s.snapshotsDenied(subject), err)
			}
		}
	})
}
