package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A group's list of dead letters is one value, so a write for each letter would cost the square of their number.
// Letters are therefore stored and deleted one by one, and a long list follows in batches.

// shortList is the length below which the list is written for each letter.
const shortList = 128

// listInterval returns how long a busy writer leaves between writes of a list of n letters. Being in proportion
// to n, it holds the bytes written in a second about level.
func listInterval(n int) time.Duration {
	if n < shortList {
		return 0
	}
	return min(time.Duration(n)*100*time.Microsecond, time.Second)
}

// A letterBatch is the dead letters of one group that an engine has stored and not yet listed.
type letterBatch struct {
	writing  gate // guards the next three fields
	unlisted []letterState
	room     int // how many more may join them
	listed   int // the length of the list when the batch began

	// Guarded by letterBatches.mu.
	users  int
	delays map[int]time.Duration // for each partition that has unlisted letters
}

// letterBatches holds each group's batch, for as long as it has users or letters.
type letterBatches struct {
	mu      sync.Mutex
	byGroup map[groupID]*letterBatch
}

// with calls f with the group's batch, to the exclusion of other callers.
func (bs *letterBatches) with(ctx context.Context, id groupID, f func(*letterBatch) error) error {
	bs.mu.Lock()
	b := bs.byGroup[id]
	if b == nil {
		if bs.byGroup == nil {
			bs.byGroup = map[groupID]*letterBatch{}
		}
		b = &letterBatch{writing: newGate(), delays: map[int]time.Duration{}}
		bs.byGroup[id] = b
	}
	b.users++
	bs.mu.Unlock()
	defer func() {
		bs.mu.Lock()
		defer bs.mu.Unlock()
		if b.users--; b.users == 0 && len(b.delays) == 0 {
			delete(bs.byGroup, id)
		}
	}()

	if err := b.writing.enter(ctx); err != nil {
		return err
	}
	defer b.writing.exit()
	return f(b)
}

// addLetter stores a dead letter, which is listed by the next flushLetters at the latest. It is idempotent, so
// an event that is delivered again after a crash leaves one letter. With ErrFull it returns the list's revision.
func (s *session) addLetter(ctx context.Context, p Position, e *driver.Entry, at cursor, cause error) (revision uint64, err error) {
	item, err := encodeLetter(e, at, cause)
	if err != nil {
		return 0, err
	}
	limit := s.policy().MaxDeadLetters
	batches := &s.store.engine.letterBatches
	err = batches.with(ctx, s.id, func(b *letterBatch) error {
		if b.room == 0 {
			if revision, err = s.beginBatch(ctx, b, p, limit); err != nil {
				return err
			}
		}
		if err := overwrite(ctx, s.store.table, s.id.letterKey(p), item); err != nil {
			return err
		}
		if b.room == 0 {
			// If another process has taken the last of the room meanwhile, the letter stays unlisted, and so unseen.
			revision, err = s.relist(ctx, []letterState{{p, true}}, limit)
			return err
		}
		b.unlisted, b.room = append(b.unlisted, letterState{p, true}), b.room-1
		batches.mu.Lock()
		defer batches.mu.Unlock()
		b.delays[p.Partition] = listInterval(b.listed)
		return nil
	})
	return revision, err
}

// beginBatch lists what b holds, and gives it room if the list is long and not nearly full. If the list has no
// room even for p, it returns ErrFull and the list's revision.
func (g *group) beginBatch(ctx context.Context, b *letterBatch, p Position, limit int) (uint64, error) {
	if err := g.listBatch(ctx, b); err != nil {
		return 0, err
	}
	item, err := g.store.table.Get(ctx, g.id.lettersKey())
	if err != nil {
		return 0, err
	}
	list := letterList(item.Data)
	b.listed = list.len()
	free := limit - b.listed
	if free <= 0 && !list.has(p) {
		return item.Revision, errLettersFull(b.listed)
	}
	if !g.store.engine.traits.Exclusive {
		// Other processes cannot see this batch, so leave most of the room to them, and take the last of it singly.
		free = (free - shortList) / 4
	}
	if b.listed >= shortList {
		b.room = max(0, min(free, b.listed))
	}
	return 0, nil
}

func (g *group) listBatch(ctx context.Context, b *letterBatch) error {
	_, err := g.relist(ctx, b.unlisted, noLimit)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	b.unlisted, b.room = nil, 0
	batches := &g.store.engine.letterBatches
	batches.mu.Lock()
	defer batches.mu.Unlock()
	clear(b.delays)
	return err
}

// flushLetters lists a partition's new dead letters, if it has any. A commit must call it before moving the
// cursor past them.
func (g *group) flushLetters(ctx context.Context, partition int) error {
	if g.letterDelay(partition) == 0 {
		return nil
	}
	return g.store.engine.letterBatches.with(ctx, g.id, func(b *letterBatch) error { return g.listBatch(ctx, b) })
}

// letterDelay returns how long a busy partition should leave between commits, so that its dead letters are
// listed in batches. It is 0 unless some are unlisted.
func (g *group) letterDelay(partition int) time.Duration {
	batches := &g.store.engine.letterBatches
	batches.mu.Lock()
	defer batches.mu.Unlock()
	if b := batches.byGroup[g.id]; b != nil {
		return b.delays[partition]
	}
	return 0
}
