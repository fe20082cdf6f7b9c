package main_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// With EVENTBUS_SOAK the crowds are larger, and answers are judged by the clock.
func TestSoakCostlyRequestsAreAnsweredPromptlyInBoundedMemory(t *testing.T) {
	t.Parallel()
	s := serveMetered(t)
	stopBystander := s.standBy()
	s.endures("schemas", costlySchemas)
	s.endures("events under schemas", costlyEvents)
	s.endures("filters", costlyFilters)
	s.endures("bodies", costlyBodies)
	s.endures("replays", costlyReplays)
	s.endures("members", costlyMembers)
	s.endures("work left running", leaveWorkRunning)
	stopBystander()

	start, before := time.Now(), s.cpuTime()
	assert.NotContains(t, s.stop(), "level=ERROR")
	took, cpu := time.Since(start), s.cmd.ProcessState.UserTime()+s.cmd.ProcessState.SystemTime()-before
	t.Logf("stopping: %v, %v of processor time", took, cpu)
	assert.Less(t, cpu, stopTime)
	if byTheClock {
		assert.Less(t, took, stopTime)
	}
}

func crowdOf(short, full int) int {
	if byTheClock {
		return full
	}
	return short
}

func nest(before, core, after string, depth int) string {
	return strings.Repeat(before, depth) + core + strings.Repeat(after, depth)
}

func arrayOf(n int, item string) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

func textOf(size int) string { return `"` + strings.Repeat("x", size-2) + `"` }

func batchOf(events, size int) string { return strings.Repeat(`{"value":`+textOf(size)+"}\n", events) }

// create makes a stream, and returns its path.
func (s *meteredServer) create(name, settings string) string {
	s.t.Helper()
	s.answers(http.StatusCreated, "", "PUT /v1/streams/"+name, "{"+settings+"}")
	return "/v1/streams/" + name
}

func costlySchemas(s *meteredServer) {
	s.create("deep", `"schema":`+nest(`{"not":`, "{}", "}", 127))
	s.create("wide", `"schema":{"allOf":`+arrayOf(4999, "{}")+"}")
	for _, past := range []struct {
		status        int
		limit, schema string
	}{
		{400, "128", nest(`{"not":`, "{}", "}", 128)},
		{400, "128", nest(`{"not":`, "{}", "}", 7000)},
		{400, "5000", `{"allOf":` + arrayOf(5000, "{}") + "}"},
		{413, "61440", `{"title":` + textOf(60<<10) + "}"},
	} {
		s.answers(past.status, past.limit, "PUT /v1/streams/refused", `{"schema":`+past.schema+"}")
	}
}

func costlyEvents(s *meteredServer) {
	under := func(name, schema string) string { return "POST " + s.create(name, `"schema":`+schema) + "/events" }

	kinds := `{"type":"number"}`
	for _, op := range []string{"add", "mul", "neg"} {
		kinds += fmt.Sprintf(`,{"type":"object","properties":{"op":{"const":%q},"args":{"items":{"$ref":"#"}}}}`, op)
	}
	s.answers(200, "offset", under("terms", `{"oneOf":[`+kinds+"]}"), nest(`{"op":"add","args":[`, "1", "]}", 20))

	arrays := under("arrays", `{"type":"array","items":{"$ref":"#"}}`)
	s.answers(200, "offset", arrays, nest("[", "", "]", 1000))
	s.answers(422, "1000", arrays, nest("[", "", "]", 1001))
	s.answers(422, "1000", arrays, nest("[", "1", "]", 9990))
	s.answers(400, "depth", arrays, nest("[", "", "]", 29_000))
	s.answers(422, "array", arrays, arrayOf(499_999, "1"))
	s.answers(422, "500000", arrays, arrayOf(500_000, "1"))
	s.answers(422, "500000", arrays, arrayOf(2_000_000, "1"))

	steps := under("steps", `{"items":{"allOf":`+arrayOf(1000, `{"minimum":0}`)+"}}")
	s.answers(200, "offset", steps, arrayOf(3000, "1"))
	s.answers(422, "25000000 steps", steps, arrayOf(10_000, "1"))
	s.answers(422, "250ms", under("patterns", `{"pattern":"^(?=a)(a|aa)+\\1b$"}`), `"`+strings.Repeat("a", 80)+`cb"`)
}

const quadraticFilter = "value.a.exists(x, x in value.b)"

func filtered(stream, filter string) string {
	return stream + "/events?follow=false&filter=" + url.QueryEscape(filter)
}

