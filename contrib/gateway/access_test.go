package gateway_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
)

func TestNewRefusesMistakes(t *testing.T) {
	for _, authorize := range []gateway.Authorizer{nil, gateway.RequireToken("")} {
		_, err := gateway.New(authorize)
		assert.ErrorIs(t, err, eventbus.ErrInvalid)
	}
	topic, err := eventbus.NewTopic[int](eventbus.New(), "n")
	require.NoError(t, err)
	engine := newEngine(t)
	for i, opts := range [][]gateway.Option{
		{nil},
		{gateway.WithTopic[int](nil)},
		{gateway.WithTopic(topic), gateway.WithTopic(topic)},
		{gateway.WithStreams(nil)},
		{gateway.WithStreams(engine), gateway.WithStreams(engine)},
		{gateway.WithLimits(gateway.Limits{Body: -1})},
		{gateway.AllowOrigins("*")},
		{gateway.AllowOrigins("null")},
		{gateway.AllowOrigins("app.example")},
		{gateway.AllowOrigins("https://*.example")},
		{gateway.AllowOrigins("https://app.example/page")},
		{gateway.AllowHosts("")},
		{gateway.AllowHosts("http://events.example")},
	} {
		_, err := gateway.New(gateway.AllowAll, opts...)
		assert.ErrorIs(t, err, eventbus.ErrInvalid, "case %d", i)
	}
}

func TestEveryRouteAsksForItsActionAndName(t *testing.T) {
	onGroup := func(a gateway.Action) gateway.Access { return gateway.Access{Action: a, Name: "name", Group: "group"} }
	on := func(a gateway.Action) gateway.Access { return gateway.Access{Action: a, Name: "name"} }
	const topic, str, group = "/v1/topics/{name}", "/v1/streams/{name}", "/v1/streams/{name}/groups/{group}"
	const letter = group + "/dead-letters/{partition}/{offset}"
	want := map[string]gateway.Access{
		"POST /v1/session": {Action: gateway.SignIn}, "GET /v1/topics": {Action: gateway.List}, "GET /v1/streams": {Action: gateway.List},
		"POST " + topic + "/events": on(gateway.Publish), "GET " + topic + "/events": on(gateway.Subscribe),
		"PUT " + str: on(gateway.CreateStream), "GET " + str: on(gateway.Describe), "DELETE " + str: on(gateway.DeleteStream),
		"POST " + str + "/events": on(gateway.Append), "POST " + str + "/batch": on(gateway.Append), "GET " + str + "/events": on(gateway.Follow),
		"PUT " + group: onGroup(gateway.CreateGroup), "GET " + group: onGroup(gateway.Describe), "DELETE " + group: onGroup(gateway.DeleteGroup),
		"PATCH " + str: on(gateway.ConfigureStream), "PATCH " + group: onGroup(gateway.ConfigureGroup),
		"PUT " + str + "/metadata/{key}": on(gateway.ConfigureStream), "DELETE " + str + "/metadata/{key}": on(gateway.ConfigureStream),
		"POST " + group + "/pause": onGroup(gateway.Pause), "POST " + group + "/resume": onGroup(gateway.Pause),
		"POST " + group + "/move": onGroup(gateway.Move), "POST " + group + "/skip": onGroup(gateway.Skip),
		"GET " + group + "/dead-letters": onGroup(gateway.ReadDeadLetters), "GET " + letter: onGroup(gateway.ReadDeadLetters),
		"PATCH " + letter: onGroup(gateway.Amend), "DELETE " + letter: onGroup(gateway.Discard), "POST " + group + "/requeue": onGroup(gateway.Requeue),
		"GET /v1/backup": {Action: gateway.List}, "POST /v1/restore": {Action: gateway.List},
	}
	synctest.Test(t, func(t *testing.T) {
		asked := make(chan gateway.Access, 2)
		s := newSite(t, newEngine(t), func(_ *http.Request, a gateway.Access) error {
			asked <- a
			return errors.New("a secret reason")
		})
		_, guarded := gateway.Routes()
		for line := range guarded {
			if !guarded[line] {
				s.ok(line, "")
				continue
			}
			p := s.do(strings.NewReplacer("{", "", "}", "").Replace(line), "").refused(403, "forbidden", "not allowed")
			assert.NotContains(t, p.Detail, "secret")
			access, listed := want[line]
			if !listed {
				access = onGroup(gateway.Consume)
			}
			if access.Action == gateway.ReadDeadLetters || access.Action == gateway.Discard {
				assert.Equal(t, onGroup(gateway.Consume), <-asked, line)
			}
			assert.Equal(t, access, <-asked, line)
			assert.Contains(t, gateway.Actions(), access.Action)
		}
	})
}

