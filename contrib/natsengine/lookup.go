package natsengine

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// maxFindable is the largest message that find can carry over any link. The
// answer is in base64, and a leaf node drops its link when one exceeds max_payload.
const maxFindable = maxMessage/4*3 - 4<<10

// A query finds the last message on a subject, or the first from some place on.
type query struct {
	LastOn   string `json:"last_by_subj,omitempty"`
	NextOn   string `json:"next_by_subj,omitempty"`
	Sequence uint64 `json:"seq,omitempty"`
}

type storedMessage struct {
	Sequence uint64    `json:"seq"` // 0 if there is no such message
	Header   []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

// find asks the stream's leader for a message. See maxFindable.
func (r *remote) find(ctx context.Context, q query) (storedMessage, error) {
	var answer struct{ Message storedMessage }
	err := r.ask(ctx, "STREAM.MSG.GET."+r.stream(), q, &answer)
	if code(err) == codeNoMessage {
		err = nil
	}
	return answer.Message, err
}

// lastSequence returns the sequence of a subject's last message, or 0, without
// fetching it. The leader names it in refusing a write that expects another.
func (r *remote) lastSequence(ctx context.Context, subject string) (uint64, error) {
	impossible := nats.Header{headerExpected: {strconv.FormatInt(math.MaxInt64, 10)}}
	_, err := r.publish(ctx, &nats.Msg{Subject: subject, Header: impossible})
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	if !ok || refusal.ErrorCode != codeWrongSequence {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimPrefix(refusal.Description, "wrong last sequence: "), 10, 64)
}

// findLarge returns a subject's last message, without its header, whatever its
// size. It takes a consumer, so it is far slower than find.
func (r *remote) findLarge(ctx context.Context, subject string) (m storedMessage, err error) {
	sequence, err := r.lastSequence(ctx, subject)
	if err != nil || sequence == 0 {
		return m, err
	}
	c, err := newConsumer(ctx, r, sequence-1)
	if err != nil {
		return m, err
	}
	defer c.close()
	for healthy := true; healthy && m.Sequence < sequence && ctx.Err() == nil; {
		healthy = c.receive(ctx, func(e driver.Entry) {
			if m.Sequence < sequence {
				m = storedMessage{Sequence: e.Offset + 1, Data: e.Data}
			}
		})
	}
	if m.Sequence != sequence { // It has been replaced meanwhile, or has not come.
		return storedMessage{}, errNoAnswer
	}
	return m, nil
}

// last returns a subject's last message, with retries. Its size is not known
// beforehand, so when find goes unanswered twice, findLarge takes over. That
// gets more attempts, as the link may need a few seconds to come back.
func (r *remote) last(ctx context.Context, subject string) (m storedMessage, err error) {
	const finds, attempts = 2, 6
	unanswered := 0
	if _, known := r.largeSubjects.Load(subject); known {
		unanswered = finds
	}
	err = r.do(ctx, func(ctx context.Context) error {
		if unanswered < finds {
			m, err = r.find(ctx, query{LastOn: subject})
		} else if m, err = r.findLarge(ctx, subject); err != nil && !transient(err) {
			unanswered, err = attempts-1, errNoAnswer // such as a limit on consumers, which find is free of
		}
		if errors.Is(err, errNoAnswer) {
			unanswered = (unanswered + 1) % attempts
		}
		return err
	})
	switch {
	case err == nil && len(m.Data) <= maxFindable:
		r.largeSubjects.Delete(subject)
	case err == nil && unanswered >= finds:
		r.largeSubjects.Store(subject, struct{}{})
	}
	return m, err
}
