package stream_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

func engineWithGroup(t *testing.T, c stream.GroupConfig[int]) (*stream.Engine, *stream.Group[int]) {
	e := stream.Memory()
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	s, err := stream.Open(t.Context(), e, "s", stream.Config[int]{MaxEvents: 5})
	require.NoError(t, err)
	g, err := s.Group(t.Context(), "g", c)
	require.NoError(t, err)
	return e, g
}

func TestAnEngineReadsAStreamsPresentSettings(t *testing.T) {
	e, _ := engineWithGroup(t, stream.GroupConfig[int]{})
	s, err := stream.Open(t.Context(), e, "s", stream.Config[int]{MaxEvents: 9})
	require.NoError(t, err)
	settings, err := e.Settings(t.Context(), "s")
	require.NoError(t, err)
	assert.Equal(t, s.Settings(), settings)
	_, err = e.Settings(t.Context(), "other")
	assert.ErrorIs(t, err, stream.ErrNotFound)
}

func TestAGroupsMetadataChangesOneEntryAtATime(t *testing.T) {
	e, g := engineWithGroup(t, stream.GroupConfig[int]{Metadata: map[string]string{"kept": "1", "gone": "2"}})
	require.NoError(t, g.SetMetadata(t.Context(), "new", "3"))
	require.NoError(t, g.SetMetadata(t.Context(), "gone", ""))
	require.ErrorIs(t, g.SetMetadata(t.Context(), "huge", strings.Repeat("x", 1<<20)), stream.ErrTooLarge)
	stats, err := e.Stats(t.Context(), "s")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"kept": "1", "new": "3"}, stats.Groups[0].Metadata)

	require.NoError(t, g.Delete(t.Context()))
	assert.ErrorIs(t, g.SetMetadata(t.Context(), "new", "4"), stream.ErrNotFound)
}