func TestListsHideWhatTheCallerMayNotSee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, newEngine(t), func(_ *http.Request, a gateway.Access) error {
			if a.Name == "raw" || a.Action == gateway.Describe && (a.Name == "hidden" || a.Group == "hidden") {
				return errors.New("no")
			}
			return nil
		})
		s.ok("PUT "+streamS, "")
		s.do("PUT /v1/streams/hidden", "")
		s.ok("PUT "+streamS+"/groups/hidden", "")
		assert.JSONEq(t, `{"topics":[{"name":"orders"}]}`, s.ok("GET /v1/topics", "").body)
		assert.JSONEq(t, `{"streams":[{"name":"s"}]}`, s.ok("GET /v1/streams", "").body)
		assert.Contains(t, s.ok("GET "+streamS, "").body, `"groups":[]`)
	})
}

func record(h http.Handler, line string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	req := httptest.NewRequest(method, target, nil)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return w
}

func newGateway(t *testing.T, authorize gateway.Authorizer, opts ...gateway.Option) *gateway.Gateway {
	g, err := gateway.New(authorize, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	return g
}

func TestOnlyChosenStreamsAreExposed(t *testing.T) {
	engine := newEngine(t)
	all := newGateway(t, gateway.AllowAll, gateway.WithStreams(engine))
	some := newGateway(t, gateway.AllowAll, gateway.WithStreams(engine, "a"))
	none := newGateway(t, gateway.AllowAll)
	const streams = " http://localhost/v1/streams"
	assert.Equal(t, 201, record(some, "PUT"+streams+"/a").Code)
	assert.Equal(t, 201, record(all, "PUT"+streams+"/b").Code)
	for _, g := range []http.Handler{some, none} {
		for _, line := range []string{"PUT" + streams + "/b", "GET" + streams + "/b", "DELETE" + streams + "/b", "GET" + streams + "/b/events", "PUT" + streams + "/b/groups/g"} {
			assert.Equal(t, 404, record(g, line).Code, line)
		}
	}
	assert.JSONEq(t, `{"streams":[{"name":"a"}]}`, record(some, "GET"+streams).Body.String())
	assert.JSONEq(t, `{"streams":[]}`, record(none, "GET"+streams).Body.String())
	assert.Equal(t, 200, record(http.StripPrefix("/bus", some), "GET http://localhost/bus/v1/streams/a").Code)
}

func TestATokenComesByHeaderOrCookie(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const token = `a;b"c%d`
		s := newSite(t, newEngine(t), gateway.RequireToken(token))
		r := s.do("GET /v1/topics/raw/events", "")
		r.refused(401, "unauthenticated", "bearer")
		assert.Contains(t, r.header.Get("WWW-Authenticate"), "Bearer")
		s.do("POST /v1/session", "", "Authorization: Bearer wrong").refused(401, "unauthenticated", "wrong")

		cookie, err := http.ParseSetCookie(s.ok("POST /v1/session", "", "Authorization: bearer "+token).header.Get("Set-Cookie"))
		require.NoError(t, err)
		assert.True(t, cookie.HttpOnly)
		assert.False(t, cookie.Secure)
		s.listen("/v1/topics/raw/events", "Cookie: "+cookie.Name+"="+cookie.Value)
		assert.Contains(t, s.ok("DELETE /v1/session", "").header.Get("Set-Cookie"), "Max-Age=0")
		assert.Contains(t, record(s.gateway, "POST https://events.example/v1/session", "Authorization: Bearer "+token).Header().Get("Set-Cookie"), "Secure")
	})
}

