package embedded

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASnapshotIsPacedByWhatItDecompressesTo(t *testing.T) {
	t.Parallel()
	var snapshot bytes.Buffer
	w := s2.NewWriter(&snapshot)
	_, err := w.Write(make([]byte, restoreStep+restoreRate/4))
	require.NoError(t, errors.Join(err, w.Close()))
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		passed, err := io.ReadAll(pace(bytes.NewReader(snapshot.Bytes())))
		require.NoError(t, err)
		assert.Equal(t, snapshot.Bytes(), passed)
		assert.InDelta(t, 0.25, time.Since(start).Seconds(), 0.01)

		broken := errors.New("broken")
		_, err = io.ReadAll(pace(io.MultiReader(io.LimitReader(&snapshot, 20), iotest.ErrReader(broken))))
		assert.ErrorIs(t, err, broken)
	})
}
