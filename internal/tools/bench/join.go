package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus"
)

type price struct{ item, cents int64 }

func item(p price) int64 { return p.item }

// joining fills a large table, and has subscribers join it: as a program would see that, and then with
// the collector paused, which leaves the bus's own part.
func joining(cfg *config) ([]finding, error) {
	keys, before := slices.Max(cfg.indexSizes), liveBytes()
	topic := eventbus.MustTopic[price](eventbus.New(), "prices")
	prices, published := eventbus.NewTable(topic, item, nil), int64(0)
	publish := func() {
		must(topic.Publish(context.Background(), price{published % int64(keys), published}))
		published++
	}
	for range keys {
		publish()
	}
	bytes := (liveBytes() - before) / float64(keys)

	findings := []finding{{fmt.Sprintf("Memory for each of %s keys, with an 8 B key and a 16 B value", formatCount(keys)), formatBytes(bytes)}}
	collected, err := holdUp(cfg, prices, publish, "")
	if err != nil {
		return nil, err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	paused, err := holdUp(cfg, prices, publish, ", collector paused")
	return slices.Concat(findings, collected, paused), err
}

// holdUp measures how long a publisher is held up while a subscriber joins and takes what the table keeps. The
// machine holds it up too, so each join is followed by as long a time in which a goroutine merely keeps a core busy.
func holdUp(cfg *config, prices *eventbus.Table[price, int64], publish func(), suffix string) ([]finding, error) {
	var subscribing, during, without samples
	for range cfg.rounds {
		var (
			subscribed, took time.Duration
			err              error
		)
		during = append(during, longestCall(publish, func() { subscribed, took, err = join(cfg, prices) }))
		if err != nil {
			return nil, err
		}
		subscribing = append(subscribing, float64(subscribed))
		without = append(without, longestCall(publish, func() {
			for start := time.Now(); time.Since(start) < took; {
				continue
			}
		}))
	}
	worst := func(s samples) string {
		return fmt.Sprintf("%s; %s in the worst round", formatTime(s.median()), formatTime(slices.Max(s)))
	}
	return []finding{
		{"Subscribe, with Key and Coalesce" + suffix, formatTime(subscribing.median())},
		{"Longest publish while a subscriber joins" + suffix, worst(during)},
		{"Longest publish in as long a time with none" + suffix, worst(without)},
	}, nil
}

// join subscribes, waits for as many events as the table keeps, and leaves.
func join(cfg *config, prices *eventbus.Table[price, int64]) (subscribed, took time.Duration, err error) {
	keys := prices.Len()
	start, got, caughtUp := time.Now(), 0, make(chan struct{})
	sub := must(prices.Subscribe(func(context.Context, price) error {
		if got++; got == keys {
			close(caughtUp)
		}
		return nil
	}, eventbus.Async(keys), eventbus.Key(item), eventbus.Coalesce()))
	subscribed = time.Since(start)
	select {
	case <-caughtUp:
	case <-time.After(cfg.patience):
		err = fmt.Errorf("%w: a new subscriber never had %d events", errCount, keys)
	}
	took = time.Since(start)
	sub.Unsubscribe()
	<-sub.Done()
	return subscribed, took, err
}

// longestCall calls f without a pause while work runs, and returns the nanoseconds of the slowest call.
func longestCall(f, work func()) float64 {
	runtime.GC()
	var (
		longest time.Duration
		done    atomic.Bool
		calling sync.WaitGroup
		started = make(chan struct{})
	)
	calling.Go(func() {
		close(started)
		for last := false; !last; last = done.Load() {
			start := time.Now()
			f()
			longest = max(longest, time.Since(start))
		}
	})
	<-started
	work()
	done.Store(true)
	calling.Wait()
	return float64(longest)
}