func TestAPageOnAnotherOriginCanNeitherPublishNorRead(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for name, headers := range map[string][]string{
			"a form":                   {"Origin: http://other.example", "Sec-Fetch-Site: cross-site", "Content-Type: text/plain"},
			"an old browser":           {"Origin: http://other.example"},
			"a sandboxed frame":        {"Origin: null"},
			"another port":             {"Origin: http://localhost:3000", "Sec-Fetch-Site: same-site"},
			"another port, of old":     {"Origin: http://localhost:3000"},
			"a script tag":             {"Sec-Fetch-Site: cross-site"},
			"a look-alike":             {"Origin: https://app.example.other.example"},
			"the listed one, but http": {"Origin: http://app.example"},
			"a rebound name":           {"Host: other.example:8080"},
			"a rebound name's post":    {"Host: other.example", "Origin: http://other.example", "Sec-Fetch-Site: same-origin"},
			"a name like localhost":    {"Host: localhost.other.example"},
			"a rooted name":            {"Host: other."},
		} {
			for _, line := range []string{"POST /v1/topics/raw/events", "GET /v1/topics/raw/events", "OPTIONS /v1/topics/raw/events"} {
				r := s.do(line, "", headers...)
				r.refused(403, "forbidden-origin", "allowed")
				assert.Empty(t, r.header.Get("Access-Control-Allow-Origin"), name)
			}
		}
		for _, headers := range [][]string{
			nil, {"Host: 127.0.0.1:80"}, {"Host: [::1]:80"}, {"Host: app.localhost"}, {"Host: eventbus:8080"}, {"Host: Events.Example:81"},
			{"Origin: http://localhost"}, {"Sec-Fetch-Site: none"}, {"Sec-Fetch-Site: same-origin", "Origin: https://proxy.example"},
		} {
			assert.Empty(t, s.ok("POST /v1/topics/raw/events", "1", headers...).header.Get("Access-Control-Allow-Origin"))
		}
	}, gateway.AllowOrigins("https://app.example"), gateway.AllowHosts("events.example"))
}

func TestAListedOriginGetsCORS(t *testing.T) {
	g := newGateway(t, gateway.RequireToken("t"), gateway.AllowOrigins("https://App.example:443/"), gateway.AllowHosts("*"))
	page := []string{"Origin: https://app.example", "Sec-Fetch-Site: cross-site"}
	w := record(g, "OPTIONS /v1/streams/s", append(page, "Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: authorization")...)
	assert.Equal(t, 204, w.Code)
	assert.Contains(t, w.Header().Get("Access-Control-Allow-Methods"), "PUT")
	assert.Equal(t, "authorization", w.Header().Get("Access-Control-Allow-Headers"))

	w = record(g, "GET /v1/streams", page...)
	assert.Equal(t, 401, w.Code)
	assert.Equal(t, "https://app.example", w.Header().Get("Access-Control-Allow-Origin"))
	assert.Equal(t, "true", w.Header().Get("Access-Control-Allow-Credentials"))
	assert.Equal(t, "Origin", w.Header().Get("Vary"))
}

func TestGuardGivesAnotherHandlerTheSameChecks(t *testing.T) {
	var asked gateway.Access
	page := newGateway(t, func(r *http.Request, a gateway.Access) error {
		asked = a
		return gateway.RequireToken("t")(r, a)
	}).Guard("metrics", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))

	const password = "Authorization: Basic OnQ=" // ":t"
	w := record(page, "GET http://localhost/")
	assert.Equal(t, 401, w.Code)
	assert.Contains(t, w.Header().Get("WWW-Authenticate"), "Basic")
	assert.Equal(t, gateway.Access{Action: gateway.Inspect, Name: "metrics"}, asked)
	assert.Equal(t, http.StatusTeapot, record(page, "GET http://localhost/", password).Code)
	assert.Equal(t, 403, record(page, "GET http://localhost/", password, "Origin: http://other.example").Code)
	assert.Equal(t, 403, record(page, "GET http://other.example/", password).Code)
}
