package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/eventbus/eventbus"
)

const batchSize = 256

// A sum belongs to one queued handler, and has a cache line to itself.
type sum struct {
	total uint64
	_     [128 - 8]byte
}

func (s *sum) addOne(_ context.Context, v small) error {
	s.total += v.amount
	return nil
}

func (s *sum) addBatch(_ context.Context, batch []small) error {
	for _, v := range batch {
		s.total += v.amount
	}
	return nil
}

// summing publishes to Async subscribers that add up the events, one or a batch at a time.
func summing(ctxs *contexts, subscribers int, batched bool) operation {
	b, sums := newOurBus[small](eventbus.Async(queueSize), eventbus.OnFull(eventbus.Block)), make([]sum, subscribers)
	for i := range sums {
		if batched {
			must(eventbus.SubscribeBatch(b.topics[0], batchSize, sums[i].addBatch, b.opts...))
		} else {
			b.subscribe(0, sums[i].addOne)
		}
	}
	return func(n int) error {
		clear(sums)
		b.publish(ctxs, 0, smallPayload.from(0), n)
		check(b.bus.Flush(context.Background()))
		for i := range sums {
			if sums[i].total != uint64(n) {
				return fmt.Errorf("%w: subscriber %d handled %d events, want %d", errCount, i, sums[i].total, n)
			}
		}
		return nil
	}
}

// batches compares a batch handler with one that does the same work an event at a time.
func batches(cfg *config, request bool) ([]finding, error) {
	ctxs, release := newContexts(request)
	defer release()
	var findings []finding
	for _, subscribers := range []int{1, 10, 100} {
		size := fmt.Sprintf("Async to %d: ", subscribers)
		variants := []variant{
			{size + "an event a call", summing(ctxs, subscribers, false)},
			{fmt.Sprintf("%sup to %d a call", size, batchSize), summing(ctxs, subscribers, true)},
		}
		pair, err := compare(cfg, variants...)
		if err != nil {
			return nil, err
		}
		for i, v := range variants {
			each, err := allocations(v.op, cfg.crowd)
			if err != nil {
				return nil, err
			}
			pair[i].measured += fmt.Sprintf("; %.3f allocations an event", each)
		}
		findings = append(findings, pair...)
	}
	return findings, nil
}

// allocations counts those of all goroutines, for each of n repeats.
func allocations(op operation, n int) (float64, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := op(n)
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs-before.Mallocs) / float64(n), err
}
