package stream

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
)

// configure stores the settings if they differ from the stored ones.
func (s *store) configure(ctx context.Context, want driver.Settings) error {
	if want.Partitions != s.settings.Partitions {
		return fmt.Errorf("%w: the stream has %d partitions, not %d", ErrConfigMismatch, s.settings.Partitions, want.Partitions)
	}
	if reflect.DeepEqual(want, s.settings) {
		return nil
	}
	limit := uint64(want.MaxEvents)
	lowering := want.MaxEvents < s.settings.MaxEvents && want.OnFull != driver.DropOldest
	s.settings = want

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
		if err = s.stored.Configure(ctx, want); !errors.Is(err, ErrFull) {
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
		h, err := s.trim(ctx, p, b.Next-limit, b.Next-keep)
		if err == nil && h != nil {
			err = fmt.Errorf("lowering MaxEvents to %d: %w", limit, h.err(p))
		}
		return err
	})
}
