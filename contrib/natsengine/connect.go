package natsengine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/natsconfig"
	"github.com/eventbus/eventbus/stream"
)

// openStore returns a store on conn, and creates its catalog if there is none.
func openStore(ctx context.Context, conn *nats.Conn, config natsconfig.Config) (*store, error) {
	return connect(ctx, conn, config, func(s *store) error {
		if err := s.chooseReplicas(ctx); err != nil {
			return err
		}
		return s.ensureCatalog(ctx)
	})
}

// openExistingStore returns a store to read from. It writes nothing.
func openExistingStore(ctx context.Context, conn *nats.Conn, config natsconfig.Config) (*store, error) {
	return connect(ctx, conn, config, func(s *store) error {
		return s.catalog.do(ctx, func(ctx context.Context) error {
			_, err := s.checkCatalog(ctx)
			return err
		})
	})
}

func connect(ctx context.Context, conn *nats.Conn, config natsconfig.Config, openCatalog func(*store) error) (*store, error) {
	if conn == nil {
		return nil, fmt.Errorf("%w: the connection is nil", stream.ErrInvalid)
	}
	apiPrefix := jetstream.DefaultAPIPrefix
	if config.Domain != "" {
		apiPrefix = "$JS." + config.Domain + ".API."
	}
	s := newStore(newClient(conn, apiPrefix, config.Fault), config)
	defer s.watchNode(s.root.catalog())()
	err := s.awaitJetStream(ctx, config.Domain)
	if err == nil {
		err = openCatalog(s)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// awaitJetStream returns once the server is known to be fit, and JetStream has answered.
func (s *store) awaitJetStream(ctx context.Context, domain string) error {
	var absent grace
	return s.retry(ctx, s.api, func(ctx context.Context) error {
		if err := checkServer(s.conn.ConnectedServerVersion(), s.conn.MaxPayload()); err != nil {
			return err
		}
		err := s.ask(ctx, "INFO", nil, nil)
		if code(err) != codeNotEnabledForAccount {
			if !errors.Is(err, nats.ErrNoResponders) && code(err) != codeNotEnabled {
				return err
			}
			// JetStream may be starting on this node, or on one that is not linked to it yet.
			local, _ := s.conn.ConnectedServerJetStream()
			linked := s.conn.ConnectedClusterName() != "" || domain != ""
			if linked && (local && domain == "" || !absent.over()) {
				return err
			}
		}
		if domain != "" {
			return fmt.Errorf("JetStream does not serve this account in domain %q: check WithDomain, and the leaf node's link", domain)
		}
		return errors.New("JetStream is not enabled: start nats-server with -js, and enable it for this account; " +
			"or, on a leaf node, name the hub's domain with WithDomain")
	})
}

// chooseReplicas sets the default number of replicas, or checks the caller's.
func (s *store) chooseReplicas(ctx context.Context) error {
	if s.replicas == 1 {
		return nil
	}
	clustered, err := s.isClustered(ctx)
	switch {
	case err != nil:
		return err
	case clustered:
		s.replicas = cmp.Or(s.replicas, 3)
	case s.replicas > 1:
		return fmt.Errorf("%w: %d replicas need a cluster, and this server is alone: leave out WithReplicas", stream.ErrInvalid, s.replicas)
	default:
		s.replicas = 1
	}
	return nil
}

// isClustered asks for a replicated consumer of a stream that does not exist. A
// lone server objects to the replicas, and a cluster to the stream. The
// connection does not tell: a leaf node may have a cluster's name without being
// one, or none although its hub is one.
func (s *store) isClustered(ctx context.Context) (bool, error) {
	request := createRequest{s.root.child("none").stream(), jetstream.ConsumerConfig{Name: "probe", Replicas: 3}}
	switch err := s.call(ctx, "CONSUMER.CREATE."+request.Stream+".probe", request, nil); code(err) {
	case codeNoStream:
		return true, nil
	case codeNotClustered:
		return false, nil
	default:
		return false, err
	}
}

// A grace tells servers that are still finding each other from servers that are set up otherwise.
type grace struct{ start time.Time }

// over reports whether a few seconds have passed since it was first called.
func (g *grace) over() bool {
	const period = 4 * time.Second
	if g.start.IsZero() {
		g.start = time.Now()
	}
	return time.Since(g.start) >= period
}

func checkServer(version string, maxPayload int64) error {
	switch {
	case version == "":
		return errDisconnected
	case !versionAtLeast(version, 2, 14):
		return fmt.Errorf("the server is version %s; nats-server 2.14 or later is needed", version)
	case maxPayload < maxMessage:
		return fmt.Errorf("the server's max_payload is %d bytes; its default of %d or more is needed", maxPayload, maxMessage)
	}
	return nil
}

func versionAtLeast(version string, needMajor, needMinor int) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > needMajor || major == needMajor && minor >= needMinor)
}
