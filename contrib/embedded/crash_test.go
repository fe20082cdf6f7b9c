package embedded_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

var crashGroups = []string{"billing", "receipts"}

func init() { roles["busy"] = runBusy }

// runBusy appends singly and in batches, and consumes, until it is killed.
func runBusy(args []string) error {
	dir, round, sync := args[0], args[1], args[2] == "true"
	var opts []embedded.Option
	if !sync {
		opts = append(opts, embedded.WithoutSync())
	}
	e, err := embedded.Open(dir, opts...)
	if err != nil {
		return err
	}
	ctx, failed := context.Background(), make(chan error)
	s, err := openWork(ctx, e)
	if err != nil {
		return err
	}
	for _, name := range crashGroups {
		g, err := s.Group(ctx, name, stream.GroupConfig[step]{})
		if err != nil {
			return err
		}
		go func() { failed <- g.Consume(ctx, printHandled(name)) }()
	}
	for i, size := range []int{1, 1, 1, 1, 20, 100} {
		go func() {
			failed <- writeSteps(ctx, s, fmt.Sprint(round, "-", i), size, func(acks []sighting) bool {
				for _, a := range acks {
					a.print("acked")
				}
				return true
			})
		}()
	}
	return <-failed
}

func TestSoakKillingTheProcessLosesNothing(t *testing.T) {
	t.Parallel()
	end, long := soakEnd(t)
	if !long {
		killRepeatedly(t, 4)
	}
	for ; long; long = time.Now().Before(end) && !t.Failed() {
		t.Run("20 kills", func(t *testing.T) { killRepeatedly(t, 20) })
	}
}

func killRepeatedly(t *testing.T, kills int) {
	dir := t.TempDir()
	var children []*proctest.Process
	for round := range kills {
		// A kill spares what the operating system holds, so it must cost nothing without sync either.
		child := proctest.Start(t, "busy", dir, strconv.Itoa(round), strconv.FormatBool(round%4 != 3))
		child.Await("acked", 1+rand.N(500))
		child.Await(crashGroups[round%2], 1+rand.N(200))
		time.Sleep(rand.N(10 * time.Millisecond)) // so as not to fall in step with the child
		child.Kill()
		require.Empty(t, child.Lines("error:"))
		children = append(children, child)
	}

	s := must(openWork(patient(t), openDir(t, dir)))(t)
	stored := auditLog(t, s, sightings(t, "acked", children...))
	for _, name := range crashGroups {
		handled := sightings(t, name, children...)
		lag := int(groupStats(t, s, name).Lag)
		require.Less(t, lag, len(stored), "no commit survived")
		m := must(openGroup(t, s, name).Join(patient(t)))(t)
		for lag > 0 {
			for _, r := range must(m.Poll(patient(t), lag))(t) {
				handled = append(handled, sight(r.Value, r.Position))
				lag--
			}
		}
		auditGroup(t, stored, handled)
	}
}
