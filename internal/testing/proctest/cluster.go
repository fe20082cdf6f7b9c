package proctest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// NodeRole names the role that a [Cluster] starts its nodes in. The test
// supplies it, which keeps nats-server out of this module. Its one argument is
// a nats-server configuration file; it prints "ready" once it accepts clients,
// and then serves until it is stopped.
const NodeRole = "nats-node"

// A Cluster is three NATS servers with JetStream, on loopback.
type Cluster struct {
	// Nodes holds each node's latest process. Node i's server name is NodeName(i).
	Nodes [3]*Process

	t       testing.TB
	configs [3]string
	urls    [3]string
	proxies [3][]*proxy // those on the routes from and to each node
}

// NodeName returns the server name of node i.
func NodeName(i int) string { return fmt.Sprint("n", i) }

// StartCluster starts the nodes, which may still be electing a leader when it
// returns. Each setting is a line for their jetstream block, such as
// "sync_interval: always".
func StartCluster(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	return startCluster(t, false, settings)
}

// StartProxiedCluster is [StartCluster] with a proxy on every route, for [Cluster.Isolate].
// Its nodes tell clients of no others, so a client that is given one node stays with it.
func StartProxiedCluster(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	return startCluster(t, true, settings)
}

func startCluster(t testing.TB, proxied bool, settings []string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	addresses := freeAddresses(t, 2*len(c.Nodes))
	clients, routes := addresses[:len(c.Nodes)], addresses[len(c.Nodes):]
	for i := range c.Nodes {
		dir, advertised, peers := t.TempDir(), routes[i], routes
		if proxied {
			advertised, peers = c.proxyRoutes(i, routes)
		}
		c.urls[i], c.configs[i] = "nats://"+clients[i], filepath.Join(dir, "nats.conf")
		config := fmt.Sprintf(`server_name: %s
listen: %q
jetstream {
  store_dir: %q
  %s
}
cluster {
  name: test
  listen: %q
  advertise: %q
  no_advertise: %t
  routes: ["nats://%s"]
}
`, NodeName(i), clients[i], dir, strings.Join(settings, "\n"), routes[i], advertised, proxied, strings.Join(peers, `", "nats://`))
		must(t, os.WriteFile(c.configs[i], []byte(config), 0o600))
	}
	for i := range c.Nodes {
		c.Nodes[i] = Start(t, NodeRole, c.configs[i])
	}
	for _, node := range c.Nodes {
		node.Await("ready", 1)
	}
	return c
}

// proxyRoutes returns the addresses at which node i is to reach each node, and
// a dead end for it to advertise, so that no node learns a way around the proxies.
func (c *Cluster) proxyRoutes(i int, routes []string) (advertised string, peers []string) {
	peers = slices.Clone(routes)
	for j := range peers {
		if j != i {
			p := startProxy(c.t, routes[j])
			peers[j], c.proxies[i], c.proxies[j] = p.address(), append(c.proxies[i], p), append(c.proxies[j], p)
		}
	}
	deadEnd := startProxy(c.t, routes[i])
	deadEnd.setCut(true)
	return deadEnd.address(), peers
}

// Isolate cuts the routes of node i, in a proxied cluster. Clients still reach it.
func (c *Cluster) Isolate(i int) {
	c.t.Helper()
	if len(c.proxies[i]) == 0 {
		c.t.Fatal("Isolate needs StartProxiedCluster")
	}
	for _, p := range c.proxies[i] {
		p.setCut(true)
	}
}

// URLFrom is [Cluster.URL] with node i first.
func (c *Cluster) URLFrom(i int) string {
	return strings.Join(slices.Concat(c.urls[i:], c.urls[:i]), ",")
}

// NodeURL names node i alone.
func (c *Cluster) NodeURL(i int) string { return c.urls[i] }

// URL names every node, in the form that nats.Connect takes.
func (c *Cluster) URL() string { return strings.Join(c.urls[:], ",") }

// Restart kills node i if it is running, and starts it again on its data.
func (c *Cluster) Restart(i int) {
	c.t.Helper()
	c.Nodes[i].Kill()
	c.Nodes[i] = Start(c.t, NodeRole, c.configs[i])
	c.Nodes[i].Await("ready", 1)
}

// freeAddresses picks ports below the range that systems hand out by
// themselves, so that no connection takes a node's port while the node is down.
func freeAddresses(t testing.TB, n int) (addresses []string) {
	t.Helper()
	for range 100 * n {
		address := fmt.Sprint("127.0.0.1:", 20_000+rand.IntN(12_000))
		l, err := net.Listen("tcp", address)
		if err != nil {
			continue
		}
		must(t, l.Close())
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
		if len(addresses) == n {
			return addresses
		}
	}
	t.Fatal("found no free ports on loopback")
	return nil
}
