// Package inspect serves a live page about a bus and a stream engine: topics, subscriptions, queue
// depth, drops and failures over time, and the owners and lag of partitions. Whatever is in trouble
// comes first, with what to do about it.
//
//	inspector := inspect.New(inspect.Config{Bus: bus, Engine: engine})
//	defer inspector.Close()
//	mux.Handle("/debug/eventbus", inspector)
//
// The page needs nothing from another host, and changes nothing. It shows names, counts and the error
// on which a group is retrying, and never a payload, key or header of an event. Like net/http/pprof,
// it asks nobody for credentials: serve it on a private address, or behind your own check.
//
// # Cost
//
// While nobody watches, an inspector reads [eventbus.Bus.Stats] once a second, so that the page opens
// with five minutes of history. While somebody does, it also walks the subscriptions and asks the
// engine about its streams. All viewers share each walk, and a rest follows it that is nine times as
// long, up to ten seconds.
package inspect

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// Config says what an [Inspector] shows. Any field may be nil.
type Config struct {
	Bus    *eventbus.Bus
	Engine *stream.Engine
	// Gateway is the HTTP gateway whose own bus is Bus, and which serves Engine. The page then shows
	// what only the gateway knows, and advises eventbusctl's commands instead of Go's methods.
	Gateway Gateway
}

// An Inspector is the [http.Handler] of the page. Make one with [New].
//
// It can be mounted at any path, since the page fetches its data from its own URL with a query added.
// The form of that data is private to the page.
type Inspector struct {
	bus, streams *feed // nil if there is nothing to show
	stop         context.CancelFunc
	running      sync.WaitGroup
}

// New makes an inspector, which records history in the background until [Inspector.Close].
func New(c Config) *Inspector {
	ctx, stop := context.WithCancel(context.Background())
	in := &Inspector{stop: stop}
	start := func(begin func() survey) *feed {
		f := newFeed(ctx.Done())
		in.running.Go(func() { f.run(ctx, begin) })
		return f
	}
	if c.Bus != nil {
		totals := new(history[busPoint])
		in.running.Go(func() { record(ctx, c, totals) })
		in.bus = start(func() survey { return newBusSurveyor(c, totals).survey })
	}
	if c.Engine != nil {
		in.streams = start(func() survey { return (&streamSurveyor{engine: c.Engine, gateway: c.Gateway}).survey })
	}
	return in
}

// Close stops the inspector and waits for its goroutines. Requests for data then get status 503.
// It leaves the bus and the engine open, may be repeated, and always returns nil.
func (in *Inspector) Close() error {
	in.stop()
	in.running.Wait()
	return nil
}

// The longest search, in bytes.
const maxSearch = 1024

// ServeHTTP answers GET and HEAD with the page or its data.
func (in *Inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "inspect: the page is read-only", http.StatusMethodNotAllowed)
		return
	}
	switch data := r.URL.Query().Get("data"); data {
	case "":
		html, policy := page()
		h.Set("Content-Security-Policy", policy)
		send(w, "text/html; charset=utf-8", html)
	case "bus":
		serveFeed(w, r, in.bus)
	case "streams":
		serveFeed(w, r, in.streams)
	default:
		http.Error(w, fmt.Sprintf("inspect: data is %q, want bus or streams", clip(data)), http.StatusBadRequest)
	}
}

func serveFeed(w http.ResponseWriter, r *http.Request, f *feed) {
	search := strings.TrimSpace(r.URL.Query().Get("q"))
	switch {
	case f == nil:
		w.WriteHeader(http.StatusNoContent)
	case len(search) > maxSearch:
		http.Error(w, fmt.Sprintf("inspect: the search is longer than %d bytes", maxSearch), http.StatusBadRequest)
	default:
		view, err := f.view(r.Context(), fold(search))
		if err != nil {
			http.Error(w, "inspect: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		send(w, "application/json", view)
	}
}

func send(w http.ResponseWriter, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // fails only if the viewer has gone
}
