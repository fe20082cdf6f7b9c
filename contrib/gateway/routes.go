package gateway

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

//go:embed openapi.yaml
var openAPI []byte

// A requestKind is how long a route's requests last.
type requestKind uint8

const (
	brief       requestKind = iota
	longPoll                // until there is something to say
	eventStream             // until either side ends it
	transfer                // as long as a backup takes; its handler asks the authorizer, for each stream
)

type route struct {
	method, path string
	action       Action // empty if anyone may ask
	handle       func(*Gateway, *call) error
	kind         requestKind
	params       []string // of the query
}

const (
	healthPath = "/v1/health"
	topicPath  = "/v1/topics/{name}"
	streamPath = "/v1/streams/{name}"
	groupPath  = streamPath + "/groups/{group}"
	letterPath = groupPath + "/dead-letters/{partition}/{offset}"
	memberPath = groupPath + "/members/{member}"
)

// lastEventID is the query parameter that stands for the header Last-Event-ID,
// which a new EventSource cannot send, nor can most polyfills.
const lastEventID = "lastEventId"

var routes = []route{
	{"GET", healthPath, "", (*Gateway).health, brief, nil},
	{"GET", "/v1/openapi.yaml", "", (*Gateway).describeAPI, brief, nil},
	{"POST", "/v1/session", SignIn, (*Gateway).signIn, brief, nil},
	{"DELETE", "/v1/session", "", (*Gateway).signOut, brief, nil},

	{"GET", "/v1/topics", List, (*Gateway).listTopics, brief, nil},
	{"POST", topicPath + "/events", Publish, (*Gateway).publish, brief, nil},
	{"GET", topicPath + "/events", Subscribe, (*Gateway).subscribe, eventStream, []string{"filter", lastEventID}},

	{"GET", "/v1/streams", List, (*Gateway).listStreams, brief, nil},
	{"PUT", streamPath, CreateStream, (*Gateway).createStream, brief, nil},
	{"GET", streamPath, Describe, (*Gateway).describeStream, brief, nil},
	{"PATCH", streamPath, ConfigureStream, (*Gateway).configureStream, brief, nil},
	{"DELETE", streamPath, DeleteStream, (*Gateway).deleteStream, brief, nil},
	{"PUT", streamPath + "/metadata/{key}", ConfigureStream, (*Gateway).setMetadata, brief, nil},
	{"DELETE", streamPath + "/metadata/{key}", ConfigureStream, (*Gateway).deleteMetadata, brief, nil},
	{"POST", streamPath + "/events", Append, (*Gateway).appendOne, brief, []string{"key", "id", "header", "routing"}},
	{"POST", streamPath + "/batch", Append, (*Gateway).appendBatch, brief, []string{"routing"}},
	{"GET", streamPath + "/events", Follow, (*Gateway).follow, eventStream, []string{"from", "partitions", "filter", "follow", lastEventID}},

	{"PUT", groupPath, CreateGroup, (*Gateway).createGroup, brief, nil},
	{"GET", groupPath, Describe, (*Gateway).describeGroup, brief, nil},
	{"PATCH", groupPath, ConfigureGroup, (*Gateway).configureGroup, brief, nil},
	{"DELETE", groupPath, DeleteGroup, (*Gateway).deleteGroup, brief, nil},
	{"POST", groupPath + "/pause", Pause, (*Gateway).pause, brief, nil},
	{"POST", groupPath + "/resume", Pause, (*Gateway).resume, brief, nil},
	{"POST", groupPath + "/move", Move, (*Gateway).move, brief, nil},
	{"POST", groupPath + "/skip", Skip, (*Gateway).skip, brief, nil},

	{"GET", groupPath + "/dead-letters", ReadDeadLetters, (*Gateway).listDeadLetters, brief, []string{"limit", "skip"}},
	{"GET", letterPath, ReadDeadLetters, (*Gateway).readDeadLetter, brief, nil},
	{"PATCH", letterPath, Amend, (*Gateway).amend, brief, nil},
	{"DELETE", letterPath, Discard, (*Gateway).discardDeadLetter, brief, nil},
	{"POST", groupPath + "/requeue", Requeue, (*Gateway).requeue, brief, nil},

	{"POST", groupPath + "/members", Consume, (*Gateway).join, brief, nil},
	{"POST", memberPath + "/poll", Consume, (*Gateway).poll, longPoll, nil},
	{"POST", memberPath + "/commit", Consume, (*Gateway).commit, brief, nil},
	{"POST", memberPath + "/fail", Consume, (*Gateway).fail, brief, nil},
	{"DELETE", memberPath, Consume, (*Gateway).leave, brief, nil},

	{"GET", "/v1/backup", Backup, (*Gateway).backUp, transfer, []string{"stream"}},
	{"POST", "/v1/restore", Restore, (*Gateway).restore, transfer, []string{"stream"}},
}

