package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

// flagNames rewrites the engine's advice for someone who has flags, not options.
var flagNames = strings.NewReplacer("WithDomain", "-nats-domain", "WithReplicas", "-nats-replicas", "WithMaxBytes", "-nats-max-bytes")

// openEngine opens the store that c names. Call disconnect once the engine is closed.
func openEngine(c *config, opts ...stream.Option) (_ *stream.Engine, disconnect func(), err error) {
	if c.nats == "" {
		engine, err := embedded.Open(c.data, embedded.WithEngineOptions(opts...))
		return engine, func() {}, err
	}
	conn, err := connect(c)
	if err != nil {
		return nil, nil, fmt.Errorf("connect to NATS: %w", err)
	}
	engine, err := natsengine.New(conn, natsengine.WithPrefix(c.natsPrefix), natsengine.WithDomain(c.natsDomain),
		natsengine.WithReplicas(c.natsReplicas), natsengine.WithMaxBytes(c.natsMaxBytes), natsengine.WithEngineOptions(opts...))
	if err != nil {
		conn.Close()
		return nil, nil, errors.New(flagNames.Replace(err.Error()))
	}
	return engine, conn.Close, nil
}

// connect fails if no server answers now, and after that outlasts any outage.
func connect(c *config) (*nats.Conn, error) {
	opts := []nats.Option{
		nats.Name("eventbusd"),
		nats.MaxReconnects(-1),
		nats.FlusherTimeout(5 * time.Second), // A write to a silent node would lock the connection for a minute.
		nats.IgnoreAuthErrorAbort(),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { slog.Warn("disconnected from NATS", "error", err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) { slog.Info("reconnected to NATS", "server", conn.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { slog.Warn("trouble with NATS", "error", err) }),
	}
	if c.natsCreds != "" {
		opts = append(opts, nats.UserCredentials(c.natsCreds))
	}
	conn, err := nats.Connect(c.nats, opts...)
	switch _, malformed := errors.AsType[*url.Error](err); {
	case malformed: // which would quote the password
		return nil, errors.New("its address is not a list of URLs such as nats://user:password@host:4222; percent-encode the password")
	case errors.Is(err, nats.ErrNoServers):
		return nil, fmt.Errorf("%w: check that one is running at an address in -nats", err)
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("%w: the server wants valid credentials, from -nats-creds or in the -nats address", err)
	}
	return conn, err
}
