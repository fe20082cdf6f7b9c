package main

import (
	"context"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// billing is sync, receipts are async, and audit is buffered with room for 3
	// placing A-1 for $40
	//   billed A-1
	//   event 1: 1 succeeded, 0 failed, 2 queued, 0 dropped
	// placing A-2 for $2500
	//   ! billing did not handle A-2: card declined
	//   event 2: 0 succeeded, 1 failed, 2 queued, 0 dropped
	// placing A-3 for $15
	//   billed A-3
	//   event 3: 1 succeeded, 0 failed, 2 queued, 0 dropped
	// placing A-4 for $99
	//   billed A-4
	//   ! audit did not handle A-4: queue full
	//   event 4: 1 succeeded, 0 failed, 1 queued, 1 dropped
	// placing A-5 for $310
	//   billed A-5
	//   ! audit did not handle A-5: queue full
	//   event 5: 1 succeeded, 0 failed, 1 queued, 1 dropped
	// draining the audit queue, two at a time
	//   audited A-1
	//   audited A-2
	//   1 left
	// draining the audit queue, two at a time
	//   audited A-3
	//   0 left
	// shutting down, which waits for the receipts
	//   mailed [A-1 A-2 A-3 A-4 A-5]
	// totals
	//   billing (sync): 4 succeeded, 1 failed
	//   receipts (async): 5 succeeded, 0 failed, 0 dropped
	//   audit (buffered): 3 succeeded, 0 failed, 2 dropped
}
