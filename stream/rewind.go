package stream

import "context"

// rewindPastEnd moves back groups that are past the end of a partition. A store that
// lost its last writes in a power cut gives their offsets out again, and the
// groups would skip the new events.
func (s *store) rewindPastEnd(ctx context.Context, p int) error {
	f, _, err := load[floor](ctx, s.table, floorKey(p))
	if err != nil || len(f.Groups) == 0 {
		return err
	}
	// Each offset is read before the end is, so only damage puts it further on.
	var end uint64
	beyond := func(offset uint64) (bool, error) {
		if offset <= end {
			return false, nil
		}
		b, err := s.partitions[p].Bounds(ctx)
		end = b.Next
		return err == nil && offset > end, err
	}
	for _, a := range f.Groups {
		_, _, err := update(ctx, s.table, a.ID.cursorKey(p), func(c *cursor, _ bool) error {
			past, err := beyond(c.Next)
			if !past {
				return firstError(err, errUnchanged)
			}
			s.log().Error("the store has lost the end of a partition", "partition", p, "group", string(a.Name), "lost", c.Next-end)
			*c = cursor{Next: end, Lost: c.Lost} // without an epoch, it fences off its holder
			return nil
		})
		if err != nil {
			return err
		}
	}
	if past, err := beyond(f.Offset); !past {
		return err
	}
	_, _, err = update(ctx, s.table, floorKey(p), func(f *floor, _ bool) error {
		f.Offset = min(f.Offset, end)
		return nil
	})
	return err
}
