package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus"
)

// latency has a crowd of publishers each publish once a period, to a crowd of
// Async subscribers, ten to a topic. A publisher's moment within the period is
// random, or in a burst the same for all.
//
// The schedule is fixed beforehand, and an event carries the time when it was
// due. So a publisher that is held up adds its delay to the latency instead of
// hiding it, and the lateness of Go's timers counts as well.
func latency(cfg *config, burst bool) ([]finding, error) {
	const (
		fanOut  = 10
		periods = 3
	)
	b := eventbus.New()
	topics := make([]*eventbus.Topic[time.Time], cfg.crowd/fanOut)
	for i := range topics {
		topics[i] = must(eventbus.NewTopic[time.Time](b, fmt.Sprint("topic", i)))
	}
	waits := make([]samples, cfg.crowd)
	for i := range waits {
		waits[i] = make(samples, 0, fanOut*periods)
		// Under the default policy a full queue drops, so a loss would show.
		must(topics[i%len(topics)].Subscribe(func(_ context.Context, due time.Time) error {
			waits[i] = append(waits[i], float64(time.Since(due)))
			return nil
		}, eventbus.Async(queueSize)))
	}
	runtime.GC()

	var publishers sync.WaitGroup
	start, random := time.Now().Add(cfg.period/4), rand.New(rand.NewPCG(1, 2))
	for i := range cfg.crowd {
		due := start
		if !burst {
			due = due.Add(time.Duration(random.Int64N(int64(cfg.period))))
		}
		publishers.Go(func() {
			for range periods {
				time.Sleep(time.Until(due))
				must(topics[i%len(topics)].Publish(context.Background(), due))
				due = due.Add(cfg.period)
			}
		})
	}
	publishers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), cfg.patience)
	defer cancel()
	if err := b.Shutdown(ctx); err != nil {
		return nil, err
	}

	all, lost := slices.Concat(waits...), 0
	for i, w := range waits {
		if len(w) > fanOut*periods {
			return nil, fmt.Errorf("%w: subscriber %d handled %d events, want %d", errCount, i, len(w), fanOut*periods)
		}
		lost += fanOut*periods - len(w)
	}
	delay := fmt.Sprintf("p50 %s, p99 %s, max %s", formatTime(all.median()), formatTime(all.quantile(0.99)), formatTime(slices.Max(all)))
	perSecond := int(float64(cfg.crowd*fanOut) / cfg.period.Seconds())
	return []finding{
		{
			fmt.Sprintf("%s publishers, %[1]s subscribers, %s topics, %s deliveries a second",
				formatCount(cfg.crowd), formatCount(len(topics)), formatCount(perSecond)),
			fmt.Sprintf("%s of %s lost", formatCount(lost), formatCount(len(all)+lost)),
		},
		{"From when a publish was due to its handler", delay},
	}, nil
}
