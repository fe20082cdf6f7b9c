package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 30 * time.Second // outside the gateway's routes, which set their own
	idleTimeout   = 2 * time.Minute
	maxHeader     = 128 << 10 // room for a query that holds all of an event's headers

	// drainTimeout leaves time to close the store within the 30 s that Kubernetes grants.
	drainTimeout = 20 * time.Second
)

// run serves until a signal comes.
func run(c *config) (err error) {
	hangups := catchHangups(c)
	server, err := newServer(c)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", c.listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	metrics, err := newMetrics()
	if err != nil {
		return err
	}
	bus := eventbus.New(otelbus.Bus(metrics.option))
	defer bus.Close()
	engine, disconnect, err := openEngine(c, otelbus.Engine(metrics.option))
	if err != nil {
		return err
	}
	defer disconnect()
	defer func() { err = errors.Join(err, engine.Close()) }()

	access := newAccessControl(c.tokens)
	gw, err := newGateway(c, bus, engine, access)
	if err != nil {
		return err
	}
	metrics.countClients(gw)

	mux := http.NewServeMux()
	mux.Handle("/", gw)
	mux.Handle("/metrics", gw.Guard(metricsPage, metrics.handler(access.prefixesOf)))
	inspector := mountInspector(mux, gw, engine)
	defer inspector.Close()
	server.Handler = mux
	if c.tokens != nil {
		server.Handler = access.track(mux)
	}

	return serve(server, listener, gw, func(ctx context.Context) {
		senders := newWebhookSenders(engine)
		defer senders.wait()
		senders.replace(ctx, c.webhooks)
		rereadAtHangups(ctx, hangups, c, access, senders)
	})
}

func newServer(c *config) (*http.Server, error) {
	server := &http.Server{
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       bodyTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	closeUnusedAtShutdown(server)
	if c.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(c.tlsCert, c.tlsKey)
		if err != nil {
			return nil, fmt.Errorf("-tls-cert and -tls-key: %w", err)
		}
		server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	} else if !c.onLoopback() {
		slog.Warn("the token and the events cross the network unencrypted, unless a proxy adds TLS")
	}
	return server, nil
}

func newGateway(c *config, bus *eventbus.Bus, engine *stream.Engine, access *accessControl) (*gateway.Gateway, error) {
	opts := []gateway.Option{gateway.WithStreams(engine), gateway.WithLimits(c.limits), gateway.AllowOrigins(c.origins...)}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(c.topics))) {
		topic, err := eventbus.NewTopic[json.RawMessage](bus, name)
		if err != nil {
			return nil, fmt.Errorf("-topic: %w", err)
		}
		opts = append(opts, gateway.WithTopic(topic))
	}
	authorize := gateway.RequireToken(c.token)
	if c.tokens != nil {
		authorize = access.authorize
	} else if c.token == "" {
		return gateway.New(gateway.AllowAll, opts...)
	}
	// A page that points its own name at this address gains nothing by it, as it lacks the token.
	return gateway.New(authorize, append(opts, gateway.AllowHosts("*"))...)
}

// serve accepts requests until that fails or a signal comes, and then drains.
// It runs background meanwhile, and waits for it.
func serve(server *http.Server, listener net.Listener, gw *gateway.Gateway, background func(context.Context)) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	scheme, accept := "http", server.Serve
	if server.TLSConfig != nil {
		scheme, accept = "https", func(l net.Listener) error { return server.ServeTLS(l, "", "") }
	}
	accepting, ctx := errgroup.WithContext(signalled)
	accepting.Go(func() error {
		if err := accept(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	accepting.Go(func() error { collectEarly(ctx); return nil })
	slog.Info("serving", "url", fmt.Sprintf("%s://%s", scheme, listener.Addr()))
	accepting.Go(func() error { background(ctx); return nil })

	<-ctx.Done()
	stop() // a second signal ends the process
	drainErr := drain(server, gw)
	return errors.Join(accepting.Wait(), drainErr)
}

// drain ends event streams and polls, and lets other requests finish.
func drain(server *http.Server, gw *gateway.Gateway) error {
	slog.Info("draining")
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := gw.Close(); err != nil {
		slog.Warn("some members keep their partitions until their sessions time out", "error", err)
	}
	if err := server.Shutdown(ctx); err != nil {
		return errors.Join(fmt.Errorf("requests were cut off after %v: %w", drainTimeout, err), server.Close())
	}
	return nil
}
