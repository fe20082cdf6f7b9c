package natsengine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/eventbus/eventbus/internal/backupfile"
	"github.com/eventbus/eventbus/internal/driver"
)

// A backupDir is a stream's place in a backup's manifest, which names the directory of its entries.
type backupDir int

func (d backupDir) record() string        { return fmt.Sprintf("%d/record.json", d) }
func (d backupDir) changes(n int) string  { return fmt.Sprintf("%d/table-%d.json", d, n) }
func (d backupDir) header(p int) string   { return fmt.Sprintf("%d/%d.json", d, p) }
func (d backupDir) snapshot(p int) string { return fmt.Sprintf("%d/%d.snapshot", d, p) }

func (s *store) Backup(ctx context.Context, w io.Writer, names []string) error {
	ctx, release := s.life.bound(ctx)
	defer release()
	if err := s.backup(ctx, w, names); err != nil {
		return cmp.Or(s.life.err(), err)
	}
	return nil
}

func (s *store) backup(ctx context.Context, w io.Writer, names []string) (err error) {
	for _, name := range names {
		if _, err := s.lookUp(ctx, name); err != nil {
			return fmt.Errorf("stream %q: %w", name, err)
		}
	}
	all := len(names) == 0
	if all {
		if names, err = s.List(ctx); err != nil {
			return err
		}
		names = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	m := backupfile.Manifest{Prefix: string(s.root), Streams: names}
	if m.Server, err = s.serverVersion(ctx); err != nil {
		return err
	}
	spool, err := backupfile.NewSpool()
	if err != nil {
		return err
	}
	defer spool.Close()
	out, err := backupfile.NewWriter(ctx, w, m)
	if err != nil {
		return err
	}
	for i, name := range names {
		spooled, err := s.spoolStream(ctx, name, backupDir(i), spool)
		if all && errors.Is(err, errDeleted) {
			continue
		}
		if err == nil {
			err = spooled.addTo(ctx, out)
		}
		if err != nil {
			return fmt.Errorf("stream %q: %w", name, err)
		}
	}
	return out.Finish()
}

// spoolStream takes a snapshot of a stream. One cannot be resumed, so after a fault, such as an election, it starts again.
func (s *store) spoolStream(ctx context.Context, name string, dir backupDir, spool *backupfile.Spool) (*spooledStream, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		l, err := s.lookUp(ctx, name)
		if errors.Is(err, driver.ErrNotFound) {
			return nil, errDeleted
		}
		if err != nil {
			return nil, err
		}
		spool.Reset()
		spooled := &spooledStream{listing: l, dir: dir, spool: spool}
		if err = s.snapshot(ctx, l, spooled); err == nil {
			err = s.checkRetention(ctx, l)
		}
		if err == nil || attempt == attempts || ctx.Err() != nil {
			return spooled, err
		}
	}
}

// checkRetention fails if the limits that a stream's logs follow are no longer those in its listing.
func (s *store) checkRetention(ctx context.Context, l listing) error {
	now, err := s.handle(l).Settings(ctx)
	if err == nil && !sameRetention(l.settings, now) {
		return errors.New("its retention changed meanwhile: try again")
	}
	return err
}

// A spooledStream is a [snapshotWriter] that keeps a stream's entries until all are ready for a backup.
type spooledStream struct {
	listing listing
	dir     backupDir
	spool   *backupfile.Spool
	entries []spooledEntry
	changes int // how many of the entries are of the table
}

type spooledEntry struct {
	name    string
	content *io.SectionReader
}

func (s *spooledStream) write(name string, write func(io.Writer) error) error {
	content, err := s.spool.Add(write)
	s.entries = append(s.entries, spooledEntry{name, content})
	return err
}

func (s *spooledStream) writeTable(_ context.Context, changes tableChanges) error {
	s.changes++
	return s.write(s.dir.changes(s.changes-1), func(w io.Writer) error { return json.NewEncoder(w).Encode(changes) })
}

func (s *spooledStream) writeLog(_ context.Context, partition int, header logHeader, chunks iter.Seq2[[]byte, error]) error {
	if err := s.write(s.dir.header(partition), func(w io.Writer) error { return json.NewEncoder(w).Encode(header) }); err != nil {
		return err
	}
	return s.write(s.dir.snapshot(partition), func(w io.Writer) error {
		for chunk, err := range chunks {
			if err == nil {
				_, err = w.Write(chunk)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *spooledStream) addTo(ctx context.Context, out *backupfile.Writer) error {
	record, err := encodeRecord(s.listing.id, s.listing.settings)
	if err != nil {
		return err
	}
	for _, entry := range s.entries {
		if err := out.Add(ctx, entry.name, entry.content); err != nil {
			return err
		}
	}
	return out.Add(ctx, s.dir.record(), bytes.NewReader(record))
}
