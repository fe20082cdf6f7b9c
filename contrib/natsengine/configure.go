package natsengine

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// The server meets a lower limit by dropping the oldest messages, and cannot be asked to refuse instead. So a log
// is closed to appends while it is counted: it stops listening to writers' subjects, and they wait as they would
// for an election.
const (
	closedKey = "eventbus.closed" // in a closed log's metadata: when it was closed, by the server's clock

	// abandonedAfter is how long a log stays closed before a writer takes its closer for dead, and reopens it.
	abandonedAfter = 3 * time.Second
	// drainPause is how long a closed log must stand still to show that the writes it had accepted are stored.
	drainPause = 25 * time.Millisecond
)

// Configure changes the listing last: if it is cut short, the next opener still
// sees a difference and does it again. Of two at once, the loser starts over.
func (s *storedStream) Configure(ctx context.Context, change func(driver.Settings) (driver.Settings, error)) error {
	for logsChanged := false; ; {
		l, err := s.listing(ctx)
		if err != nil {
			return err
		}
		settings, err := change(l.settings)
		if err != nil {
			return err
		}
		if logsChanged = logsChanged || !sameRetention(l.settings, settings); logsChanged {
			if err := s.changeRetention(ctx, l.settings, settings); err != nil {
				return err
			}
		} else if maps.Equal(l.settings.Metadata, settings.Metadata) {
			return nil
		}
		l.settings = settings
		if err := s.store.putListing(ctx, l); !errors.Is(err, driver.ErrConflict) {
			return err
		}
	}
}

func sameRetention(a, b driver.Settings) bool {
	return a.MaxEvents == b.MaxEvents && a.MaxAge == b.MaxAge && a.DedupeWindow == b.DedupeWindow && a.OnFull == b.OnFull
}

// changeRetention is apply for logs that may hold more than the new limit. It goes by each log's own
// limit, which a concurrent change may have taken beyond the listed one.
func (s *storedStream) changeRetention(ctx context.Context, from, to driver.Settings) error {
	if to.OnFull != driver.DropOldest {
		if err := inParallel(s.logs, func(log *log) error { return log.lower(ctx, to.MaxEvents) }); err != nil {
			undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonedAfter)
			defer cancel()
			return errors.Join(err, s.apply(undoing, from))
		}
	}
	return s.apply(ctx, to)
}

// apply gives every log the settings, and leaves it open. It lowers a limit only under DropOldest.
func (s *storedStream) apply(ctx context.Context, settings driver.Settings) error {
	return inParallel(s.logs, func(log *log) error {
		return log.do(ctx, func(ctx context.Context) error {
			return log.reconfigure(ctx, func(c *jetstream.StreamConfig) {
				limit := c.MaxMsgs
				if setRetention(c, settings); settings.OnFull != driver.DropOldest {
					c.MaxMsgs = max(c.MaxMsgs, limit)
				}
				log.setOpen(c)
			})
		})
	})
}

// lower brings the log's limit down, if it is higher, or returns ErrFull if it holds more. After an error it may be closed.
func (r *remote) lower(ctx context.Context, limit int) error {
	return r.do(ctx, func(ctx context.Context) error {
		for last := uint64(driver.NoEnd); ; sleep(ctx, drainPause) {
			i, err := r.info(ctx, infoRequest{})
			switch {
			case err != nil:
				return err
			case 0 < i.Config.MaxMsgs && i.Config.MaxMsgs <= int64(limit):
				return nil
			case i.State.Msgs > uint64(limit):
				return driver.ErrFull
			case i.Config.Metadata[closedKey] == "":
				i.Config.Subjects = []string{r.subject("closed")}
				i.Config.Metadata[closedKey] = i.TimeStamp.Format(time.RFC3339Nano)
				if err := r.update(ctx, i.Config); err != nil {
					return err
				}
				last = driver.NoEnd
			case i.State.LastSeq != last:
				last = i.State.LastSeq
			default:
				i.Config.MaxMsgs, i.Config.Discard = int64(limit), jetstream.DiscardNew
				r.setOpen(&i.Config)
				return r.update(ctx, i.Config)
			}
		}
	})
}

func (r *remote) setOpen(c *jetstream.StreamConfig) {
	if c.Metadata[closedKey] != "" {
		c.Subjects = []string{r.subject(">")}
		delete(c.Metadata, closedKey)
	}
}

// reopenIfAbandoned opens a log that has been closed for too long. It tries once, as its caller comes again.
func (r *remote) reopenIfAbandoned(ctx context.Context, i info) {
	closed, err := time.Parse(time.RFC3339Nano, i.Config.Metadata[closedKey])
	if err == nil && i.TimeStamp.Sub(closed).Abs() > abandonedAfter {
		r.setOpen(&i.Config)
		_ = r.update(ctx, i.Config)
	}
}

func (r *remote) update(ctx context.Context, c jetstream.StreamConfig) error {
	return r.ask(ctx, "STREAM.UPDATE."+r.stream(), c, nil)
}
