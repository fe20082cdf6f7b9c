package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"go.opentelemetry.io/otel/propagation"

	"github.com/eventbus/eventbus/stream"
)

const (
	maxReply      = 64 << 10    // bytes of a reply's headers, and of its body
	replyTimeout  = time.Second // for the body, which decides nothing
	maxExcerpt    = 200         // characters of the body in a dead letter's cause
	maxRetryAfter = time.Hour
)

// receiverFaults are the statuses from 400 to 499 that say nothing against the event. A wrong
// secret or a route that is missing during a deployment would make a dead letter of every one.
var receiverFaults = []int{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusProxyAuthRequired,
	http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests,
}

// errGone is how a receiver asks for no more events.
var errGone = errors.New("the receiver answered 410 Gone")

// A poster sends the events of one stream to a webhook's receiver.
type poster struct {
	*webhook
	created time.Time // of the stream
	signers []*standardwebhooks.Webhook
	client  *http.Client
}

func newPoster(w *webhook, created time.Time) (*poster, error) {
	signers, err := w.signers()
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxResponseHeaderBytes = maxReply
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns // Partitions are sent at the same time.
	return &poster{w, created, signers, &http.Client{
		Transport: transport,
		// Only the operator says where events go.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, err
}

// post is the group's handler. Clients can read its errors, so they leave out the URL.
func (p *poster) post(ctx context.Context, r stream.Record[[]byte]) error {
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("no answer in %v", p.timeout))
	defer cancel()
	request, err := p.request(ctx, r)
	if err != nil {
		return err
	}
	reply, err := p.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return fmt.Errorf("POST to the receiver: %w", err)
	}
	defer reply.Body.Close()
	defer time.AfterFunc(replyTimeout, cancel).Stop()
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxReply)) // The status stands even if the body breaks off.
	return outcome(reply, body)
}

func (p *poster) request(ctx context.Context, r stream.Record[[]byte]) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(r.Value))
	if err != nil {
		return nil, err
	}
	id, now := p.id(r), time.Now()
	signatures := make([]string, len(p.signers))
	for i, signer := range p.signers {
		if signatures[i], err = signer.Sign(id, now, r.Value); err != nil {
			return nil, err
		}
	}
	h := request.Header
	h.Set(standardwebhooks.HeaderWebhookID, id)
	h.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	h.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	h.Set("User-Agent", "eventbusd")
	h.Set("Content-Type", "application/json")
	if !json.Valid(r.Value) {
		h.Set("Content-Type", "application/octet-stream")
	}
	// Of the headers that a client chose, only a well-formed trace context is passed on.
	var trace propagation.TraceContext
	trace.Inject(trace.Extract(context.Background(), propagation.MapCarrier(r.Headers)), propagation.HeaderCarrier(h))
	return request, nil
}

// id is the same on every attempt and every instance. A position alone would not do: a stream
// that is made anew, or restored from an older backup, gives it to another event.
func (p *poster) id(r stream.Record[[]byte]) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %s", p.created.UnixMicro(), r.Partition, r.Offset, r.Time.UnixMicro(), p.stream))
	return fmt.Sprintf("msg_%x", sum[:16])
}

// outcome tells the group what to do with an event after a reply.
func outcome(reply *http.Response, body []byte) error {
	status := reply.StatusCode
	err := errors.New(strings.TrimSpace(fmt.Sprintf("the receiver answered %d %s", status, http.StatusText(status))))
	switch class := status / 100; {
	case class == 2:
		return nil
	case status == http.StatusGone:
		return stream.RetryAfter(errGone, 0) // The event waits for the group to be resumed.
	case class == 3:
		err = fmt.Errorf("%w, and redirects are not followed: correct the webhook's url", err)
	case class == 4 && !slices.Contains(receiverFaults, status):
		return stream.Permanent(fmt.Errorf("%w: %.*q", err, maxExcerpt, bytes.TrimSpace(body)))
	}
	if wait := retryAfter(reply.Header.Get("Retry-After")); wait > 0 {
		return stream.RetryAfter(err, wait)
	}
	return err
}

// retryAfter reads a number of seconds or a date. For anything else it is not positive.
func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	return 0
}
