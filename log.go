package eventbus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"
)

// The least time between two lines of one kind about one subscription.
const logInterval = time.Second

// A throttle is the time of the last such line, made odd so that zero can mean never.
type throttle time.Duration

// allow reports whether a line may be written now, and if so takes it as written.
func (last *throttle) allow(now time.Duration) bool {
	odd := throttle(now) | 1
	if *last != 0 && time.Duration(odd-*last) < logInterval {
		return false
	}
	*last = odd
	return true
}

// logFailure leaves the payload out, as it may be large or private. It gives the subscription's losses so
// far, because the line may stand for many.
func (b *Bus) logFailure(ctx context.Context, f *Failure, counts Counts) {
	level, message := slog.LevelError, "eventbus: event failed"
	//nolint:errorlint // a handler's error that wraps one of these is still a failure
	switch f.Err {
	case ErrQueueFull, ErrClosed:
		level, message = slog.LevelWarn, "eventbus: event dropped"
	case ErrExpired:
		level, message = slog.LevelWarn, "eventbus: event expired"
	}
	attrs := []slog.Attr{
		slog.String("topic", f.Topic), slog.Uint64("sequence", f.Sequence),
		slog.String("subscription", f.Name), slog.Uint64("id", uint64(f.Subscription)),
	}
	if lost := counts.Failed + counts.Dropped + counts.Expired; lost > 1 {
		attrs = append(attrs, slog.Group("total", "failed", counts.Failed, "dropped", counts.Dropped, "expired", counts.Expired))
	}
	b.logError(ctx, level, message, f.Err, attrs...)
}

func (b *Bus) logError(ctx context.Context, level slog.Level, message string, err error, attrs ...slog.Attr) {
	attrs = append(attrs, slog.Any("error", err))
	// The error's own methods run here, and may panic. The line is then written without a stack.
	_ = try(func() {
		if panicked := (*PanicError)(nil); errors.As(err, &panicked) {
			attrs = append(attrs, slog.String("stack", string(panicked.Stack)))
		}
	})
	b.log(ctx, level, message, attrs...)
}

func (b *Bus) log(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	// If the logger itself panics, there is nowhere left to say so.
	_ = try(func() { cmp.Or(b.logger, slog.Default()).LogAttrs(ctx, level, message, attrs...) })
}
