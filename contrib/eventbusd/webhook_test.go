package main_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	orders       = "/v1/streams/orders"
	billingGroup = orders + "/groups/billing"
)

var oldSecret, newSecret = "whsec_" + strings.Repeat("old0", 8), "whsec_" + strings.Repeat("new1", 8)

// A receiver takes webhooks on loopback, and holds each until the test answers it.
type receiver struct {
	t     *testing.T
	url   string
	posts chan post
}

type post struct {
	path, body string
	header     http.Header
	status     chan int
}

func newReceiver(t *testing.T) *receiver {
	posts := make(chan post, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // One that is cut fails its signature.
		p := post{r.URL.Path, string(body), r.Header, make(chan int, 1)}
		posts <- p
		select {
		case status := <-p.status:
			w.WriteHeader(status)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return &receiver{t, server.URL, posts}
}

// entry is the webhook "billing" for the stream "orders", with any further fields.
func (r *receiver) entry(path, secrets, fields string) string {
	return fmt.Sprintf("billing: {stream: orders, url: %q, secret: %s, timeout: 1m, backoff: 1ms, %s}\n", r.url+path, secrets, fields)
}

func (r *receiver) file(fields string) string {
	return writeFile(r.t, []byte(r.entry("/in", oldSecret, fields)))
}

// next returns the next request, which must have the body.
func (r *receiver) next(body string) post {
	r.t.Helper()
	select {
	case p := <-r.posts:
		require.Equal(r.t, body, p.body)
		return p
	case <-time.After(patience):
		r.t.Fatalf("the receiver never got %s", body)
		return post{}
	}
}

func (r *receiver) answer(body string, status int) post {
	r.t.Helper()
	p := r.next(body)
	p.status <- status
	return p
}

func (p post) id() string { return p.header.Get("Webhook-Id") }

func (p post) verify(t *testing.T, secret string) error {
	return must(standardwebhooks.NewWebhook(secret))(t).Verify([]byte(p.body), p.header)
}

func (c *client) createOrders(values ...string) {
	c.expect(http.StatusCreated, "PUT "+orders, `{"partitions": 1}`)
	c.appendOrders(values...)
}

func (c *client) closed() bool {
	_, err := c.try(c.test.Context(), "GET /v1/health", "")
	return err != nil
}

func (c *client) appendOrders(values ...string) {
	for _, value := range values {
		c.expect(http.StatusOK, "POST "+orders+"/events", value)
	}
}

func TestAWebhookSendsSignedEventsInOrderFromAStreamThatComesLater(t *testing.T) {
	t.Parallel()
	r := newReceiver(t)
	s := serve(t, "-webhooks", r.file("from: newest"))
	s.await("waiting for its stream")
	s.expect(http.StatusNotFound, "GET "+orders, "")

	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	s.createOrders(`{"total":1}`, "2")
	s.expect(http.StatusOK, "POST "+orders+"/events?header=traceparent:"+trace+"&header=tracestate:a%0Ab&header=host:other&header=webhook-id:mine", "3")
	failed, first := r.answer(`{"total":1}`, http.StatusServiceUnavailable), r.answer(`{"total":1}`, http.StatusOK)
	refused, third := r.answer("2", http.StatusUnprocessableEntity), r.answer("3", http.StatusAccepted)
	for _, p := range []post{failed, first, refused, third} {
		require.NoError(t, p.verify(t, oldSecret))
		assert.Equal(t, "application/json", p.header.Get("Content-Type"))
		assert.Regexp(t, `^msg_\w+$`, p.id())
	}
	assert.Equal(t, failed.id(), first.id())
	assert.NotEqual(t, first.id(), refused.id())
	assert.Equal(t, trace, third.header.Get("Traceparent"))
	eventually(t, "the refused event is listed", func() bool {
		return strings.Contains(s.expect(http.StatusOK, "GET "+billingGroup+"/dead-letters", "").body, "the receiver answered 422")
	})

	s.expect(http.StatusNoContent, "DELETE "+orders, "")
	s.createOrders(`{"total":1}`)
	assert.NotEqual(t, first.id(), r.answer(`{"total":1}`, http.StatusOK).id(), "the same position in another stream")
	assert.NotContains(t, s.stop(), oldSecret)
}

func TestAStopWaitsForTheReceiverAndAKillRepeatsTheID(t *testing.T) {
	t.Parallel()
	r := newReceiver(t)
	args := []string{"-data", t.TempDir(), "-webhooks", r.file("")}
	s := serve(t, args...)
	s.createOrders("1", "2")
	held := r.next("1")
	s.signal(syscall.SIGTERM)
	s.await("draining")
	eventually(t, "the port is closed", s.closed)
	held.status <- http.StatusOK
	s.succeeds()

	s = serve(t, args...)
	held = r.next("2")
	s.kill()

	s = serve(t, args...)
	assert.Equal(t, held.id(), r.answer("2", http.StatusOK).id())
	s.stop()
}

func TestRereadingAddsChangesAndRemovesWebhooks(t *testing.T) {
	t.Parallel()
	r, file := newReceiver(t), writeFile(t, []byte("{}"))
	s := serve(t, "-webhooks", file)
	s.createOrders("0")

	// A worker's group must not share its events with a webhook.
	s.expect(http.StatusCreated, "PUT "+billingGroup, "")
	s.reread(file, r.entry("/in", oldSecret, "from: newest"), "is not a webhook's")
	assert.Contains(t, s.expect(http.StatusOK, "GET "+billingGroup, "").body, `"backoff":"100ms"`)
	s.expect(http.StatusNoContent, "DELETE "+billingGroup, "")
	s.appendOrders("1")
	r.answer("1", http.StatusOK)

	s.reread(file, "billing: {}", "kept the old webhooks")
	s.appendOrders("2")
	held := r.next("2")
	s.reread(file, r.entry("/moved", newSecret+" "+oldSecret, ""), "reread the webhooks")
	s.appendOrders("3")
	held.status <- http.StatusOK
	moved := r.answer("3", http.StatusOK)
	assert.Equal(t, "/moved", moved.path)
	require.NoError(t, moved.verify(t, oldSecret))
	require.NoError(t, moved.verify(t, newSecret))

	s.reread(file, "{}", "a webhook was removed")
	eventually(t, "its member has left", func() bool {
		return strings.Contains(s.expect(http.StatusOK, "GET "+billingGroup, "").body, `"members":[]`)
	})
	s.stop()
}

func TestAWebhookIsRepairedLikeAnyGroup(t *testing.T) {
	t.Parallel()
	r := newReceiver(t)
	file := r.file("")
	s := serve(t, "-webhooks", file)
	repair := func(request, body string) {
		a := must(s.try(t.Context(), request, body))(t)
		require.Less(t, a.status, 300, "%s: %s", request, a.body)
	}
	describe := func() string { return s.expect(http.StatusOK, "GET "+billingGroup, "").body }
	s.createOrders("1", "2")
	s.await("a webhook is running")
	refused := r.answer("1", http.StatusBadRequest)
	second := r.answer("2", http.StatusOK)

	repair("POST "+billingGroup+"/pause", "")
	s.appendOrders("3")
	repair("PATCH "+billingGroup+"/dead-letters/0/0", `{"value": 10}`)
	repair("POST "+billingGroup+"/move", `{"to": "last:2"}`)
	repair("PATCH "+billingGroup, `{"attempts": 7, "backoff": "1h"}`)
	s.reread(file, strings.Replace(r.entry("/moved", oldSecret, ""), "backoff: 1ms,", "", 1), "a webhook is running")
	assert.Contains(t, describe(), `"attempts":7`)
	assert.Empty(t, r.posts, "while paused")
	repair("POST "+billingGroup+"/resume", "")
	assert.Equal(t, second.id(), r.answer("2", http.StatusOK).id())
	r.answer("3", http.StatusOK)

	repair("POST "+billingGroup+"/requeue", `{"all": true}`)
	assert.Equal(t, refused.id(), r.answer("10", http.StatusOK).id())

	s.appendOrders("4")
	r.answer("4", http.StatusGone)
	s.await("is paused until it is resumed")
	assert.Contains(t, describe(), `"paused":true`)
	assert.Contains(t, describe(), `"dead_letters":0`)
	repair("PATCH "+billingGroup, `{"backoff": "1ms", "max_backoff": "1ms"}`)
	repair("POST "+billingGroup+"/resume", "")
	r.answer("4", http.StatusOK)
	s.stop()
}

func TestAWebhooksGroupRefusesAFilter(t *testing.T) {
	t.Parallel()
	s := serve(t, "-webhooks", newReceiver(t).file(""))
	s.createOrders()
	s.await("a webhook is running")
	refused := s.expect(http.StatusBadRequest, "PATCH "+billingGroup, `{"filter": "offset > 1", "attempts": 7}`)
	assert.Contains(t, refused.body, "takes no filter")
	unchanged := s.expect(http.StatusOK, "PATCH "+billingGroup, `{"filter": null}`)
	assert.NotContains(t, unchanged.body, "offset > 1")
	assert.NotContains(t, unchanged.body, `"attempts":7`)
	s.stop()
}

func TestAnotherInstanceTakesOverAWebhook(t *testing.T) {
	t.Parallel()
	node := must(startNATS(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir()}))(t)
	t.Cleanup(func() { node.Shutdown(); node.WaitForShutdown() })
	r := newReceiver(t)
	args := []string{"-nats", node.ClientURL(), "-webhooks", r.file("")}
	first := serve(t, args...)
	first.createOrders("1", "2")
	r.answer("1", http.StatusOK)
	held := r.next("2")

	second := serve(t, args...)
	second.await("a webhook is running")
	first.signal(syscall.SIGTERM)
	eventually(t, "the first has closed its port", first.closed)
	held.status <- http.StatusServiceUnavailable
	first.succeeds()
	assert.Equal(t, held.id(), r.answer("2", http.StatusOK).id())
	second.stop()
}
