package main_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const partitions = 4

// A tick is the value that publishers append, less its padding.
type tick struct {
	N   int           // counts the events of its stream, from 0
	Due time.Duration // when it was to be sent, since the tests began
}

var began = time.Now()

func newTick(n int, due time.Time) string {
	return fmt.Sprintf(`{"n":%d,"due":%d,"padding":%q}`, n, due.Sub(began), strings.Repeat("x", 200))
}

func eventsOf(stream int) string { return fmt.Sprintf("/v1/streams/s%d/events", stream) }

func (c *client) createStream(stream int, settings string) {
	c.test.Helper()
	c.expect(http.StatusCreated, fmt.Sprintf("PUT /v1/streams/s%d", stream), fmt.Sprintf(`{"partitions":%d,%s}`, partitions, settings))
}

// appendTick may be repeated, as the tick's number is its id.
func (c *client) appendTick(ctx context.Context, stream, n int, due time.Time) error {
	a, err := c.try(ctx, fmt.Sprintf("POST %s?id=%d", eventsOf(stream), n), newTick(n, due))
	if err == nil && a.status != http.StatusOK {
		err = fmt.Errorf("append: %d %s", a.status, a.body)
	}
	return err
}

// An audit is one subscriber's account of a stream, across its connections.
type audit struct {
	cursor    string
	offsets   [partitions]uint64 // the next that each partition must give
	seen      []bool             // by tick
	latencies []time.Duration
	total     *atomic.Int64 // of all subscribers
}

// errBroken marks the end of a connection, as opposed to a fault in what it carried.
var errBroken = errors.New("the event stream broke")

// read returns nil once every tick has come, exactly once and in the order of its partition.
// It leaves the feed open, so that the load stays the same until the last subscriber has finished.
func (a *audit) read(f *feed) error {
	for len(a.latencies) < len(a.seen) {
		e, err := f.next()
		if err != nil {
			return fmt.Errorf("%w after %d events of %d: %w", errBroken, len(a.latencies), len(a.seen), err)
		}
		var r struct {
			Partition int
			Offset    uint64
			Value     tick
		}
		switch err := json.Unmarshal([]byte(e.data), &r); {
		case err != nil || e.name != "":
			return fmt.Errorf("got %+v in place of an event", e)
		case r.Offset != a.offsets[r.Partition]:
			return fmt.Errorf("partition %d gave offset %d in place of %d", r.Partition, r.Offset, a.offsets[r.Partition])
		case a.seen[r.Value.N]:
			return fmt.Errorf("tick %d came twice", r.Value.N)
		}
		a.cursor, a.seen[r.Value.N] = e.id, true
		a.offsets[r.Partition]++
		a.latencies = append(a.latencies, time.Since(began)-r.Value.Due)
		a.total.Add(1)
	}
	return nil
}

// A crowd is clients that stop together: at the first error, at a deadline, or with their test.
type crowd struct {
	t       testing.TB
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
}

func newCrowd(t testing.TB, limit time.Duration) *crowd {
	c := &crowd{t: t}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	c.ctx, c.fail = context.WithCancelCause(ctx)
	t.Cleanup(func() { cancel(); c.running.Wait() })
	return c
}

func (c *crowd) add(client func(context.Context) error) {
	c.running.Go(func() {
		if err := client(c.ctx); err != nil {
			c.fail(err)
		}
	})
}

func (c *crowd) check() {
	c.t.Helper()
	require.NoError(c.t, context.Cause(c.ctx))
}

func (c *crowd) wait() {
	c.t.Helper()
	c.running.Wait()
	c.check()
	c.fail(nil) // which closes the feeds
}

func sleepUntil(ctx context.Context, t time.Time) {
	select {
	case <-time.After(time.Until(t)):
	case <-ctx.Done():
	}
}
