package natsengine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/backupfile"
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
	spool, err := backupfile.NewSpool()
	if err != nil {
		return err
	}
	defer spool.Close()
	file, err := backupfile.Read(ctx, r, spool)
	if err != nil {
		return err
	}
	if file.Prefix != string(s.root) {
		return fmt.Errorf("%w: the backup has the prefix %.32q, and the engine has %q", stream.ErrConfigMismatch, file.Prefix, s.root)
	}
	listings, err := readListings(file, names)
	if err != nil {
		return err
	}
	if err := s.checkReadsSnapshots(ctx, file.Server); err != nil {
		return err
	}
	noticed, err := s.deletionsNoticedBy(ctx)
	if err != nil {
		return err
	}
	return s.withRestoreLock(ctx, func(ctx, held context.Context) error {
		if err := s.checkAbsent(ctx, listings); err != nil {
			return err
		}
		sleep(ctx, time.Until(noticed))
		for i, l := range listings {
			if err := s.replay(ctx, file, l); err != nil {
				return errors.Join(fmt.Errorf("stream %q: %w", l.name, err), s.discard(held, listings[:i+1]))
			}
		}
		return s.listRestored(held, listings)
	})
}

// deletionsNoticedBy returns when members in other processes will have learnt of the latest deletion. One that
// missed it would take the restored stream for its own, and carry on from a later place than the backup's.
func (s *store) deletionsNoticedBy(ctx context.Context) (t time.Time, err error) {
	if s.loadLog != nil { // An embedded server has no other processes.
		return t, nil
	}
	err = s.catalog.do(ctx, func(ctx context.Context) error {
		i, err := s.catalog.info(ctx, infoRequest{})
		t = time.Now().Add(maxLookInterval + firstTimeout - max(0, i.TimeStamp.Sub(i.State.LastTime)))
		return err
	})
	return t, err
}

var validID = regexp.MustCompile(`^[a-z2-7]{12}$`)

// findStream reports false if the backup has no entries for the stream.
func findStream(file *backupfile.File, name string) (backupDir, bool) {
	i, listed := slices.BinarySearch(file.Streams, name)
	return backupDir(i), listed && file.Has(backupDir(i).record())
}

// readListings returns those of the named streams, or of all.
func readListings(file *backupfile.File, names []string) (listings []listing, err error) {
	all := len(names) == 0
	if all {
		names = file.Streams
	}
	seen := map[string]bool{}
	for _, name := range names {
		dir, found := findStream(file, name)
		if !found && all { // It was deleted while the backup was being taken.
			continue
		}
		if !found {
			return nil, fmt.Errorf("%w: the backup has no stream %q", driver.ErrNotFound, name)
		}
		var record json.RawMessage
		if err := file.Decode(dir.record(), &record); err != nil {
			return nil, err
		}
		l := listing{name: name}
		if l.id, l.settings, err = decodeRecord(record); err != nil {
			return nil, backupfile.Invalid("stream %q: %v", name, err)
		}
		if !validID.MatchString(l.id) || seen[l.id] {
			return nil, backupfile.Invalid("stream %q has a malformed ID, or another stream's", name)
		}
		seen[l.id], listings = true, append(listings, l)
	}
	return listings, nil
}

// checkAbsent fails if the catalog has any of the names, or any of the IDs, whose parts a restore would remove.
func (s *store) checkAbsent(ctx context.Context, listings []listing) error {
	keys, err := s.catalog.Keys(ctx, "")
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var taken []string
	err = inParallel(keys, func(key string) error {
		name, err := catalogKeys.DecodeString(key)
		if err != nil { // It is the lock.
			return nil
		}
		item, err := s.catalog.Get(ctx, key)
		id, _, _ := decodeRecord(item.Data) // A damaged record has no ID, and still takes its name.
		if item.Revision != 0 && slices.ContainsFunc(listings, func(l listing) bool { return l.name == string(name) || l.id == id }) {
			mu.Lock()
			defer mu.Unlock()
			taken = append(taken, string(name))
		}
		return err
	})
	if slices.Sort(taken); err == nil && len(taken) > 0 {
		return fmt.Errorf("%w: %q; a restore replaces no stream, so delete those, or name only others", driver.ErrExists, taken)
	}
	return err
}

// replay builds a stream from a backup, on all its replicas, and leaves it unlisted.
func (s *store) replay(ctx context.Context, file *backupfile.File, l listing) error {
	dir, _ := findStream(file, l.name)
	r, err := s.beginRestore(ctx, l)
	if err != nil {
		return err
	}
	for n := 0; n == 0 || file.Has(dir.changes(n)); n++ {
		var changes tableChanges
		if err = file.Decode(dir.changes(n), &changes); err == nil {
			err = r.writeTable(ctx, changes)
		}
		if err != nil {
			return fmt.Errorf("groups: %w", err)
		}
	}
	for p := range l.settings.Partitions {
		if err := r.replayLog(ctx, file, dir, p); err != nil {
			return fmt.Errorf("partition %d: %w", p, err)
		}
	}
	return r.awaitReplicas(ctx)
}

func (r *restore) replayLog(ctx context.Context, file *backupfile.File, dir backupDir, partition int) error {
	var header logHeader
	if err := file.Decode(dir.header(partition), &header); err != nil {
		return err
	}
	snapshot, err := file.Open(ctx, dir.snapshot(partition))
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
	err = r.store.loadLog(config, snapshot, func() error {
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
