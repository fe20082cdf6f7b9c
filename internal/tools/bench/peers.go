package main

import (
	"context"
	"reflect"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	evbus "github.com/asaskevich/EventBus"
	"github.com/cskr/pubsub/v2"
	gethevent "github.com/ethereum/go-ethereum/event"
	p2pevent "github.com/libp2p/go-libp2p/core/event"
	p2pbus "github.com/libp2p/go-libp2p/p2p/host/eventbus"

	"github.com/eventbus/eventbus"
)

// asaskevichBus calls handlers by reflection, so it gets the cheapest kind: one
// argument and no result. It has no queues, but starts a goroutine per delivery.
// Its transactional mode is the one that keeps events in order and holds the
// publisher back, as everyone else does.
type asaskevichBus[P, M any] struct {
	wire[P, M]
	bus  evbus.Bus
	mode mode
}

func newAsaskevichBus[P, M any](w wire[P, M], m mode) *asaskevichBus[P, M] {
	return &asaskevichBus[P, M]{w, evbus.New(), m}
}

// Its Unsubscribe cannot tell two closures of one function apart, and removes
// the oldest. The harness only ever asks for the oldest.
func (b *asaskevichBus[P, M]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	name, fn := topicNames[topic], func(m M) { b.handle(h, m) }
	if b.mode == syncMode {
		check(b.bus.Subscribe(name, fn))
	} else {
		check(b.bus.SubscribeAsync(name, fn, true))
	}
	return unsubscribeFunc(func() { check(b.bus.Unsubscribe(name, fn)) })
}

func (b *asaskevichBus[P, M]) publish(ctxs *contexts, topic int, v P, n int) {
	name, m := topicNames[topic], b.pack(v)
	slot := b.slot(&m)
	for range n {
		ctxs.fill(slot)
		b.bus.Publish(name, m)
	}
}

func (b *asaskevichBus[P, M]) close() { b.bus.WaitAsync() }

// cskrBus names its topics by integers, the cheapest key for its maps.
type cskrBus[P, M any] struct {
	wire[P, M]
	bus     *pubsub.PubSub[int, M]
	readers sync.WaitGroup
}

func newCskrBus[P, M any](w wire[P, M]) *cskrBus[P, M] {
	return &cskrBus[P, M]{wire: w, bus: pubsub.New[int, M](queueSize)}
}

func (b *cskrBus[P, M]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	ch := b.bus.Sub(topic)
	b.readers.Go(func() { b.read(h, ch) })
	return unsubscribeFunc(func() { b.bus.Unsub(ch) })
}

func (b *cskrBus[P, M]) publish(ctxs *contexts, topic int, v P, n int) {
	topics, m := []int{topic}, b.pack(v)
	slot := b.slot(&m)
	for range n {
		ctxs.fill(slot)
		b.bus.Pub(m, topics...)
	}
}

func (b *cskrBus[P, M]) close() {
	b.bus.Shutdown()
	b.readers.Wait()
}

// watermillBus carries bytes. It is charged nothing for encoding them or for
// message ids: every message shares one body, whose first byte tells the reader
// which value to hand over. PreserveContext spares it a context per delivery.
// Unless Publish waits for acknowledgements, it piles up goroutines without bound
// and loses the order of events, and is no faster on the whole.
type watermillBus[P comparable] struct {
	bus     *gochannel.GoChannel
	values  [maxPublishers]P
	bodies  map[P][]byte
	readers sync.WaitGroup
}

func newWatermillBus[P comparable](p payload[P]) *watermillBus[P] {
	b := &watermillBus[P]{
		bus: gochannel.NewGoChannel(gochannel.Config{
			OutputChannelBuffer:            queueSize,
			BlockPublishUntilSubscriberAck: true,
			PreserveContext:                true,
		}, nil),
		bodies: map[P][]byte{},
	}
	for i := range b.values {
		body := make([]byte, reflect.TypeFor[P]().Size())
		body[0] = byte(i)
		b.values[i] = p.from(i)
		b.bodies[b.values[i]] = body
	}
	return b
}

