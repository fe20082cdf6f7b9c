package natsengine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/natsconfig"
)

var errOutOfDate = errors.New("the target holds an earlier copy, which lacks later events; delete it there to copy it anew")

// Copy copies every stream from one server or cluster to another, with its
// events at their offsets and times, its groups, their positions and their dead
// letters. It serves for a move, and needs no file. [WithPrefix] holds for both sides,
// and the other options for the target. A target that is older than nats-server
// 2.15 cannot take events from a source that is not, and Copy says so.
//
// The source may be in use. A stream's groups are copied as they stood at one
// instant, and its events after that, so a copied group may handle some again.
// A stream appears on the target once all its replicas hold it. If Copy is cut
// short, call it again.
//
// Copy never changes a stream that the target has. It passes over an earlier
// copy, and if that ends before the source does, says so in its error once the
// other streams are copied. It stops at a name that another stream has there.
func Copy(ctx context.Context, from, to *nats.Conn, opts ...Option) error {
	config, err := configure(opts)
	if err != nil {
		return err
	}
	source, err := openExistingStore(ctx, from, natsconfig.Config{Prefix: config.Prefix})
	if err != nil {
		return fmt.Errorf("natsengine: copy: source: %w", err)
	}
	defer source.Close()
	names, err := source.List(ctx)
	if err != nil {
		return fmt.Errorf("natsengine: copy: source: %w", err)
	}
	target, err := openStore(ctx, to, config)
	if err != nil {
		return fmt.Errorf("natsengine: copy: target: %w", err)
	}
	defer target.Close()
	var errs []error
	for _, name := range names {
		err := target.withRestoreLock(ctx, func(ctx, _ context.Context) error { return copyStream(ctx, source, target, name) })
		if err != nil {
			errs = append(errs, fmt.Errorf("natsengine: copy stream %q: %w", name, err))
			if !errors.Is(err, errOutOfDate) {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func copyStream(ctx context.Context, source, target *store, name string) error {
	l, err := source.lookUp(ctx, name)
	if errors.Is(err, driver.ErrNotFound) { // It was deleted while others were being copied.
		return nil
	}
	if err != nil {
		return err
	}
	switch existing, err := target.lookUp(ctx, name); {
	case err == nil && existing.id == l.id:
		return checkUpToDate(ctx, source.handle(l), target.handle(existing))
	case err == nil:
		return errors.New("the target has another stream of that name")
	case !errors.Is(err, driver.ErrNotFound):
		return err
	}
	version, err := source.serverVersion(ctx)
	if err != nil {
		return err
	}
	if err := target.checkReadsSnapshots(ctx, version); err != nil {
		return err
	}
	r, err := target.beginRestore(ctx, l)
	if err != nil {
		return err
	}
	if err := source.snapshot(ctx, l, r); err != nil {
		return err
	}
	if err := r.awaitReplicas(ctx); err != nil {
		return err
	}
	return target.listOnce(ctx, r.listing)
}

// checkUpToDate compares where the partitions of a stream and of its copy end.
func checkUpToDate(ctx context.Context, original, copied *storedStream) error {
	return inParallel(original.logs, func(l *log) error {
		want, err := l.Bounds(ctx)
		if err != nil {
			return err
		}
		got, err := copied.logs[slices.Index(original.logs, l)].Bounds(ctx)
		if err == nil && got.Next < want.Next {
			return errOutOfDate
		}
		return err
	})
}
