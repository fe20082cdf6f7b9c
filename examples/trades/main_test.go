package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryWatcherIsToldAndTheAlertFiresOnce(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, 20, 1000))

	require.Contains(t, out.String(), "2000 subscriptions over 20 symbols")
	require.Contains(t, out.String(), "5000 shares of AAPL: 5 subscribers told")
	require.Contains(t, out.String(), "due, 0 missed")
	require.Equal(t, 1, strings.Count(out.String(), "alert"))
}
