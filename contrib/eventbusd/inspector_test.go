package main_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// following returns the headers with which a browser loads a destination for another site.
func following(destination string, more ...string) []string {
	return append(more, "Accept: text/html,*/*", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: "+destination)
}

func TestALinkOpensTheInspectorOrSaysWhatToDo(t *testing.T) {
	t.Parallel()
	cmd := command(t)
	cmd.Env = append(cmd.Env, "EVENTBUSD_TOKEN="+token)
	s := ready(start(t, cmd))

	for _, path := range []string{"/inspect", "/inspect/", "/inspect/index.html", "/"} {
		assert.Contains(t, s.expect(http.StatusOK, "GET "+path, "", following("document", bearer)...).body, `id="search"`, path)
	}
	wrong := s.expect(http.StatusUnauthorized, "GET /inspect", "", following("document", "Authorization: Bearer wrong")...)
	assert.Contains(t, wrong.body, "give a token as the password")
	assert.Contains(t, wrong.header.Get("Content-Type"), "text/html")
	assert.Contains(t, wrong.header.Get("WWW-Authenticate"), "Basic")
	assert.Contains(t, s.expect(http.StatusUnauthorized, "GET /inspect", "").body, `"code":"unauthenticated"`, "for a program")

	framed := s.expect(http.StatusForbidden, "GET /inspect", "", following("iframe", bearer, "Origin: https://<b>.example")...)
	assert.Contains(t, framed.body, "Open it in a tab of its own")
	assert.NotContains(t, framed.body, "<b>")
	for _, destination := range []string{"document", "empty", "script"} {
		s.expect(http.StatusForbidden, "GET /inspect?data=streams", "", following(destination, bearer)...)
	}
}

func TestTheInspectorShowsWhatOnlyTheGatewayKnows(t *testing.T) {
	t.Parallel()
	s := serve(t, "-topic", "chat", "-limit", "backlog=64KiB")
	shows := func(data, text string) bool {
		return strings.Contains(s.expect(http.StatusOK, "GET /inspect?data="+data, "").body, text)
	}
	assert.False(t, shows("bus", "gateway.streams"))

	s.expect(http.StatusCreated, "PUT /v1/streams/orders", "")
	s.expect(http.StatusCreated, "PUT /v1/streams/orders/groups/big", `{"filter": "value.totl > 100"}`)
	s.expect(http.StatusOK, "POST /v1/streams/orders/events", `{"total": 250}`)
	s.expect(http.StatusOK, "POST "+s.join("/v1/streams/orders/groups/big")+"/poll", `{"wait": "100ms"}`)
	eventually(t, "the filter's error is shown", func() bool { return shows("streams", `"filterErrors":1`) })

	s.subscribe("/v1/topics/chat/events") // and reads nothing
	eventually(t, "the slow subscriber is counted", func() bool {
		s.expect(http.StatusOK, "POST /v1/topics/chat/events", `"`+strings.Repeat("x", 500_000)+`"`)
		return shows("bus", `"cutOff":1`)
	})
}
