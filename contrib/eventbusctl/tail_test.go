package main_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	ready    = "retry: 1\nevent: ready\ndata: {}\n\n"
	complete = "event: end\ndata: {\"reason\":\"complete\"}\n\n"
)

func events(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, body)
	}
}

// broken sends what the handler writes, and then breaks the connection.
func broken(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		h(w, req)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
}

func TestTailResumesAfterTheLastWholeEvent(t *testing.T) {
	r := newRig(t)
	from := func(want string, h http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			assert.Equal(t, want, req.FormValue("from"))
			assert.Equal(t, "a && b+c", req.FormValue("filter"))
			h(w, req)
		}
	}
	large := `"` + strings.Repeat("x", 1<<20) + `"`
	r.inTurn("/v1/streams/s/events",
		from("-1h", broken(events("id: e@0:1\ndata: 1\n\nid: e@0:2\ndata: 2"))),
		from("e@0:1", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }),
		from("e@0:1", events(ready+"id: e@0:2\ndata: 2\n\nid: e@0:3\n")),
		from("e@0:2", events(ready+"event: gap\nid: e@0:9\ndata: {\"offset\":2,\"lost\":7}\n\nevent: end\ndata: {\"reason\":\"closing\"}\n\n")),
		from("e@0:9", events(ready+"event: new\ndata: {}\n\nid: e@0:10\ndata: "+large+"\n\n"+complete)),
	)
	out, notes := r.run(0, "tail", "s", "--json", "--from", "-1h", "--filter", "a && b+c")
	assert.Equal(t, "1\n2\n"+large+"\n", out)
	assert.Contains(t, notes, "no longer has 7 events from 0:2 on")
}

func TestTailOfATopicSaysThatItMissedEventsAndEndsWhenItIsRefused(t *testing.T) {
	r := newRig(t)
	r.inTurn("/v1/topics/t/events", events(ready), events(ready+"event: end\ndata: {\"reason\":\"unauthenticated\",\"detail\":\"revoked\"}\n\n"))
	_, notes := r.run(1, "tail", "t", "--topic")
	assert.Contains(t, notes, "was missed")
	assert.Contains(t, notes, "eventbusctl: revoked")
}

func TestAnExportThatCannotFinishFails(t *testing.T) {
	r := newRig(t)
	r.inTurn("/v1/streams/s/events", events(ready), events(""))
	_, notes := r.run(1, "tail", "s", "--no-follow", "--timeout", "1ms")
	assert.Contains(t, notes, "not every event was read")
}
