package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
)

// SetMetadata stores one entry of the stream's metadata, and leaves the others as
// they are. An empty value deletes the entry. [Stats] and handles that are opened
// later show the change. Beyond 64 entries or 64 KiB it returns [ErrTooLarge].
func (s *Stream[T]) SetMetadata(ctx context.Context, key, value string) (err error) {
	if s.unmade() {
		return errNoStream
	}
	defer annotate(&err, s.name, "set metadata")
	if err := checkContext(ctx); err != nil {
		return err
	}
	return s.stored.Configure(ctx, func(settings driver.Settings) (driver.Settings, error) {
		metadata, err := withMetadata(settings.Metadata, key, value)
		settings.Metadata = cloneMap(metadata)
		return settings, err
	})
}

// withMetadata returns a copy of old, which others may share, with one entry set, or deleted if value is empty.
func withMetadata(old map[string]string, key, value string) (map[string]string, error) {
	metadata := map[string]string{}
	maps.Copy(metadata, old)
	if metadata[key] = value; value == "" {
		delete(metadata, key)
	}
	return metadata, checkMap("metadata", metadata, driver.MaxMetadata)
}

// configure stores what change makes of the settings, if that differs.
func (s *store) configure(ctx context.Context, change func(driver.Settings) driver.Settings) error {
	want := change(s.settings)
	if want.Partitions != s.settings.Partitions {
		return fmt.Errorf("%w: the stream has %d partitions, not %d", ErrConfigMismatch, s.settings.Partitions, want.Partitions)
	}
	if reflect.DeepEqual(want, s.settings) {
		return nil
	}
	limit := uint64(want.MaxEvents)
	lowering := want.MaxEvents < s.settings.MaxEvents && want.OnFull != driver.DropOldest
	changeStored := func(stored driver.Settings) (driver.Settings, error) {
		s.settings = change(stored)
		return s.settings, nil
	}

	// The driver refuses a limit that a partition exceeds, as it may again after appends that follow the trim.
	// Each further attempt leaves more room for those.
	const attempts = 8
	var err error
	for attempt := range attempts {
		if lowering || attempt > 0 {
			if err := s.shrink(ctx, limit, limit>>attempt); err != nil {
				return err
			}
		}
		if err = s.stored.Configure(ctx, changeStored); !errors.Is(err, ErrFull) {
			return err
		}
	}
	return fmt.Errorf("lowering MaxEvents to %d: appends keep filling the stream past it: %w", limit, err)
}

// shrink trims every partition that holds more than limit, to as few as keep events. It takes no unread
// event, and fails if that leaves more than limit.
func (s *store) shrink(ctx context.Context, limit, keep uint64) error {
	return s.engine.each(len(s.partitions), func(p int) error {
		b, err := s.partitions[p].Bounds(ctx)
		if err != nil || b.Next-b.First <= limit {
			return err
		}
		bl, err := s.trim(ctx, p, b.Next-limit, b.Next-keep)
		if err == nil && bl != nil {
			err = fmt.Errorf("lowering MaxEvents to %d: %w", limit, bl.err(p))
		}
		return err
	})
}
