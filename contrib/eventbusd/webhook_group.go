package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/eventbus/eventbus/stream"
)

const (
	// webhookKey marks a webhook's group in its metadata. It is part of the stored format,
	// and the gateway refuses a filter for such a group.
	webhookKey = "eventbusd.webhook"

	defaultWebhookBackoff    = time.Second
	defaultWebhookMaxBackoff = 5 * time.Minute

	// reopenInterval is how often a webhook looks for a stream that is not there.
	reopenInterval = 500 * time.Millisecond
)

var errForeignGroup = errors.New("a group of this name exists and is not a webhook's, whose members would miss events: rename the webhook, or delete the group")

// webhookSenders keep one member in the group of each webhook. One goroutine at a time may use them.
type webhookSenders struct {
	engine  *stream.Engine
	stops   map[webhook]context.CancelFunc
	running sync.WaitGroup
}

func newWebhookSenders(engine *stream.Engine) *webhookSenders {
	return &webhookSenders{engine: engine, stops: map[webhook]context.CancelFunc{}}
}

// replace has these webhooks, and no others, sent until ctx ends. The member of
// a changed one hands its partitions to its successor, as any that leaves does.
func (s *webhookSenders) replace(ctx context.Context, webhooks []webhook) {
	for old, stop := range s.stops {
		if slices.Contains(webhooks, old) {
			continue
		}
		stop()
		delete(s.stops, old)
		if !slices.ContainsFunc(webhooks, func(w webhook) bool { return w.stream == old.stream && w.group == old.group }) {
			old.log().Warn("a webhook was removed; its group holds on to new events until it is deleted")
		}
	}
	for _, w := range webhooks {
		if s.stops[w] == nil {
			ctx, stop := context.WithCancel(ctx)
			s.stops[w] = stop
			s.running.Go(func() { w.run(ctx, s.engine) })
		}
	}
}

// wait returns once the requests under way have been answered and committed.
func (s *webhookSenders) wait() { s.running.Wait() }

func (w *webhook) log() *slog.Logger { return slog.With("stream", w.stream, "group", w.group) }

// run sends events until ctx ends, from whichever stream has the name.
func (w *webhook) run(ctx context.Context, engine *stream.Engine) {
	start := stream.Oldest()
	if w.fromNewest {
		start = stream.Since(time.Now()) // Newest would miss what is stored before the group can be made.
	}
	for logged := ""; ; {
		err := w.consume(ctx, engine, start)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errGone):
			w.log().Error("a webhook's group is paused until it is resumed", "error", err)
		case err.Error() == logged:
		case errors.Is(err, stream.ErrNotFound):
			w.log().Warn("a webhook is waiting for its stream to be created")
		default:
			w.log().Error("a webhook cannot run; trying again", "error", err)
		}
		logged = err.Error()
		select {
		case <-ctx.Done():
			return
		case <-time.After(reopenInterval):
		}
	}
}

// consume returns nil only once ctx has ended.
func (w *webhook) consume(ctx context.Context, engine *stream.Engine, start stream.Start) error {
	s, err := stream.Open(ctx, engine, w.stream, stream.Config[[]byte]{Codec: rawCodec{}, MustExist: true})
	if err != nil {
		return err
	}
	group, err := w.openGroup(ctx, s, start)
	if err != nil {
		return err
	}
	p, err := newPoster(w, s.Settings().Created)
	if err != nil {
		return err
	}
	defer p.client.CloseIdleConnections()

	w.log().Info("a webhook is running")
	return w.send(ctx, group, p)
}

// send has a poster handle a group's events, and pauses the group when the receiver says that it is gone.
func (w *webhook) send(ctx context.Context, group *stream.Group[[]byte], p *poster) error {
	gone := make(chan struct{}, 1)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return group.Consume(ctx, func(ctx context.Context, r stream.Record[[]byte]) error {
			err := p.post(ctx, r)
			if errors.Is(err, errGone) {
				select {
				case gone <- struct{}{}: // Pause waits for handlers, so a handler cannot call it.
				default:
				}
			}
			return err
		})
	})
	tasks.Go(func() error {
		select {
		case <-ctx.Done():
			return nil
		case <-gone:
			return cmp.Or(group.Pause(ctx), errGone) // The next member waits for the group to be resumed.
		}
	})
	return tasks.Wait()
}

// openGroup gives the defaults to a new group only, so that what an operator has changed since stays.
func (w *webhook) openGroup(ctx context.Context, s *stream.Stream[[]byte], start stream.Start) (*stream.Group[[]byte], error) {
	group, err := s.Group(ctx, w.group, stream.GroupConfig[[]byte]{MustExist: true})
	if errors.Is(err, stream.ErrNotFound) {
		group, err = s.Group(ctx, w.group, stream.GroupConfig[[]byte]{
			Start: start, Metadata: map[string]string{webhookKey: "true"},
			Attempts: cmp.Or(w.attempts, stream.Forever), Backoff: defaultWebhookBackoff, MaxBackoff: defaultWebhookMaxBackoff,
		})
	}
	if err != nil {
		return nil, err
	}
	if group.Settings().Metadata[webhookKey] == "" {
		return nil, errForeignGroup
	}
	return s.Group(ctx, w.group, stream.GroupConfig[[]byte]{MustExist: true, Attempts: w.attempts, Backoff: w.backoff, MaxBackoff: w.maxBackoff})
}

// rawCodec leaves a payload as it is stored.
type rawCodec struct{}

func (rawCodec) Marshal(b []byte) ([]byte, error)   { return b, nil }
func (rawCodec) Unmarshal(b []byte) ([]byte, error) { return b, nil }
