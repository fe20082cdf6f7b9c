package spare_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/spare"
)

func TestASpareLastsOnlyWhileSomethingElseRefersToIt(t *testing.T) {
	var s spare.Spare[[64]byte]
	held := s.Get()
	held[0] = 1
	runtime.GC()
	require.True(t, held == s.Get())

	runtime.GC()
	require.Zero(t, s.Get()[0])
}
