// Package natsengine keeps streams in NATS JetStream, where many processes can
// share them and they outlive the loss of a node.
//
// Each partition is a JetStream stream of its own, so the partitions of one
// stream spread over a cluster. The stored layout is versioned, and any NATS
// client can read it: see docs/storage-format.md.
//
// # Faults
//
// A call waits out elections and reconnects for as long as its context lasts,
// so give it a deadline; a cluster takes up to ten seconds to replace a leader
// that crashed. The engine's own retries never store an event twice. An append
// that returns an error may still have been stored: repeat it with the same ID.
//
// If the connection's node shows no sign of a quorum for about six seconds, and
// the connection knows other nodes, the engine makes it reconnect. Its other
// users see an ordinary reconnect.
//
// An acknowledged event is on a majority of its replicas. Whether it has
// reached their disks is the operator's choice: see docs/durability.md.
package natsengine

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/natsconfig"
	"github.com/eventbus/eventbus/stream"
)

// startTimeout leaves room for a cluster that is starting to hold a few elections.
const startTimeout = 30 * time.Second

// An Option configures [New] or [Copy].
type Option func(*natsconfig.Config)

// WithReplicas sets how many nodes, from 1 to 5, hold each stream that the
// engine creates. The default is 3 on a cluster and 1 on a single server.
// Streams that exist keep their number.
func WithReplicas(n int) Option {
	return func(c *natsconfig.Config) { c.Replicas = n }
}

// WithPrefix sets what the engine's JetStream streams and subjects begin with:
// up to 32 of a-z, 0-9 and '-'. The default is "eventbus". Engines share their
// streams if they have the same prefix, and otherwise do not see each other.
func WithPrefix(prefix string) Option {
	return func(c *natsconfig.Config) { c.Prefix = prefix }
}

// WithEngineOptions passes on the options that every engine takes, such as
// [stream.WithLogger].
func WithEngineOptions(opts ...stream.Option) Option {
	return func(c *natsconfig.Config) { c.Engine = append(c.Engine, opts...) }
}

// New returns an engine on conn, which stays the caller's to close, after the
// engine. Connect with nats.MaxReconnects(-1), or a long outage closes conn for
// good.
//
// The server must be nats-server 2.14 or later, with JetStream. New waits up to
// 30 seconds for it to be ready, and refuses data in a newer format.
func New(conn *nats.Conn, opts ...Option) (*stream.Engine, error) {
	config, err := configure(opts)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	s, err := connect(ctx, conn, config)
	if err == nil {
		err = s.ensureCatalog(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("natsengine: %w", err)
	}
	s.watchNodeUntilClosed()
	var d driver.Driver = s
	if config.Wrap != nil {
		d = config.Wrap(d)
	}
	return stream.NewEngine(d, config.Engine...), nil
}

var validPrefix = regexp.MustCompile(`^[a-z0-9-]{1,32}$`)

func configure(opts []Option) (natsconfig.Config, error) {
	config := natsconfig.Config{Prefix: "eventbus"}
	for _, opt := range opts {
		opt(&config)
	}
	switch {
	case !validPrefix.MatchString(config.Prefix):
		return config, fmt.Errorf("natsengine: %w: prefix %q is not 1 to 32 of a-z, 0-9 and '-'", stream.ErrInvalid, config.Prefix)
	case config.Replicas < 0 || config.Replicas > 5:
		return config, fmt.Errorf("natsengine: %w: %d replicas; JetStream keeps 1 to 5", stream.ErrInvalid, config.Replicas)
	}
	return config, nil
}

// connect returns a store on conn once it knows that the server will do.
func connect(ctx context.Context, conn *nats.Conn, config natsconfig.Config) (*store, error) {
	if conn == nil {
		return nil, fmt.Errorf("%w: the connection is nil", stream.ErrInvalid)
	}
	c := newClient(conn, jetstream.DefaultAPIPrefix, config.Fault)
	defer c.watchNode(namespace(config.Prefix).catalog())()
	var clustered bool
	err := c.retry(ctx, c.api, func(ctx context.Context) error {
		clustered = conn.ConnectedClusterName() != ""
		if err := checkServer(conn.ConnectedServerVersion(), conn.MaxPayload()); err != nil {
			return err
		}
		err := c.ask(ctx, "INFO", nil, nil)
		if code(err) == codeNotEnabledForAccount || !clustered && (errors.Is(err, nats.ErrNoResponders) || code(err) == codeNotEnabled) {
			return errors.New("JetStream is not enabled: start nats-server with -js, and enable it for this account")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	replicas := config.Replicas
	switch {
	case replicas > 1 && !clustered:
		return nil, fmt.Errorf("%w: %d replicas need a cluster, and this server is alone", stream.ErrInvalid, replicas)
	case replicas == 0 && clustered:
		replicas = 3
	case replicas == 0:
		replicas = 1
	}
	return newStore(c, namespace(config.Prefix), replicas), nil
}

func checkServer(version string, maxPayload int64) error {
	const needMajor, needMinor = 2, 14
	if version == "" {
		return errDisconnected
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < needMajor || major == needMajor && minor < needMinor {
		return fmt.Errorf("the server is version %s; nats-server %d.%d or later is needed", version, needMajor, needMinor)
	}
	if maxPayload < maxMessage {
		return fmt.Errorf("the server's max_payload is %d bytes; its default of %d or more is needed", maxPayload, maxMessage)
	}
	return nil
}
