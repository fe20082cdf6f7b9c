package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// A Gateway is the HTTP face of some topics and streams. Make one with [New].
type Gateway struct {
	authorize Authorizer
	limits    Limits
	logger    *slog.Logger
	origins   originPolicy
	mux       *http.ServeMux

	topics  map[string]*topic
	streams catalog
	members *memberRegistry
	filters *filterResources
	hub     *hub

	requests    *semaphore.Weighted
	connections *semaphore.Weighted
	transfers   *semaphore.Weighted
	peeks       *semaphore.Weighted // at the names in a backup
	turns       *semaphore.Weighted // of followers at the store
	bodies      *bodyBudget
	replays     *replayBudget

	// mu orders the start of an event stream against Close.
	mu        sync.Mutex
	open      context.Context // done once Close is called
	close     context.CancelFunc
	streaming sync.WaitGroup
}

// New makes a gateway. The authorizer is required: to let anyone do anything,
// pass [AllowAll]. A mistake in the arguments is [eventbus.ErrInvalid].
func New(authorize Authorizer, opts ...Option) (*Gateway, error) {
	if authorize == nil {
		return nil, misuse("nil Authorizer; to allow everything, pass gateway.AllowAll")
	}
	g := &Gateway{authorize: authorize, limits: defaultLimits, topics: map[string]*topic{}}
	for _, opt := range opts {
		if opt == nil {
			return nil, misuse("nil Option")
		}
		if err := opt(g); err != nil {
			return nil, err
		}
	}
	err := g.limits.deriveBudgets()
	if err != nil {
		return nil, err
	}
	if g.hub, err = newHub(maps.Keys(g.topics), &g.limits); err != nil {
		return nil, err
	}
	g.streams.limit = g.limits.Streams
	g.members = newMemberRegistry(&g.limits)
	g.filters = newFilterResources()
	g.requests = semaphore.NewWeighted(int64(g.limits.Requests))
	g.connections = semaphore.NewWeighted(int64(g.limits.Connections))
	g.transfers = semaphore.NewWeighted(int64(g.limits.Transfers))
	g.peeks = semaphore.NewWeighted(int64(g.limits.Transfers))
	g.turns = semaphore.NewWeighted(maxTurns)
	g.bodies = newBodyBudget(g.limits.Bodies)
	g.replays = newReplayBudget(g.limits.Replays)
	g.open, g.close = context.WithCancel(context.Background())
	g.mux = g.newMux()
	return g, nil
}

func misuse(format string, args ...any) error {
	return fmt.Errorf("gateway: %w: %s", eventbus.ErrInvalid, fmt.Sprintf(format, args...))
}

// ServeHTTP answers a request for one of the routes under /v1/.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if g.origins.admit(w, r) {
		g.mux.ServeHTTP(w, r)
	}
}

// Guard puts another handler, such as a debug page, behind the gateway's checks
// of origin and host and its [Authorizer], which is asked for [Inspect] with
// the given name. A browser that has no credentials prompts for a password,
// which [Token] returns.
func (g *Gateway) Guard(name string, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !g.origins.admit(w, r) {
			return
		}
		if p := g.ask(r, Access{Action: Inspect, Name: name}); p != nil {
			if p.Status == http.StatusUnauthorized {
				w.Header().Add("WWW-Authenticate", `Basic realm="eventbus", charset="UTF-8"`)
			}
			p.write(w)
			return
		}
		h.ServeHTTP(w, r)
	})
}

// Bus returns the gateway's own bus, on which every live event stream is a
// subscription, for an inspector or metrics to watch. It has a topic named after
// each exposed one, and "gateway.streams" for all streams; they carry only events
// for which a client is connected. Do not close it, or publish or subscribe on it.
func (g *Gateway) Bus() *eventbus.Bus { return g.hub.bus }

// Close ends event streams, long polls, backups and restores, makes members leave
// their groups, and refuses new requests. It takes a few seconds at most, whatever the
// clients do. Other requests that are running carry on, for
// [http.Server.Shutdown] to wait for, but a body has only two more seconds to
// arrive. The topics and the engine stay open.
//
// Close may be repeated. An error means that a member could not leave, so that
// its partitions move only after the session timeout.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.close()
	g.mu.Unlock()
	g.bodies.close()
	g.streaming.Wait()
	g.hub.wait()
	return g.members.close()
}

// lifetime returns the context for a request, and a function to call at its end.
// Close ends all but the brief ones, and waits for event streams.
func (g *Gateway) lifetime(ctx context.Context, kind requestKind) (_ context.Context, end func(), err error) {
	if kind == brief {
		ctx, end = g.timed(ctx)
		return ctx, end, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.Err() != nil {
		return nil, nil, errClosing
	}
	held := 0
	if kind == eventStream {
		held = 1
	}
	g.streaming.Add(held)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(g.open, func() { cancel(errClosing) })
	return ctx, func() {
		stop()
		cancel(nil)
		g.streaming.Add(-held)
	}, nil
}

// timed bounds one operation of the engine or the bus.
func (g *Gateway) timed(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, g.limits.RequestTimeout)
}

func (g *Gateway) log() *slog.Logger { return cmp.Or(g.logger, slog.Default()) }

func (g *Gateway) health(c *call) error {
	if g.streams.engine != nil {
		// Any definite answer shows that the store is there.
		ctx, cancel := context.WithTimeout(c.ctx, healthTimeout)
		defer cancel()
		switch _, err := openRaw(ctx, g.streams.engine, "health"); {
		case errors.Is(err, context.DeadlineExceeded):
			return unavailable.because("the store gave no answer in %v", healthTimeout)
		case err != nil && !errors.Is(err, stream.ErrNotFound):
			return err
		}
	}
	return c.reply(http.StatusOK, map[string]string{"status": "ok"})
}
