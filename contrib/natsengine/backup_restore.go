package natsengine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

// finishTimeout bounds the listing of a restored stream, or its removal, which go on after the caller has given up.
const finishTimeout = 30 * time.Second

func (s *store) Restore(ctx context.Context, r io.Reader, names []string) error {
	ctx, release := s.life.bound(ctx)
	defer release()
	err := s.restoreFrom(ctx, r, names)
	if closed := s.life.err(); err != nil && closed != nil && !errors.Is(err, closed) {
		return fmt.Errorf("%w (%s)", closed, err.Error())
	}
	return err
}

func (s *store) restoreFrom(ctx context.Context, r io.Reader, names []string) error {
	spool, err := newSpool()
	if err != nil {
		return err
	}
	defer spool.close()
	a, err := readArchive(ctx, r, spool)
	if err != nil {
		return err
	}
	var m manifest
	if err := a.decode(manifestName, &m); err != nil {
		return err
	}
	if m.Prefix != string(s.root) {
		return fmt.Errorf("%w: the backup has the prefix %.32q, and the engine has %q", stream.ErrConfigMismatch, m.Prefix, s.root)
	}
	listings, err := m.listings(a, names)
	if err != nil {
		return err
	}
	if err := s.checkReadsSnapshots(ctx, m.Server); err != nil {
		return err
	}
	return s.withRestoreLock(ctx, func(ctx, held context.Context) error {
		if err := s.checkAbsent(ctx, listings); err != nil {
			return err
		}
		for i, l := range listings {
			if err := s.replay(ctx, a, l); err != nil {
				return errors.Join(fmt.Errorf("stream %q: %w", l.name, err), s.discard(held, listings[:i+1]))
			}
		}
		return s.listRestored(held, listings)
	})
}

var validID = regexp.MustCompile(`^[a-z2-7]{12}$`)

// listings returns those of the named streams, or of all.
func (m manifest) listings(a archive, names []string) (listings []listing, err error) {
	if len(names) == 0 {
		for _, escaped := range slices.Sorted(maps.Keys(m.Streams)) {
			names = append(names, unescape(escaped))
		}
	}
	seen := map[string]bool{}
	for _, name := range names {
		id, ok := m.Streams[url.QueryEscape(name)]
		if !ok {
			return nil, fmt.Errorf("%w: the backup has no stream %q", driver.ErrNotFound, name)
		}
		var record json.RawMessage
		if err := a.decode(recordName(id), &record); err != nil {
			return nil, err
		}
		l := listing{name: name}
		if l.id, l.settings, err = decodeRecord(record); err != nil {
			return nil, badBackup("stream %q: %v", name, err)
		}
		if l.id != id || !validID.MatchString(id) || seen[id] || name == "" || len(name) > driver.MaxName {
			return nil, badBackup("the backup's manifest is damaged at stream %.*q", driver.MaxName, name)
		}
		seen[id], listings = true, append(listings, l)
	}
	return listings, nil
}

// checkAbsent fails if the catalog has any of the names, or any of the IDs, whose parts a restore would remove.
func (s *store) checkAbsent(ctx context.Context, listings []listing) error {
	names, err := s.List(ctx)
	if err != nil {
		return err
	}
	slices.Sort(names)
	var taken []string
	for _, name := range names {
		existing, err := s.lookUp(ctx, name)
		if errors.Is(err, driver.ErrNotFound) {
			continue
		}
		if ctx.Err() != nil {
			return interrupted(ctx, nil)
		}
		// A record that does not decode has no ID, and still takes its name.
		if slices.ContainsFunc(listings, func(l listing) bool { return l.name == name || l.id == existing.id }) {
			taken = append(taken, name)
		}
	}
	if len(taken) > 0 {
		return fmt.Errorf("%w: %q; a restore replaces no stream, so delete those, or name only others", driver.ErrExists, taken)
	}
	return nil
}

