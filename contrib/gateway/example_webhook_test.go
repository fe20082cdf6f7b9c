package gateway_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// webhook returns a handler that POSTs each event to a URL.
func webhook(url string) eventbus.Handler[stream.Record[json.RawMessage]] {
	client := &http.Client{
		Timeout: 10 * time.Second,
		// Following a redirect would turn the POST into a GET, and lose the event.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return func(ctx context.Context, r stream.Record[json.RawMessage]) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(r.Value))
		if err != nil {
			return stream.Permanent(err)
		}
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Idempotency-Key", fmt.Sprintf("%d-%d-%d", r.Time.UnixMicro(), r.Partition, r.Offset))
		for _, name := range []string{"traceparent", "tracestate"} {
			if value := r.Headers[name]; value != "" {
				req.Header.Set(name, value)
			}
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		switch code := resp.StatusCode; {
		case code < 300:
			return nil
		case code >= 500, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
			return fmt.Errorf("the receiver answered %s", resp.Status)
		}
		return stream.Permanent(fmt.Errorf("the receiver answered %s", resp.Status))
	}
}

// A webhook is a group whose handler POSTs each event. The group supplies the
// order, the retries and the dead letters.
func Example_webhook() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	answers := make(chan int, 4)
	for _, status := range []int{503, 200, 400, 200} {
		answers <- status
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status := <-answers
		fmt.Println(string(body), status)
		w.WriteHeader(status)
		if len(answers) == 0 {
			stop()
		}
	}))
	defer receiver.Close()

	engine := stream.Memory()
	defer engine.Close()
	orders, _ := stream.Open(ctx, engine, "orders", stream.Config[json.RawMessage]{})
	for id := range 3 {
		orders.Append(ctx, fmt.Appendf(nil, `{"id":%d}`, id))
	}

	hooks, _ := orders.Group(ctx, "webhook", stream.GroupConfig[json.RawMessage]{
		Attempts: 20, Backoff: 100 * time.Millisecond, MaxBackoff: 10 * time.Minute,
	})
	hooks.Consume(ctx, webhook(receiver.URL))

	for letter := range hooks.DeadLetters(context.Background()) {
		fmt.Println("dead letter:", string(letter.Value), letter.Cause)
	}
	// Output:
	// {"id":0} 503
	// {"id":0} 200
	// {"id":1} 400
	// {"id":2} 200
	// dead letter: {"id":1} the receiver answered 400 Bad Request
}
