package natsengine

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// awaitReplicas returns once all the stream's replicas hold it. At first only each log's leader does.
func (r *restore) awaitReplicas(ctx context.Context) error {
	if r.store.replicas == 1 {
		return nil
	}
	logs := make([]*remote, r.listing.settings.Partitions)
	for p := range logs {
		logs[p] = &remote{client: r.store.client, namespace: r.store.root.child(r.listing.id).log(p)}
	}
	return inParallel(logs, func(log *remote) error { return log.awaitFollowers(ctx) })
}

// awaitFollowers waits until every replica has reached the leader's end.
//
// The leader calls a follower current until that has asked to catch up, so its word is not enough. A consumer
// is put on a replica at random, and tells where that replica ends.
func (r *remote) awaitFollowers(ctx context.Context) error {
	const maxProbes = 60 // which miss one of five replicas about once in a million times
	complete := map[string]bool{}
	for probes, done := 0, false; !done; {
		err := r.retry(ctx, r.api, func(ctx context.Context) error {
			i, err := r.info(ctx, infoRequest{})
			if err != nil {
				return err
			}
			if i.Cluster == nil || slices.ContainsFunc(i.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
				return errCatchingUp
			}
			if done = i.State.LastSeq == 0 || len(complete) >= i.Config.Replicas || probes == maxProbes; done {
				return nil
			}
			node, end, err := r.probe(ctx)
			if code(err) == codeNoStream || code(err) == codeConsumerNotCreated || err == nil && end < i.State.LastSeq {
				probes = 0
				return errCatchingUp
			}
			if err == nil {
				complete[node] = true
				probes++
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// probe returns the name of some replica's node, and the last sequence that it holds.
func (r *remote) probe(ctx context.Context) (node string, end uint64, err error) {
	created, err := r.createConsumer(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy})
	if err != nil {
		return "", 0, err
	}
	r.deleteConsumer(created.Name)
	if created.Cluster != nil {
		node = created.Cluster.Leader
	}
	return node, created.Delivered.Stream, nil
}