func (b *watermillBus[P]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	ctx, cancel := context.WithCancel(context.Background())
	messages := must(b.bus.Subscribe(ctx, topicNames[topic]))
	b.readers.Go(func() {
		for m := range messages {
			check(h(m.Context(), b.values[m.Payload[0]]))
			m.Ack()
		}
	})
	return unsubscribeFunc(func() {
		cancel()
		<-messages // the subscription ends in the background, and closes this
	})
}

func (b *watermillBus[P]) publish(ctxs *contexts, topic int, v P, n int) {
	name, body := topicNames[topic], b.bodies[v]
	for range n {
		check(b.bus.Publish(name, message.NewMessageWithContext(ctxs.next(), "", body)))
	}
}

func (b *watermillBus[P]) close() {
	check(b.bus.Close())
	b.readers.Wait()
}

// gethBus has a feed for each topic, and so shares nothing between topics. Its
// readers range over their channels, which is cheaper than selecting on Err too.
type gethBus[P, M any] struct {
	wire[P, M]
	feeds [maxTopics]struct {
		gethevent.FeedOf[M]
		_ [128]byte // keeps the feeds' locks on separate cache lines
	}
	readers sync.WaitGroup
}

func (b *gethBus[P, M]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	ch := make(chan M, queueSize)
	sub := b.feeds[topic].Subscribe(ch)
	b.readers.Go(func() { b.read(h, ch) })
	return unsubscribeFunc(func() {
		sub.Unsubscribe()
		close(ch)
	})
}

func (b *gethBus[P, M]) publish(ctxs *contexts, topic int, v P, n int) {
	feed, m := &b.feeds[topic], b.pack(v)
	slot := b.slot(&m)
	for range n {
		ctxs.fill(slot)
		feed.Send(m)
	}
}

func (b *gethBus[P, M]) close() { b.readers.Wait() }

// libp2pBus routes by an event's type, so each topic wraps messages in its own.
type libp2pBus[P, M any] struct {
	wire[P, M]
	bus      p2pevent.Bus
	emitters [maxTopics]p2pevent.Emitter
	types    [maxTopics]any
	readers  sync.WaitGroup
}

type (
	onFirstTopic[M any]  struct{ m M }
	onSecondTopic[M any] struct{ m M }
)

func newLibp2pBus[P, M any](w wire[P, M]) *libp2pBus[P, M] {
	b := &libp2pBus[P, M]{wire: w, bus: p2pbus.NewBus(), types: [...]any{new(onFirstTopic[M]), new(onSecondTopic[M])}}
	for i, t := range b.types {
		b.emitters[i] = must(b.bus.Emitter(t))
	}
	return b
}

func (b *libp2pBus[P, M]) subscribe(topic int, h eventbus.Handler[P]) subscription {
	sub := must(b.bus.Subscribe(b.types[topic], p2pbus.BufSize(queueSize)))
	b.readers.Go(func() {
		for e := range sub.Out() {
			if topic == 0 {
				b.handle(h, e.(onFirstTopic[M]).m)
			} else {
				b.handle(h, e.(onSecondTopic[M]).m)
			}
		}
	})
	return unsubscribeFunc(func() { check(sub.Close()) })
}

func (b *libp2pBus[P, M]) publish(ctxs *contexts, topic int, v P, n int) {
	emitter, m := b.emitters[topic], b.pack(v)
	slot := b.slot(&m)
	for range n {
		ctxs.fill(slot)
		if topic == 0 {
			check(emitter.Emit(onFirstTopic[M]{m}))
		} else {
			check(emitter.Emit(onSecondTopic[M]{m}))
		}
	}
}

func (b *libp2pBus[P, M]) close() {
	for _, e := range b.emitters {
		check(e.Close())
	}
	b.readers.Wait()
}
