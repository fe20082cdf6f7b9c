package stream_test

import (
	"testing"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/internal/testing/streamtest"
	"github.com/eventbus/eventbus/stream"
)

func TestMemoryConforms(t *testing.T) {
	t.Parallel()
	streamtest.Run(t, func(*testing.T) *stream.Engine { return stream.Memory(quiet) })
}

func TestMemoryDriverConforms(t *testing.T) {
	t.Parallel()
	streamtest.RunDriver(t, func(*testing.T) driver.Driver { return new(memory.Driver) })
}

// A slow link takes the paths that engines on a network take.
func TestSharedRemoteStoreConforms(t *testing.T) {
	t.Parallel()
	store := new(memory.Driver)
	streamtest.Run(t, func(*testing.T) *stream.Engine {
		link := faulty.NewLink(store, 1)
		link.Set(faulty.Faults{Delay: 200 * time.Microsecond})
		return stream.NewEngine(link, quiet)
	})
}
