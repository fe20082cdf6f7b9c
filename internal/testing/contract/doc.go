// Package contract holds the black-box tests of package eventbus. It exports nothing.
//
// The tests come in five kinds:
//
//   - Scenarios, each named for one promise. They run in a testing/synctest bubble, where
//     "still waiting" is an exact statement and a lost wake-up is a failure, not a time-out.
//   - Replays of traces recorded from the Java bus that this one agrees with. Every *.jsonl
//     and *.jsonl.gz file in testdata is replayed; traces_test.go describes the format.
//   - Property tests, which compare the bus with a plain model, or check that every waiter
//     gets its turn. Their seed is fixed; explore with -rapid.seed=0 -rapid.checks=100000.
//   - Races between real goroutines, meant for the race detector.
//   - A stress test, which runs for the duration in $EVENTBUS_SOAK when that is set.
package contract
