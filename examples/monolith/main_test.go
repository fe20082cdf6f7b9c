package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
)

func TestABurstLosesNothing(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	w := newWorld()
	if err := run(t.Context(), &out, w, w); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"mailer    3200 handled", "nothing was lost"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

// lossy loses one receipt, and answers for it with err.
type lossy struct {
	*world
	err error
}

func (l lossy) SendReceipt(ctx context.Context, o events.Order) error {
	if o == (events.Order{Customer: "customer-3", Number: 7}) {
		return l.err
	}
	return l.world.SendReceipt(ctx, o)
}

func TestOneLostReceiptIsNoticed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		answer error
		want   string
	}{
		"by the counts":   {eventbus.Permanent(errors.New("no such mailbox")), "mailer should have had 3200 events"},
		"by what arrived": {nil, "customer-3 got the receipts [1 2 3 4 5 6 8 "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld()
			err := run(t.Context(), io.Discard, lossy{w, c.answer}, w)
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

// stuck has a mail server that never answers.
type stuck struct{ *world }

func (stuck) SendReceipt(ctx context.Context, _ events.Order) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAStopThatRunsOutOfTimeLogsEveryUnsentReceipt(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	s, err := start(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), events.Config{}, stuck{newWorld()})
	if err != nil {
		t.Fatal(err)
	}
	const orders = 250
	for i := range orders {
		if _, err := s.Orders.Publish(t.Context(), events.Order{Customer: customer(i), Number: 1}); err != nil {
			t.Fatal(err)
		}
	}
	var cutShort *eventbus.ShutdownError
	if err := s.stop(10 * time.Millisecond); !errors.As(err, &cutShort) {
		t.Fatalf("got %v, want a ShutdownError", err)
	}
	if got := strings.Count(log.String(), "by=mailer"); got != orders {
		t.Errorf("%d unsent receipts were logged, want %d", got, orders)
	}
}