// newMux leaves only paths to the mux, whose own 404 and 405 are plain text.
func (g *Gateway) newMux() *http.ServeMux {
	paths := map[string]map[string]*route{}
	for i, rt := range routes {
		if paths[rt.path] == nil {
			paths[rt.path] = map[string]*route{}
		}
		paths[rt.path][rt.method] = &routes[i]
		if rt.method == http.MethodGet && rt.kind == brief {
			paths[rt.path][http.MethodHead] = &routes[i]
		}
	}
	mux := http.NewServeMux()
	for path, methods := range paths {
		allow := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if rt := methods[r.Method]; rt != nil {
				g.serve(rt, w, r)
				return
			}
			w.Header().Set("Allow", allow)
			methodNotAllowed.because("this path takes %s, not %s", allow, r.Method).write(w)
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		notFound.because("there is no route %.200q; /v1/openapi.yaml lists them", r.URL.Path).write(w)
	})
	return mux
}

// A call is one request to a route.
type call struct {
	Access
	ctx    context.Context
	w      http.ResponseWriter
	r      *http.Request
	query  url.Values
	limits *Limits
	open   context.Context // the gateway's
	upload upload
	unread bool // the body was refused part of the way
}

func (g *Gateway) serve(rt *route, w http.ResponseWriter, r *http.Request) {
	c := &call{Access: Access{rt.action, r.PathValue("name"), r.PathValue("group")}, w: w, r: r, limits: &g.limits, open: g.open}
	c.upload = upload{budget: g.bodies, control: http.NewResponseController(w)}
	defer c.endBody()
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(g.limits.RequestTimeout))
	}
	err := g.run(rt, c)
	if err == nil {
		return
	}
	if cause := context.Cause(r.Context()); errors.Is(cause, ErrUnauthenticated) {
		err = cause
	}
	p := g.explain(err)
	if rt.kind == eventStream && p.passing() {
		// Any status but 200 stops an EventSource for good.
		events := c.openEvents(refusedRetry)
		defer events.close()
		events.end(p.Code, p.Detail)
		return
	}
	defer c.output().close()
	p.write(w)
}

func (g *Gateway) run(rt *route, c *call) (err error) {
	if g.open.Err() != nil {
		return errClosing
	}
	room, limit, what := g.connections, g.limits.Connections, "event streams and polls"
	if rt.kind == brief || rt.kind == transfer {
		room, limit, what = g.requests, g.limits.Requests, "requests"
	}
	// A gateway that is busy is not ill, and must not be restarted for it.
	if rt.path != healthPath {
		if !room.TryAcquire(1) {
			return overloaded.because("the gateway is at its limit of %d %s", limit, what)
		}
		defer room.Release(1)
	}

	if rt.action != "" && rt.kind != transfer {
		if c.r, err = g.authorized(c.r, c.Access); err != nil {
			return refusal(c.Access, err)
		}
	}
	if c.query, err = parseQuery(c.r.URL.RawQuery, rt.params); err != nil {
		return err
	}
	var end func()
	if c.ctx, end, err = g.lifetime(c.r.Context(), rt.kind); err != nil {
		return err
	}
	defer end()
	err = rt.handle(g, c)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(c.ctx), errClosing) {
		return errClosing // and not how the engine took that
	}
	return err
}

// parseQuery refuses what it does not know, since a misspelt filter or key
// would otherwise be dropped in silence. It lets pass what is meant for an
// authorizer or a cache.
func parseQuery(raw string, known []string) (url.Values, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, invalid.because("the query is not URL-encoded: %v", err)
	}
	for name, values := range query {
		switch {
		case name == "access_token" || strings.HasPrefix(name, "_"):
		case len(known) == 0:
			return nil, invalid.because("unknown query parameter %.100q: this route takes none", name)
		case !slices.Contains(known, name):
			return nil, invalid.because("unknown query parameter %.100q: this route takes %s, with URL-encoded values", name, strings.Join(known, ", "))
		case len(values) > 1 && name != "header" && name != "stream" && name != lastEventID:
			return nil, invalid.because("the query parameter %q is given %d times", name, len(values))
		case !utf8.ValidString(strings.Join(values, " ")):
			return nil, invalid.because("the query parameter %q is not UTF-8", name)
		}
	}
	// A polyfill adds it to the URL that it first opened, so the last one is the newest.
	if ids := query[lastEventID]; len(ids) > 0 && ids[len(ids)-1] != "" {
		query.Set("from", ids[len(ids)-1])
	}
	return query, nil
}

func (g *Gateway) describeAPI(c *call) error {
	out := c.output()
	defer out.close()
	c.w.Header().Set("Content-Type", "application/yaml")
	out.write(openAPI)
	return nil
}
