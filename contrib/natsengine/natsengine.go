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
// users see an ordinary reconnect. Name every node to nats.Connect: a client
// forgets the ones that it only discovered when its own node loses them.
//
// An acknowledged event is on a majority of its replicas. Whether it has
// reached their disks is the operator's choice: see docs/durability.md.
package natsengine

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

// startTimeout leaves room for a cluster that is starting to hold a few elections.
const startTimeout = 30 * time.Second

// New returns an engine on conn, which stays the caller's to close, after the
// engine. Connect with nats.MaxReconnects(-1), or a long outage closes conn for
// good.
//
// The server must be nats-server 2.14 or later, with JetStream. New waits up to
// 30 seconds for it to be ready, and refuses data in a newer format. If the
// servers call for [WithReplicas], [WithMaxBytes] or [WithDomain], it says so.
func New(conn *nats.Conn, opts ...Option) (*stream.Engine, error) {
	config, err := configure(opts)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	s, err := openStore(ctx, conn, config)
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
