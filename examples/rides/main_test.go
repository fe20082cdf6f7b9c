package main

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	main()
	// Output:
	// billing: a worker starts; partitions per worker: [6]
	// billing: a worker joins; partitions per worker: [3 3]
	// billing: a worker leaves; partitions per worker: [6]
	// billing: 300 charges for 300 rides, 375000 cents
	// receipts: 299 sent
	// receipts: ride 137 is a dead letter after 3 attempts: no symbol for EUR
	// receipts: 1 redriven, 300 sent
	// analytics: starting 300 rides behind
	// analytics: 20 drivers, driver-0 has 15 rides
}
