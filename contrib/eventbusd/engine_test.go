package main_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNATSFlagsReachTheEngineAndAreNamedInItsErrors(t *testing.T) {
	t.Parallel()
	node := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		JetStream: true, JetStreamDomain: "hub", JetStreamMaxStore: 1 << 30, StoreDir: t.TempDir(),
	}))(t)
	node.Start()
	t.Cleanup(func() { node.Shutdown(); node.WaitForShutdown() })
	require.True(t, node.ReadyForConnections(patience))
	startWith := func(args ...string) *process { return start(t, command(t, append(args, "-nats", node.ClientURL())...)) }

	for args, want := range map[string]string{
		"-nats-replicas 3":     "leave out -nats-replicas",
		"-nats-max-bytes 4GiB": "lower -nats-max-bytes",
		"-nats-domain other":   "check -nats-domain",
	} {
		status, output := startWith(strings.Fields(args)...).wait()
		assert.NotZero(t, status)
		assert.Contains(t, output, want)
	}
	s := ready(startWith("-nats-domain", "hub", "-nats-replicas", "1", "-nats-max-bytes", "8MiB"))
	assert.EqualValues(t, 8<<20, must(node.Jsz(nil))(t).ReservedStore, "by the catalog")
	s.stop()
}
