package natsengine

import (
	"context"
	"sync"
	"time"
)

const (
	probeInterval = time.Second

	// A node is left after this many probes in a row with no sign of a quorum.
	// Each full round of the nodes doubles it, as the fault is then the cluster's.
	minMissedProbes = 5
	maxMissedProbes = 20
)

// watchNode moves the connection to another node whenever its own is silent or
// cut off from the cluster, until stop is called. The NATS client takes minutes
// to notice the first, and never notices the second.
//
// It cannot wait for a call to fail: a consumer on a node that is cut off goes
// on sending heartbeats, and looks like one at the end of a quiet log.
func (c *client) watchNode(catalog namespace) (stop func()) {
	if !c.conn.Opts.AllowReconnect || c.conn.Opts.MaxReconnect == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	w := &watchdog{catalog: remote{client: c, namespace: catalog}, patience: minMissedProbes}
	w.running.Go(func() { w.run(ctx) })
	return func() { cancel(); w.running.Wait() }
}

// watchNodeUntilClosed is watchNode for the life of the store.
func (s *store) watchNodeUntilClosed() {
	s.spawn(func() {
		defer s.watchNode(s.root.catalog())()
		<-s.life.ctx.Done()
	})
}

// A watchdog counts how long the connection's node has gone without a sign of
// a quorum: a write that was stored, or an answer from a leader that has one.
type watchdog struct {
	catalog remote
	running sync.WaitGroup

	reconnects uint64 // the connection's count, when last seen
	missed     int    // probes since this node last gave a sign of a quorum
	patience   int    // how many may be missed
	left       int    // nodes left since any gave one
}

func (w *watchdog) run(ctx context.Context) {
	for sleep(ctx, probeInterval); ctx.Err() == nil; sleep(ctx, probeInterval) {
		conn := w.catalog.conn
		nodes, reconnects := len(conn.Servers()), conn.Stats().Reconnects
		switch {
		case w.catalog.sawQuorum.Swap(false):
			w.missed, w.patience, w.left = 0, minMissedProbes, 0
		case nodes < 2 || !conn.IsConnected() || reconnects != w.reconnects:
			w.missed = 0
		case w.missed < w.patience:
			w.missed++
			w.running.Go(func() { w.probe(ctx) })
		default:
			_ = conn.ForceReconnect() // It fails only once the connection is closed.
			if w.missed, w.left = 0, w.left+1; w.left%nodes == 0 {
				w.patience = min(2*w.patience, maxMissedProbes)
			}
		}
		w.reconnects = reconnects
	}
}

// probe asks about the catalog. Probes overlap, so that a link which is only slow answers them all.
func (w *watchdog) probe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxTimeout)
	defer cancel()
	// These refusals come from the cluster's own leader.
	if _, err := w.catalog.bounds(ctx); err == nil || code(err) == codeNoStream || code(err) == codeStreamOffline {
		w.catalog.sawQuorum.Store(true)
	}
}
