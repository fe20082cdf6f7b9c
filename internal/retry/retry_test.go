package retry_test

import (
	"fmt"
	"io"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/retry"
)

func TestPermanentMarksAnErrorAndKeepsIt(t *testing.T) {
	err := fmt.Errorf("reading: %w", retry.Permanent(io.EOF))
	require.True(t, retry.IsPermanent(err))
	require.ErrorIs(t, err, io.EOF)
	require.EqualError(t, err, "reading: EOF")
	require.False(t, retry.IsPermanent(io.EOF))
	require.NoError(t, retry.Permanent(nil))
}

func TestPauseDoublesWithJitterAndStaysWithinItsBounds(t *testing.T) {
	const s, longest = time.Second, time.Duration(math.MaxInt64)
	for _, c := range []struct {
		failures              int
		least, most, from, to time.Duration
	}{
		{1, 4 * s, 60 * s, 4 * s, 5 * s},
		{3, 4 * s, 60 * s, 16 * s, 20 * s},
		{math.MaxInt32, 4 * s, 60 * s, 48 * s, 60 * s},
		{math.MaxInt32, 1, longest, longest - longest/5, longest},
		{5, s, s, s, s},
		{math.MaxInt32, 0, s, 0, 0},
	} {
		seen := map[time.Duration]bool{}
		for range 100 {
			d := retry.Pause(c.failures, c.least, c.most)
			require.True(t, c.from <= d && d <= c.to, "%+v gave %v", c, d)
			seen[d] = true
		}
		require.Equal(t, c.from < c.to, len(seen) > 1, "%+v", c)
	}
}
