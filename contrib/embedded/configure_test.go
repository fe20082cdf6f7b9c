package embedded_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

func TestAppendReopensAPartitionLeftClosedByAProcessThatDied(t *testing.T) {
	ctx, conn := patient(t), dial(t, startServer(t).ClientURL())
	s := openStream(t, newEngine(t, conn), "s", stream.Config[int]{})

	// This is how a process leaves a partition if it dies while lowering MaxEvents.
	c := partitionStream(t, conn, "s", 0).CachedInfo().Config
	c.Subjects = []string{strings.TrimSuffix(c.Subjects[0], ">") + "closed"}
	c.Metadata["eventbus.closed"] = time.Now().Add(-time.Minute).Format(time.RFC3339Nano)
	must(plainClient(t, conn).UpdateStream(ctx, c))(t)

	must(s.Append(ctx, 7))(t)
	require.Equal(t, []int{7}, values(readAll(t, s)))
}
