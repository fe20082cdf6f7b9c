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
}

// NodeName returns the server name of node i.
func NodeName(i int) string { return fmt.Sprint("n", i) }

// StartCluster starts the nodes, which may still be electing a leader when it
// returns. Each setting is a line for their jetstream block, such as
// "sync_interval: always".
func StartCluster(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	addresses := freeAddresses(t, 2*len(c.Nodes))
	clients, routes := addresses[:len(c.Nodes)], addresses[len(c.Nodes):]
	for i := range c.Nodes {
		dir := t.TempDir()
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
  routes: ["nats://%s"]
}
`, NodeName(i), clients[i], dir, strings.Join(settings, "\n"), routes[i], strings.Join(routes, `", "nats://`))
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
