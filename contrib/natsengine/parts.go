package natsengine

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/eventbus/eventbus/stream"
)

// parts returns the JetStream streams of a listing, the table first.
func (s *store) parts(l listing) []jetstream.StreamConfig {
	n := s.root.child(l.id)
	parts := []jetstream.StreamConfig{s.tableConfig(n.table(), fmt.Sprintf("eventbus stream %q, groups", l.name))}
	for p := range l.settings.Partitions {
		parts = append(parts, s.logConfig(n.log(p), fmt.Sprintf("eventbus stream %q, partition %d", l.name, p), l.settings))
	}
	return parts
}

func (s *store) createPart(ctx context.Context, part jetstream.StreamConfig) error {
	return s.retry(ctx, s.api, func(ctx context.Context) error {
		return s.explainRefusal(s.ask(ctx, "STREAM.CREATE."+part.Name, part, nil))
	})
}

// explainRefusal names the option that would let the server create a JetStream stream.
func (s *store) explainRefusal(err error) error {
	switch c := code(err); {
	case c == codeMaxBytesRequired:
		return fmt.Errorf("%w: the account has max_bytes_required: set a limit with WithMaxBytes", stream.ErrInvalid)
	case s.maxBytes > 0 && (c == codeMaxBytesTooLarge || c == codeCannotReserve || c == codeAccountFull ||
		c == codeNoPeers && strings.Contains(err.Error(), "insufficient storage")):
		// The cause is not wrapped, as a lack of peers would be retried.
		return fmt.Errorf("JetStream cannot reserve %d bytes for each partition and table: lower WithMaxBytes (%s)", s.maxBytes, err.Error())
	}
	return err
}

func (s *store) removeParts(ctx context.Context, l listing) error {
	return inParallel(s.parts(l), func(part jetstream.StreamConfig) error {
		if err := s.call(ctx, "STREAM.DELETE."+part.Name, nil, nil); code(err) != codeNoStream {
			return err
		}
		return nil
	})
}

// inParallel calls f for each item, a few at a time. After an error it starts
// no more, but lets the running calls finish, so that their outcome is known.
func inParallel[T any](items []T, f func(T) error) error {
	const width = 8
	calls, failed := errgroup.WithContext(context.Background())
	calls.SetLimit(width)
	for _, item := range items {
		calls.Go(func() error {
			if failed.Err() != nil {
				return nil
			}
			return f(item)
		})
	}
	return calls.Wait()
}
