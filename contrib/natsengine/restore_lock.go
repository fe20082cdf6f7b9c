package natsengine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A restored stream keeps its ID, and so the names of its parts. Of two restores at once, one would remove
// what the other had stored, or even listed. So restores take turns, by holding a key in the catalog.
const (
	lockKey = "lock.restore" // No stream's key has a dot.

	lockRenewal = 2 * time.Second
	// lockLease is how long a holder goes on without a renewal. Others take over after twice that.
	lockLease = 20 * time.Second
)

var errLockLost = errors.New("the restore lost touch with the servers for too long: try again")

// A restoreLock is one attempt's hold on the key.
type restoreLock struct {
	catalog  *table
	token    []byte
	revision uint64
}

// withRestoreLock calls f when no other restore runs, in any process. Both of f's contexts end if the lock is
// lost. Held outlasts the caller's context, so that f can clean up, and Close waits for it to do so.
func (s *store) withRestoreLock(ctx context.Context, f func(ctx, held context.Context) error) error {
	ctx, release := s.life.bound(ctx)
	defer release()
	done := make(chan struct{})
	defer close(done)
	s.spawn(func() { <-done })

	lock := restoreLock{catalog: &table{s.catalog.remote}, token: []byte(randomToken())}
	lock.catalog.life = newLifetime(context.Background())
	defer lock.release()
	if err := lock.acquire(ctx); err != nil {
		return fmt.Errorf("wait for other restores: %w", err)
	}

	held, end := context.WithCancel(context.Background())
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	renewing := make(chan struct{})
	go func() {
		defer close(renewing)
		lock.keep(held)
		cancel()
		end()
	}()
	defer func() { end(); <-renewing }()

	err := f(ctx, held)
	if err != nil && held.Err() != nil {
		return fmt.Errorf("%w (%s)", errLockLost, err.Error())
	}
	return err
}

// acquire waits until the key is absent, or has stood still for so long that its holder has stopped.
func (l *restoreLock) acquire(ctx context.Context) error {
	var since time.Time
	for seen := uint64(0); ; sleep(ctx, maxPause) {
		item, err := l.catalog.Get(ctx, lockKey)
		if err != nil {
			return err
		}
		if item.Revision != seen {
			seen, since = item.Revision, time.Now()
		}
		if seen == 0 || time.Since(since) > 2*lockLease {
			l.revision = seen
			if err := l.write(ctx); !errors.Is(err, driver.ErrConflict) {
				return err
			}
		}
	}
}

// write returns ErrConflict if the key has passed to another.
func (l *restoreLock) write(ctx context.Context) error {
	revision, err := l.catalog.Swap(ctx, lockKey, driver.Item{Revision: l.revision, Data: l.token})
	if errors.Is(err, driver.ErrConflict) { // An attempt whose reply was lost may have stored it.
		revision, err = l.ownRevision(ctx)
	}
	if err == nil {
		l.revision = revision
	}
	return err
}

func (l *restoreLock) ownRevision(ctx context.Context) (uint64, error) {
	item, err := l.catalog.Get(ctx, lockKey)
	if err == nil && !bytes.Equal(item.Data, l.token) {
		err = driver.ErrConflict
	}
	return item.Revision, err
}

// keep renews the lock until ctx ends or a renewal fails.
func (l *restoreLock) keep(ctx context.Context) {
	for err := error(nil); err == nil; {
		sleep(ctx, lockRenewal)
		lease, cancel := context.WithTimeout(ctx, lockLease)
		err = l.write(lease)
		cancel()
	}
}

// release deletes the key, if it is this lock's and can be deleted soon. Otherwise the next restore waits it out.
func (l *restoreLock) release() {
	ctx, cancel := context.WithTimeout(context.Background(), restoreIdle)
	defer cancel()
	for {
		revision, err := l.ownRevision(ctx)
		if err != nil || !errors.Is(l.catalog.Delete(ctx, lockKey, revision), driver.ErrConflict) {
			return
		}
	}
}
