package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
	"github.com/eventbus/eventbus/examples/monolith/feed"
	"github.com/eventbus/eventbus/examples/monolith/mailer"
	"github.com/eventbus/eventbus/examples/monolith/search"
	"github.com/eventbus/eventbus/examples/monolith/settings"
)

// backends are what the service acts on.
type backends interface {
	SendReceipt(context.Context, events.Order) error
	Index(context.Context, []events.Document) error
	Apply(context.Context, events.Config) error
}

// A service joins the packages through one bus.
type service struct {
	events.Topics
	bus    *eventbus.Bus
	server *http.Server
	url    string

	// Kept for their counts, because Bus.Subscriptions lists nothing after a shutdown.
	mailer, search, settings *eventbus.Subscription
}

// start starts the subscribers, and then the HTTP server.
func start(ctx context.Context, log *slog.Logger, config events.Config, b backends) (*service, error) {
	// The bus's own log has at most a line a second, and no payloads. This has enough to mend each loss.
	bus := eventbus.New(eventbus.OnFailure(func(_ context.Context, f *eventbus.Failure) {
		log.Error("event not handled", "by", f.Name, "event", f.Value, "error", f.Err)
	}))
	s := &service{Topics: events.NewTopics(bus), bus: bus}
	_, err := s.Reloads.Publish(ctx, config) // nobody listens yet, but the state keeps it
	if err != nil {
		return nil, err
	}
	if s.mailer, err = mailer.Start(s.Orders, b.SendReceipt); err != nil {
		return nil, err
	}
	if s.search, err = search.Start(s.Edits, b.Index); err != nil {
		return nil, err
	}
	if s.settings, err = settings.Watch(s.Config, b.Apply); err != nil {
		return nil, err
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.url = "http://" + listener.Addr().String()
	mux := http.NewServeMux()
	s.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	stopping, endStreams := context.WithCancel(context.Background())
	s.server.RegisterOnShutdown(endStreams)
	byCustomer := eventbus.NewIndex(s.Orders, func(o events.Order) string { return o.Customer })
	mux.Handle("GET /customers/{customer}/orders", feed.Handler(stopping, byCustomer))
	go func() {
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("serving HTTP", "error", err)
		}
	}()
	return s, nil
}

// stop ends the server and then the bus. Each step has its own deadline, so that a slow client cannot
// use up the mailer's time. Stop any other publishers first.
//
// The streams end as soon as the server begins to stop. If you add a route that publishes, the orders
// of its last requests reach the mailer but no stream, so a client should reload when it reconnects.
func (s *service) stop(patience time.Duration) error {
	serverErr := within(patience, s.server.Shutdown)
	if serverErr != nil {
		serverErr = errors.Join(serverErr, s.server.Close())
	}
	busErr := within(patience, s.bus.Shutdown)
	if busErr != nil {
		// The running handlers were cancelled, not waited for. Stay until their failures are logged.
		busErr = errors.Join(busErr, within(5*time.Second, s.bus.Shutdown))
	}
	return errors.Join(serverErr, busErr)
}

func within(d time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return step(ctx)
}
