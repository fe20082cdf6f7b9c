package gateway_test

import (
	"encoding/base64"
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eventbus/eventbus/contrib/gateway"
)

func basicAuth(password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("ann:"+password))
}

func TestACookieCountsBesideAProxysPassword(t *testing.T) {
	const good, stale = "Cookie: eventbus_token=t", "Cookie: eventbus_token=old"
	for name, authorize := range map[string]gateway.Authorizer{
		"RequireToken": gateway.RequireToken("t"),
		"one that forbids strangers": func(r *http.Request, _ gateway.Access) error {
			if gateway.Token(r) != "t" {
				return errors.New("who?")
			}
			return nil
		},
	} {
		g := newGateway(t, authorize, gateway.WithStreams(newEngine(t)))
		guarded := g.Guard("page", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		assert.Equal(t, 201, record(g, "PUT http://localhost"+streamS, basicAuth("proxy"), good).Code, name)
		for _, headers := range [][]string{{basicAuth("proxy"), good}, {basicAuth("t"), stale}} {
			assert.JSONEq(t, `{"streams":[{"name":"s"}]}`, record(g, "GET http://localhost/v1/streams", headers...).Body.String(), name)
			assert.Equal(t, 200, record(guarded, "GET http://localhost/", headers...).Code, name)
			assert.Contains(t, record(g, "POST http://localhost/v1/session", headers...).Header().Get("Set-Cookie"), "eventbus_token=t;", name)
		}
		for _, headers := range [][]string{{basicAuth("proxy"), stale}, {basicAuth("proxy")}, {"Authorization: Bearer wrong", good}} {
			assert.Contains(t, []int{401, 403}, record(g, "GET http://localhost/v1/streams", headers...).Code, name)
		}
	}
}

func TestACookieDoesNotHideTheProxysUserFromTheAuthorizer(t *testing.T) {
	g := newGateway(t, func(r *http.Request, _ gateway.Access) error {
		if user, _, _ := r.BasicAuth(); user == "ann" {
			return errors.New("not her")
		}
		return nil
	})
	assert.Equal(t, 403, record(g, "GET http://localhost/v1/topics", basicAuth("proxy"), "Cookie: eventbus_token=t").Code)
}

func TestAProxyThatRewritesHostIsPointedOut(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *site) {
		s.do("POST /v1/topics/raw/events", "1", "Origin: http://events.example:8000", "Host: 127.0.0.1:8080").
			refused(403, "forbidden-origin", `Host is "127.0.0.1:8080", and a proxy must pass on`)
	})
}
