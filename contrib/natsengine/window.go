package natsengine

import (
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"
)

const (
	windowBytes = 2 << 20 // about what the buffers of a busy socket hold
	framing     = 256     // about what a message's subject and the server's headers add to it
)

// A sendWindow limits what is written to a node before it has answered a ping.
// A write to a full socket holds the connection's lock until its FlusherTimeout,
// a minute by default, and until then the watchdog cannot leave a silent node.
type sendWindow struct {
	conn    *nats.Conn
	written atomic.Int64        // since the last ping that was answered
	pinging *semaphore.Weighted // one at a time
}

func newSendWindow(conn *nats.Conn) *sendWindow {
	return &sendWindow{conn: conn, pinging: semaphore.NewWeighted(1)}
}

// admit waits until so many bytes may be written. The context must have a deadline.
func (w *sendWindow) admit(ctx context.Context, bytes int) error {
	size := int64(bytes)
	if w.written.Add(size) <= windowBytes {
		return nil
	}
	if err := w.pinging.Acquire(ctx, 1); err != nil {
		return errCongested
	}
	defer w.pinging.Release(1)
	if w.written.Add(size) <= windowBytes { // Another's ping has made room.
		return nil
	}
	// With one node there is no other to turn to.
	if len(w.conn.Servers()) > 1 && w.conn.FlushWithContext(ctx) != nil {
		return errCongested
	}
	w.written.Store(size)
	return nil
}
