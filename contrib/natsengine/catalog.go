package natsengine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// serverVersion returns that of the server that holds the catalog, which behind a leaf node is not the connected one.
func (s *store) serverVersion(ctx context.Context) (version string, err error) {
	err = s.catalog.do(ctx, func(ctx context.Context) error {
		i, err := s.catalog.info(ctx, infoRequest{})
		version = cmp.Or(i.Config.Metadata["_nats.ver"], s.conn.ConnectedServerVersion())
		return err
	})
	return version, err
}

// checkCatalog refuses a catalog that is not ours to read, and returns its replicas.
func (s *store) checkCatalog(ctx context.Context) (replicas int, err error) {
	i, err := s.catalog.info(ctx, infoRequest{})
	if err != nil {
		return 0, err
	}
	format, err := strconv.Atoi(i.Config.Metadata[formatKey])
	if err != nil {
		return 0, fmt.Errorf("JetStream stream %s belongs to something else: choose another prefix", i.Config.Name)
	}
	return i.Config.Replicas, checkFormat(format)
}

// ensureCatalog creates the catalog, and so finds out whether the servers can hold the engine's streams.
func (s *store) ensureCatalog(ctx context.Context) error {
	var tooFew grace
	return s.retry(ctx, s.api, func(ctx context.Context) error {
		err := s.explainRefusal(s.placeCatalog(ctx))
		if code(err) != codeNoPeers {
			return err
		}
		lack := fmt.Sprintf("the cluster has too few nodes for %d replicas: start more, or ask for fewer with WithReplicas (%v)", s.replicas, err)
		// A node that the caller has named exists, and may yet start.
		if named := len(s.conn.Servers()) - len(s.conn.DiscoveredServers()); named >= s.replicas || !tooFew.over() {
			return transientError(lack)
		}
		return errors.New(lack)
	})
}

// placeCatalog makes one attempt at a catalog that is as safe as the streams that it will name.
func (s *store) placeCatalog(ctx context.Context) error {
	replicas, err := s.checkCatalog(ctx)
	switch {
	case code(err) == codeNoStream:
		config := s.tableConfig(s.catalog.namespace, "eventbus catalog")
		if err = s.ask(ctx, "STREAM.CREATE."+config.Name, config, nil); err == nil {
			_, err = s.checkCatalog(ctx)
		}
		if code(err) == codeNameInUse || code(err) == codeNoStream {
			return errNoLeader // Another engine is creating it, or a node has yet to hear of it: look again.
		}
	case err == nil && replicas < s.replicas:
		err = s.catalog.reconfigure(ctx, func(c *jetstream.StreamConfig) { c.Replicas = s.replicas })
	}
	return err
}

// A listing is what the catalog says of a name.
type listing struct {
	name     string
	id       string
	settings driver.Settings
	revision uint64
}

func catalogKey(name string) string { return catalogKeys.EncodeToString([]byte(name)) }

func (s *store) lookUp(ctx context.Context, name string) (listing, error) {
	item, err := s.catalog.Get(ctx, catalogKey(name))
	if err != nil {
		return listing{}, err
	}
	if item.Revision == 0 {
		return listing{}, driver.ErrNotFound
	}
	id, settings, err := decodeRecord(item.Data)
	return listing{name, id, settings, item.Revision}, err
}

// putListing writes a listing, if its name is still at its revision.
func (s *store) putListing(ctx context.Context, l listing) error {
	data, err := encodeRecord(l.id, l.settings)
	if err == nil {
		_, err = s.catalog.Swap(ctx, catalogKey(l.name), driver.Item{Revision: l.revision, Data: data})
	}
	return err
}

func (s *store) List(ctx context.Context) ([]string, error) {
	keys, err := s.catalog.Keys(ctx, "")
	if err != nil {
		return nil, err
	}
	var names []string
	for _, key := range keys {
		item, err := s.catalog.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		if name, err := catalogKeys.DecodeString(key); err == nil && item.Revision != 0 {
			names = append(names, string(name))
		}
	}
	return names, nil
}
