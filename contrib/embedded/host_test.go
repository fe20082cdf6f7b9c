package embedded

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No test can cut the power, so this one looks inside.
func TestTheServerHasNoSocketAndSyncsUnlessToldNotTo(t *testing.T) {
	t.Parallel()
	for syncs, opts := range map[bool][]Option{true: nil, false: {WithoutSync()}} {
		h, err := startHost(t.TempDir(), configure(opts))
		require.NoError(t, err)
		assert.Equal(t, syncs, h.server.JetStreamConfig().SyncAlways)
		assert.Nil(t, h.server.Addr())
		require.NoError(t, h.close())
	}
}
