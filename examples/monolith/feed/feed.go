// Package feed streams each customer's orders over HTTP, as server-sent events.
package feed

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/examples/monolith/events"
)

const (
	backlog      = 1024             // a client that falls further behind is cut off, and slows nobody
	writeTimeout = 10 * time.Second // frees the handler from a client that has stopped reading
)

// Handler serves the orders of the customer in the path; a real service would take the customer from
// the login. Once stopping is done, each stream sends what it still holds and ends. The last event is
// "end" if the client missed nothing until then, and "overflow" if it fell behind and must reload.
func Handler(stopping context.Context, byCustomer *eventbus.Index[events.Order, string]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		orders, sub, err := eventbus.Chan(r.Context(), byCustomer.Equal(r.PathValue("customer")), backlog,
			eventbus.Named("feed"), eventbus.OnFull(eventbus.Disconnect))
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		// Shutting down a Chan does not wait. The channel closes once the loop below has emptied it.
		defer context.AfterFunc(stopping, func() { _ = sub.Shutdown(r.Context()) })()

		w.Header().Set("Content-Type", "text/event-stream")
		if send(w, "start", nil) != nil {
			return
		}
		for o := range orders {
			if send(w, "order", o) != nil {
				return // which cancels the request's context, and so unsubscribes
			}
		}
		last := "end"
		if sub.Err() != nil {
			last = "overflow"
		}
		_ = send(w, last, nil) // a client that does not get it knows that the stream broke
	}
}

func send(w http.ResponseWriter, event string, data any) error {
	text, err := json.Marshal(data)
	if err != nil {
		return err
	}
	response := http.NewResponseController(w)
	if err := response.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event, text); err != nil {
		return err
	}
	return response.Flush()
}
