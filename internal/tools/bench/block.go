package main

import (
	"errors"
	"fmt"
	"sync"

	"github.com/eventbus/eventbus"
)

// blocking has publishers compete for room in one queue, and in one channel of the same capacity.
func blocking(cfg *config, capacity int) ([]finding, error) {
	var findings []finding
	for _, publishers := range []int{1, 2, 8} {
		size := fmt.Sprintf("%d publishing: ", publishers)
		theirs, closeTheirs := competing(cfg, &channelBus[small]{capacity: capacity}, publishers)
		our, closeOurs := competing(cfg, newOurBus[small](eventbus.Async(capacity), eventbus.OnFull(eventbus.Block)), publishers)
		pair, err := compare(cfg, variant{size + "a channel", theirs}, variant{size + ours, our})
		if err := errors.Join(err, closeTheirs(), closeOurs()); err != nil {
			return nil, err
		}
		findings = append(findings, pair...)
	}
	return findings, nil
}

// competing shares n events out among publishers, which have one subscriber.
func competing(cfg *config, b bus[small], publishers int) (op operation, closeBus func() error) {
	r := newRig(cfg, b, smallPayload, 1)
	r.subscribeAll(1)
	return func(n int) error {
		r.watchdog.Reset(cfg.patience + 10*cfg.sample) // this rig lasts for all the rounds
		r.expect(0, 0, n)
		var wg sync.WaitGroup
		for i := range publishers {
			wg.Go(func() { r.publish(background(), 0, smallPayload.from(0), (n+i)/publishers) })
		}
		wg.Wait()
		return r.wait()
	}, r.close
}