func costlyFilters(s *meteredServer) {
	pairs := s.create("pairs", "")
	appendPair := func(n int) {
		s.answers(200, "offset", "POST "+pairs+"/events", `{"a":`+arrayOf(n, "1")+`,"b":`+arrayOf(n, "2")+"}")
	}
	appendPair(100)
	assert.NotContains(s.t, s.answers(200, "complete", "GET "+filtered(pairs, quadraticFilter), "").body, `"value"`)
	appendPair(205_000)
	for _, filter := range []string{
		quadraticFilter,
		"value.a.all(x, value.b == value.b)",
		"[value.a]" + strings.Repeat(".map(x, x + x)", 40) + ".size() > 0",
	} {
		s.answers(200, `"unfiltered":true`, "GET "+filtered(pairs, filter), "")
	}
	s.answers(200, "complete", "GET "+filtered(pairs, "key == "+textOf(2041)), "")
	s.answers(400, "2048", "GET "+filtered(pairs, "key == "+textOf(2042)), "")
	s.answers(200, "complete", "GET "+filtered(pairs, `key.matches("a{999}b{999}")`), "")
	s.answers(400, "size", "GET "+filtered(pairs, `key.matches("a{999}b{999}c{999}")`), "")
}

func costlyBodies(s *meteredServer) {
	const limit = 4 << 20
	bulk := s.create("bulk", `"on_full":"drop-oldest"`)
	batch := "POST " + bulk + "/batch"
	legal := batchOf(1000, 3600)
	s.answers(200, "receipts", batch, legal+strings.Repeat(" ", limit-len(legal)))
	s.answers(413, "1000", batch, batchOf(1001, 10))
	s.answers(413, "1000", batch, arrayOf(1_000_000, "{}"))
	s.answers(400, "unknown field", "PUT "+bulk, "{"+textOf(limit-10)+":1}")
	s.answers(400, "line 1", batch, textOf(limit)[:limit-1])
	assert.Contains(s.t, s.announce(batch, limit+1)(), "413")

	n := crowdOf(200, 600)
	statuses := s.flood(n, batch, legal)
	assert.Positive(s.t, statuses[200])
	assert.Equal(s.t, n, statuses[200]+statuses[503])
}

// announce sends the headers of a request, and none of its body.
func (s *meteredServer) announce(request string, length int) (statusLine func() string) {
	conn := s.dial()
	must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", request, length))(s.t)
	return func() string {
		line := make([]byte, len("HTTP/1.1 200"))
		s.promptly(request, 1, func() { must(conn.Read(line))(s.t) })
		return string(line)
	}
}

func (s *meteredServer) dial() net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))(s.t)
	s.t.Cleanup(func() { conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func costlyReplays(s *meteredServer) {
	large := s.create("large", "")
	for range 8 {
		s.answers(200, "receipts", "POST "+large+"/batch", batchOf(4, 940_000))
	}
	replay := large + "/events?follow=false"
	assert.Greater(s.t, len(s.answers(200, "complete", "GET "+replay, "").body), 30_000_000)
	defer s.stall(crowdOf(100, 600), replay)()
	time.Sleep(time.Second) // for the server to take on all that it will
}

func costlyMembers(s *meteredServer) {
	statuses := map[int]int{}
	for i := 0; statuses[503] == 0 && i < 100; i++ {
		group := fmt.Sprint("/v1/streams/large/groups/g", i)
		s.answers(201, "", "PUT "+group, `{"session_timeout":"1h"}`)
		for status, n := range s.flood(1, "POST "+s.join(group)+"/poll", "") {
			statuses[status] += n
		}
	}
	assert.Equal(s.t, 1, statuses[503], "members that settle nothing reach a limit")
	assert.Positive(s.t, statuses[200])
	assert.Len(s.t, statuses, 2)
}

// leaveWorkRunning leaves what could hold up a shutdown.
func leaveWorkRunning(s *meteredServer) {
	s.stall(20, filtered("/v1/streams/pairs", quadraticFilter))
	s.stall(20, "/v1/streams/large/events?from=oldest")
	stallAppend(s.t, s.instance, "/v1/streams/bulk/events", "1")
	s.dial()
}

func TestAReplayReadsAboutWhatItSends(t *testing.T) {
	t.Parallel()
	node := must(startNATS(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir()}))(t)
	t.Cleanup(func() { node.Shutdown(); node.WaitForShutdown() })
	s := serve(t, "-nats", node.ClientURL())
	s.expect(http.StatusCreated, "PUT /v1/streams/s", "")
	for range 2 {
		s.expect(http.StatusOK, "POST /v1/streams/s/batch", batchOf(100, 30_000))
	}
	before := must(node.Varz(nil))(t).OutBytes
	sent := len(s.expect(http.StatusOK, "GET /v1/streams/s/events?follow=false", "").body)
	read := must(node.Varz(nil))(t).OutBytes - before
	t.Logf("read %d bytes to send %d", read, sent)
	assert.Greater(t, sent, 6_000_000)
	assert.Less(t, read, int64(2*sent))
}