// replay builds a stream from an archive, on all its replicas, and leaves it unlisted.
func (s *store) replay(ctx context.Context, a archive, l listing) error {
	r, err := s.beginRestore(ctx, l)
	if err != nil {
		return err
	}
	for n := 0; n == 0 || a[changesName(l.id, n)] != nil; n++ {
		var changes tableChanges
		if err = a.decode(changesName(l.id, n), &changes); err == nil {
			err = r.writeTable(ctx, changes)
		}
		if err != nil {
			return fmt.Errorf("groups: %w", err)
		}
	}
	for p := range l.settings.Partitions {
		if err := r.replayLog(ctx, a, p); err != nil {
			return fmt.Errorf("partition %d: %w", p, err)
		}
	}
	return r.awaitReplicas(ctx)
}

func (r *restore) replayLog(ctx context.Context, a archive, partition int) error {
	var header logHeader
	if err := a.decode(headerName(r.listing.id, partition), &header); err != nil {
		return err
	}
	snapshot, err := a.open(snapshotName(r.listing.id, partition))
	if err != nil {
		return err
	}
	header.Config = withLimitsOf(r.parts[1+partition], header.Config)
	if r.store.loadLog == nil {
		return r.writeLog(ctx, partition, header, restoreChunks(snapshot, r.store.replicas))
	}
	config, err := json.Marshal(header.Config)
	if err != nil {
		return err
	}
	err = r.store.loadLog(config, contextReader{ctx, snapshot}, func() error {
		// The outcome must be known, as the server cannot be asked to delete files that it has not opened.
		return r.store.transferStep(context.WithoutCancel(ctx), restoreTimeout, func(ctx context.Context) error {
			return r.store.ask(ctx, "STREAM.CREATE."+header.Config.Name, header.Config, nil)
		})
	})
	return cmp.Or(ctx.Err(), err)
}

// withLimitsOf gives a log the limits under which its events were held. A file decides nothing else about a JetStream stream.
func withLimitsOf(c, original jetstream.StreamConfig) jetstream.StreamConfig {
	c.MaxMsgs, c.Discard, c.MaxAge, c.Duplicates = original.MaxMsgs, original.Discard, original.MaxAge, original.Duplicates
	return c
}

// discard removes the parts of streams that were never listed. It gives up at the first that will not go.
func (s *store) discard(held context.Context, listings []listing) error {
	for _, l := range listings {
		ctx, cancel := context.WithTimeout(held, finishTimeout)
		err := s.removeParts(ctx, l)
		cancel()
		if err != nil {
			// The cause is not wrapped, as it is not why the restore failed.
			return fmt.Errorf("unlisted parts of stream %q may take up room until it is restored again (%s)", l.name, err.Error())
		}
	}
	return nil
}

// listRestored makes the streams appear, up to the first that it cannot.
func (s *store) listRestored(held context.Context, listings []listing) error {
	var restored []string
	for i, l := range listings {
		ctx, cancel := context.WithTimeout(held, finishTimeout)
		err := s.listOnce(ctx, l)
		cancel()
		if err == nil {
			restored = append(restored, l.name)
			continue
		}
		unlisted := listings[i:]
		if !errors.Is(err, driver.ErrExists) { // This listing may have been written.
			unlisted = unlisted[1:]
		}
		return errors.Join(fmt.Errorf("stream %q: %w; only these were restored: %q", l.name, err, restored), s.discard(held, unlisted))
	}
	return nil
}

// listOnce writes a new listing, or returns ErrExists if another stream has the name.
func (s *store) listOnce(ctx context.Context, l listing) error {
	if err := s.putListing(ctx, l); !errors.Is(err, driver.ErrConflict) {
		return err
	}
	winner, err := s.lookUp(ctx, l.name) // It may be an attempt whose reply was lost.
	if err == nil && winner.id != l.id {
		return driver.ErrExists
	}
	return err
}
