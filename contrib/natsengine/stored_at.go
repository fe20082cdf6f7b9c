package natsengine

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// smallEntries is the average size up to which an entry is fetched whole to learn its time.
const smallEntries = 16 << 10

// StoredAt takes the cheapest way that is open: the log's description, the message itself, or its headers.
func (l *log) StoredAt(ctx context.Context, offset uint64) (stored time.Time, err error) {
	err = l.do(ctx, func(ctx context.Context) error {
		i, err := l.info(ctx, infoRequest{})
		switch state := i.State; {
		case err != nil || state.Msgs == 0 || offset >= state.LastSeq:
		case offset < state.FirstSeq:
			stored = state.FirstTime
		case offset+1 == state.LastSeq:
			stored = state.LastTime
		case state.Bytes/state.Msgs > smallEntries || l.findFailed.Load():
			stored, err = l.peekAtTime(ctx, offset+1)
		default:
			var m storedMessage
			m, err = l.find(ctx, query{NextOn: ">", Sequence: offset + 1})
			if stored = m.Time; errors.Is(err, errNoAnswer) {
				l.findFailed.Store(true)
			}
		}
		return err
	})
	return stored, err
}

// peekAtTime makes one attempt to learn when the first message from a sequence on was stored, without its body.
func (l *log) peekAtTime(ctx context.Context, sequence uint64) (none time.Time, err error) {
	created, err := l.createConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: sequence, HeadersOnly: true,
	})
	if err != nil {
		return none, err
	}
	defer l.deleteConsumer(created.Name)
	inbox, err := l.conn.SubscribeSync(l.conn.NewInbox())
	if err != nil {
		return none, sendError(err)
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.
	if err := l.sendPull(created.Name, inbox.Subject, pullRequest{Messages: 1, NoWait: true}); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	m, err := inbox.NextMsgWithContext(ctx)
	if err != nil {
		return none, sendError(err)
	}
	if d, ok := parseDelivery(m.Reply); ok {
		return d.stored, nil
	}
	return none, errCatchingUp // Its replica is behind, or the message has just been removed.
}
