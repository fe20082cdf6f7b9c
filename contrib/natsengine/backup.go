package natsengine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"slices"

	"github.com/eventbus/eventbus/internal/driver"
)

// A manifest says what a backup holds. It follows the streams, since one may be deleted before its turn.
type manifest struct {
	Prefix  string            `json:"prefix"`
	Server  string            `json:"server"`  // its version
	Streams map[string]string `json:"streams"` // IDs, by names that are escaped, as JSON would replace invalid UTF-8
}

// The names of a backup's entries. A stream's are in a directory named after its ID.
const manifestName = "manifest.json"

func recordName(id string) string          { return id + "/record.json" }
func changesName(id string, n int) string  { return fmt.Sprintf("%s/table-%d.json", id, n) }
func headerName(id string, p int) string   { return fmt.Sprintf("%s/%d.json", id, p) }
func snapshotName(id string, p int) string { return fmt.Sprintf("%s/%d.snapshot", id, p) }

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
		slices.Sort(names)
	}
	m := manifest{Prefix: string(s.root), Streams: map[string]string{}}
	if m.Server, err = s.serverVersion(ctx); err != nil {
		return err
	}
	spool, err := newSpool()
	if err != nil {
		return err
	}
	defer spool.close()
	out, err := newArchiveWriter(w)
	if err != nil {
		return err
	}
	for _, name := range names {
		spooled, err := s.spoolStream(ctx, name, spool)
		if all && errors.Is(err, errDeleted) {
			continue
		}
		if err == nil {
			err = spooled.addTo(ctx, out)
		}
		if err != nil {
			return fmt.Errorf("stream %q: %w", name, err)
		}
		m.Streams[url.QueryEscape(name)] = spooled.listing.id
	}
	if err := out.addJSON(manifestName, m); err != nil {
		return err
	}
	return out.finish()
}

// spoolStream takes a snapshot of a stream. One cannot be resumed, so after a fault, such as an election, it starts again.
func (s *store) spoolStream(ctx context.Context, name string, spool *spool) (*spooledStream, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		l, err := s.lookUp(ctx, name)
		if errors.Is(err, driver.ErrNotFound) {
			return nil, errDeleted
		}
		if err != nil {
			return nil, err
		}
		spool.reset()
		spooled := &spooledStream{listing: l, spool: spool}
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
	if was := l.settings; err == nil &&
		(now.MaxEvents != was.MaxEvents || now.MaxAge != was.MaxAge || now.DedupeWindow != was.DedupeWindow || now.OnFull != was.OnFull) {
		return errors.New("its retention changed meanwhile: try again")
	}
	return err
}

// A spooledStream is a [snapshotWriter] that keeps a stream's entries until all are ready for an archive.
type spooledStream struct {
	listing listing
	spool   *spool
	entries []spooledEntry
	changes int // how many of the entries are of the table
}

type spooledEntry struct {
	name    string
	content *io.SectionReader
}

func (s *spooledStream) writeJSON(name string, v any) error {
	start := s.spool.size
	err := json.NewEncoder(s.spool).Encode(v)
	s.entries = append(s.entries, spooledEntry{name, s.spool.since(start)})
	return err
}

func (s *spooledStream) writeTable(_ context.Context, changes tableChanges) error {
	s.changes++
	return s.writeJSON(changesName(s.listing.id, s.changes-1), changes)
}

func (s *spooledStream) writeLog(_ context.Context, partition int, header logHeader, chunks iter.Seq2[[]byte, error]) error {
	if err := s.writeJSON(headerName(s.listing.id, partition), header); err != nil {
		return err
	}
	start := s.spool.size
	for chunk, err := range chunks {
		if err == nil {
			_, err = s.spool.Write(chunk)
		}
		if err != nil {
			return err
		}
	}
	s.entries = append(s.entries, spooledEntry{snapshotName(s.listing.id, partition), s.spool.since(start)})
	return nil
}

func (s *spooledStream) addTo(ctx context.Context, out *archiveWriter) error {
	for _, entry := range s.entries {
		if err := out.add(entry.name, entry.content.Size(), contextReader{ctx, entry.content}); err != nil {
			return err
		}
	}
	record, err := encodeRecord(s.listing.id, s.listing.settings)
	if err != nil {
		return err
	}
	return out.addJSON(recordName(s.listing.id), json.RawMessage(record))
}
