package embedded_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/natsconfig"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/internal/testing/streamtest"
	"github.com/eventbus/eventbus/stream"
)

// newDriver returns the driver that natsengine.New would build an engine on.
func newDriver(t *testing.T, conn *nats.Conn, opts ...natsengine.Option) (d driver.Driver) {
	capture := func(c *natsconfig.Config) {
		c.Wrap = func(built driver.Driver) driver.Driver { d = built; return built }
	}
	must(natsengine.New(conn, append(opts, capture)...))(t)
	return d
}

func TestEmbeddedConforms(t *testing.T) {
	t.Parallel()
	streamtest.Run(t, func(t *testing.T) *stream.Engine { return must(embedded.Open(t.TempDir()))(t) })
}

func TestTheDriverConformsOnOneServer(t *testing.T) {
	t.Parallel()
	conn := dial(t, startServer(t).ClientURL())
	streamtest.RunDriver(t, func(t *testing.T) driver.Driver { return newDriver(t, conn, ownPrefix()) })
}

func TestAClusterConforms(t *testing.T) {
	t.Parallel()
	url := proctest.StartCluster(t).URL()
	t.Run("engine", func(t *testing.T) {
		streamtest.Run(t, func(t *testing.T) *stream.Engine { return must(natsengine.New(dial(t, url)))(t) })
	})
	t.Run("driver", func(t *testing.T) {
		streamtest.RunDriver(t, func(t *testing.T) driver.Driver { return newDriver(t, dial(t, url)) })
	})
}

var prefixes atomic.Int32

func ownPrefix() natsengine.Option { return natsengine.WithPrefix(fmt.Sprint("p", prefixes.Add(1))) }
