package main

import (
	"context"
	"sync"

	"github.com/eventbus/eventbus"
)

// A bus is a contender as the harness drives it. Topics are numbered from 0.
type bus[P any] interface {
	subscribe(topic int, h eventbus.Handler[P]) subscription
	// publish publishes v n times, each with the next context. The loop is the contender's
	// own, so that the harness adds no dynamic call to an event.
	publish(ctxs *contexts, topic int, v P, n int)
	// close waits for the bus's goroutines. Every subscription has been ended.
	close()
}

type subscription interface{ Unsubscribe() }

type unsubscribeFunc func()

func (f unsubscribeFunc) Unsubscribe() { f() }

// The contenders that are no peers.
const (
	ours     = "eventbus"
	bareLoop = "bare loop"
	channels = "channels"
)

func isPeer(name string) bool { return name != ours && name != bareLoop && name != channels }

var topicNames = [maxTopics]string{"orders.placed", "orders.shipped"}

// A mode says where handlers run.
type mode string

const (
	syncMode  mode = "Sync"  // in the publisher's goroutine
	asyncMode mode = "Async" // in the background, behind a queue that blocks when it is full
)

// A contender opens a bus in each mode that it has.
type contender[P any] struct {
	name string
	open map[mode]func() bus[P]
}

// contenders returns everyone, in the order of the table's columns. Peers with
// no place for a context send it beside the payload, but only for a request. Channels never do.
func contenders[P comparable](p payload[P], request bool) []contender[P] {
	if request {
		return contendersOn(p, withContext[P]())
	}
	return contendersOn(p, payloadOnly[P]())
}

// contendersOn leaves a mode out where a contender lacks it: only the bare loop
// and asaskevich can call a handler in the publisher's goroutine, since the rest
// deliver to channels, and the bare loop can do nothing else.
func contendersOn[P comparable, M any](p payload[P], w wire[P, M]) []contender[P] {
	type modes = map[mode]func() bus[P]
	return []contender[P]{
		{ours, modes{
			syncMode:  func() bus[P] { return newOurBus[P]() },
			asyncMode: func() bus[P] { return newOurBus[P](eventbus.Async(queueSize), eventbus.OnFull(eventbus.Block)) },
		}},
		{bareLoop, modes{syncMode: func() bus[P] { return new(loopBus[P]) }}},
		{channels, modes{asyncMode: func() bus[P] { return &channelBus[P]{capacity: queueSize} }}},
		{"asaskevich", modes{
			syncMode:  func() bus[P] { return newAsaskevichBus(w, syncMode) },
			asyncMode: func() bus[P] { return newAsaskevichBus(w, asyncMode) },
		}},
		{"cskr", modes{asyncMode: func() bus[P] { return newCskrBus(w) }}},
		{"watermill", modes{asyncMode: func() bus[P] { return newWatermillBus(p) }}},
		{"go-ethereum", modes{asyncMode: func() bus[P] { return &gethBus[P, M]{wire: w} }}},
		{"libp2p", modes{asyncMode: func() bus[P] { return newLibp2pBus(w) }}},
	}
}

// A wire turns a payload into the message M that a contender carries, and back.
type wire[P, M any] struct {
	pack   func(P) M
	handle func(eventbus.Handler[P], M)
	// read handles every message of a channel, without handle's extra call and copy.
	read func(eventbus.Handler[P], <-chan M)
}

func payloadOnly[P any]() wire[P, P] {
	return wire[P, P]{
		pack:   func(v P) P { return v },
		handle: func(h eventbus.Handler[P], v P) { check(h(context.Background(), v)) },
		read: func(h eventbus.Handler[P], ch <-chan P) {
			for v := range ch {
				check(h(context.Background(), v))
			}
		},
	}
}

type envelope[P any] struct {
	ctx context.Context
	v   P
}

// slot returns where a message keeps its context, or nil if it has none.
func (wire[P, M]) slot(m *M) *context.Context {
	if e, ok := any(m).(*envelope[P]); ok {
		return &e.ctx
	}
	return nil
}

func withContext[P any]() wire[P, envelope[P]] {
	return wire[P, envelope[P]]{
		pack:   func(v P) envelope[P] { return envelope[P]{v: v} },
		handle: func(h eventbus.Handler[P], m envelope[P]) { check(h(m.ctx, m.v)) },
		read: func(h eventbus.Handler[P], ch <-chan envelope[P]) {
			for m := range ch {
				check(h(m.ctx, m.v))
			}
		},
	}
}

// ourBus is this project's bus.
type ourBus[P any] struct {
	bus    *eventbus.Bus
	topics [maxTopics]*eventbus.Topic[P]
	opts   []eventbus.SubscribeOption
}

func newOurBus[P any](opts ...eventbus.SubscribeOption) *ourBus[P] {
	b := &ourBus[P]{bus: eventbus.New(), opts: opts}
	for i, name := range topicNames {
		b.topics[i] = must(eventbus.NewTopic[P](b.bus, name))
	}
	return b
}

func (b *ourBus[P]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	return must(b.topics[topic].Subscribe(h, b.opts...))
}

func (b *ourBus[P]) publish(ctxs *contexts, topic int, v P, n int) {
	t := b.topics[topic]
	for range n {
		_, err := t.Publish(ctxs.next(), v)
		check(err)
	}
}

func (b *ourBus[P]) close() { check(b.bus.Shutdown(context.Background())) }

// loopBus is the floor for Sync: calls through a slice of functions, which the
// compiler cannot inline, with no lock and no recovery. Like channelBus it has a
// fixed set of subscribers: Unsubscribe serves only to tear it down.
type loopBus[P any] struct {
	handlers [maxTopics][]eventbus.Handler[P]
}

func (b *loopBus[P]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	b.handlers[topic] = append(b.handlers[topic], h)
	return unsubscribeFunc(func() {})
}

func (b *loopBus[P]) publish(ctxs *contexts, topic int, v P, n int) {
	handlers := b.handlers[topic]
	for range n {
		ctx := ctxs.next()
		for _, h := range handlers {
			check(h(ctx, v))
		}
	}
}

func (b *loopBus[P]) close() {}

// channelBus is what one writes by hand for Async: a buffered channel and a
// goroutine for each subscriber, with no lock, no select and no context.
type channelBus[P any] struct {
	capacity int
	queues   [maxTopics][]chan P
	readers  sync.WaitGroup
}

func (b *channelBus[P]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	ch := make(chan P, b.capacity)
	b.queues[topic] = append(b.queues[topic], ch)
	b.readers.Go(func() {
		for v := range ch {
			check(h(context.Background(), v))
		}
	})
	return unsubscribeFunc(func() { close(ch) })
}

func (b *channelBus[P]) publish(_ *contexts, topic int, v P, n int) {
	queues := b.queues[topic]
	for range n {
		for _, ch := range queues {
			ch <- v
		}
	}
}

func (b *channelBus[P]) close() { b.readers.Wait() }
