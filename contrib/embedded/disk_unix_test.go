//go:build unix

package embedded_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

func init() { roles["cramped"], roles["unprivileged"] = runCramped, runUnprivileged }

// runCramped appends until a file reaches the process's limit, where a write is
// cut short and then fails, as on a full disk.
func runCramped(args []string) error {
	size, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 500_000, Max: 500_000}); err != nil {
		return err
	}
	e, err := embedded.Open(args[0])
	if err != nil {
		return err
	}
	ctx := context.Background()
	s, err := stream.Open(ctx, e, "s", stream.Config[[]byte]{Codec: rawCodec{}})
	if err != nil {
		return err
	}
	acked, err := appendUntilRefused(ctx, s, size)
	fmt.Println("acked", acked)
	fmt.Println("refused", err)
	_, err = s.Append(ctx, nil)
	fmt.Println("refused", err)
	fmt.Println("closed", e.Close())
	return nil
}

func TestAFullDiskIsAClearErrorAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, size := range []string{"1", "30", "100"} {
		t.Run("batches of "+size, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			child := proctest.Start(t, "cramped", dir, size)
			acked := must(strconv.Atoi(child.Await("acked", 1)))(t)
			require.Positive(t, acked)
			for n := range 2 {
				assert.Regexp(t, "the disk refused a write.*file too large", child.Await("refused", n+1))
			}
			child.Await("closed", 1)

			s := openStream(t, openDir(t, dir), "s", stream.Config[[]byte]{Codec: rawCodec{}})
			records := readAll(t, s)
			require.GreaterOrEqual(t, len(records), acked)
			for i, r := range records {
				require.Equal(t, []int{i, 10_000}, []int{int(r.Offset), len(r.Value)})
			}
			assert.EqualValues(t, len(records), must(s.Append(patient(t), nil))(t).Offset)
		})
	}
}

// runUnprivileged opens a directory as somebody whom permissions bind.
func runUnprivileged(args []string) error {
	if os.Geteuid() == 0 {
		const nobody = 65534
		if err := syscall.Setuid(nobody); err != nil {
			return err
		}
	}
	_, err := embedded.Open(args[0])
	fmt.Println("opened", err)
	return nil
}

func TestAnUnwritableDirectoryIsAClearError(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o555))
	assert.Regexp(t, "^embedded: open .*permission denied", proctest.Start(t, "unprivileged", dir).Await("opened", 1))
}
