package main_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	memoryCap  = 512 << 20
	answerTime = 2 * time.Second
	stopTime   = 5 * time.Second
	cores      = 2 // that the server may use
)

// byTheClock is for an idle machine. Otherwise a slow answer is held against
// the server only if it had the processor time to give one.
var byTheClock = os.Getenv("EVENTBUS_SOAK") != ""

// A meteredServer is an eventbusd whose answers are timed, and whose memory is watched.
type meteredServer struct {
	instance
	appended atomic.Int64 // by the bystander
}

// serveMetered runs a build without the race detector, which multiplies memory and time.
func serveMetered(t *testing.T) *meteredServer {
	cmd := commandOf(t, must(build(t.TempDir(), "-trimpath", "-race=false"))(t))
	cmd.Env = append(cmd.Env, fmt.Sprint("GOMAXPROCS=", cores), "GOGC=", "GOMEMLIMIT=")
	s := &meteredServer{instance: ready(start(t, cmd))}
	s.transport.DialContext = dialWithSmallBuffer
	return s
}

// dialWithSmallBuffer keeps hundreds of uploads from spending the machine's
// time on filling a gigabyte of send buffers, which is no cost of the server's.
func dialWithSmallBuffer(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetWriteBuffer(128 << 10)
}

// cpuTime returns the processor time that the server has used.
func (s *meteredServer) cpuTime() time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.cmd.Process.Pid))
	if !assert.NoError(s.t, err) {
		return 0
	}
	var user, system time.Duration // in ticks, the 14th and 15th fields
	_, afterName, _ := strings.Cut(string(stat), ") ")
	_, err = fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system)
	assert.NoError(s.t, err)
	return (user + system) * 10 * time.Millisecond
}

// promptly checks that f takes no longer than an answer may, on so many cores.
func (s *meteredServer) promptly(what string, cores time.Duration, f func()) {
	start, before := time.Now(), s.cpuTime()
	f()
	took, cpu := time.Since(start), s.cpuTime()-before
	if took > answerTime && (byTheClock || cpu > cores*answerTime) {
		s.t.Errorf("%.80s took %v, in which the server used %v of processor time", what, took, cpu)
	}
}

// answers checks the status of a request's answer, and that the answer mentions something.
func (s *meteredServer) answers(status int, mention, request, body string) (a answer) {
	s.t.Helper()
	s.promptly(request, 1, func() { a = s.expect(status, request, body) })
	assert.True(s.t, strings.Contains(a.body, mention), "%.80s: no %q in %.300s", request, mention, a.body)
	if status >= http.StatusBadRequest {
		assert.Less(s.t, len(a.body), 4096, "%.80s", request)
	}
	return a
}

// flood sends a request many times at once, and counts the answers by status.
func (s *meteredServer) flood(n int, request, body string) map[int]int {
	var mu sync.Mutex
	statuses := map[int]int{}
	var clients sync.WaitGroup
	for range n {
		clients.Go(func() {
			s.promptly(request, cores, func() {
				a, err := s.try(s.t.Context(), request, body)
				assert.NoError(s.t, err)
				mu.Lock()
				defer mu.Unlock()
				statuses[a.status]++
			})
		})
	}
	clients.Wait()
	s.t.Logf("%.60s, %d times: %v", request, n, statuses)
	return statuses
}

// stall begins many event streams at once, and reads none of them.
func (s *meteredServer) stall(n int, path string) (hangUp func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	s.t.Cleanup(cancel)
	var clients sync.WaitGroup
	for range n {
		clients.Go(func() {
			s.promptly(path, cores, func() {
				r, err := s.send(ctx, "GET "+path, nil) //nolint:bodyclose // the context closes it
				if assert.NoError(s.t, err) {
					_, err = io.CopyN(io.Discard, r.Body, 1)
					assert.NoError(s.t, err)
				}
			})
		})
	}
	clients.Wait()
	return cancel
}

// standBy has another client append until it is told to stop. None of its appends may be refused.
func (s *meteredServer) standBy() (stop func()) {
	bystander := newClient(s.t, s.url)
	bystander.createStream(0, `"on_full":"drop-oldest","schema":{"required":["n"]}`)
	ctx, cancel := context.WithCancel(s.t.Context())
	var appending sync.WaitGroup
	appending.Go(func() {
		for ; ctx.Err() == nil; sleepUntil(ctx, time.Now().Add(20*time.Millisecond)) {
			s.promptly("the bystander's append", cores, func() {
				if err := bystander.appendTick(ctx, 0, int(s.appended.Load()), time.Now()); ctx.Err() == nil {
					assert.NoError(s.t, err)
				}
			})
			s.appended.Add(1)
		}
	})
	stop = func() { cancel(); appending.Wait() }
	s.t.Cleanup(stop)
	return stop
}

// endures runs some costly requests, through which the bystander must go on and memory stay under the cap.
func (s *meteredServer) endures(name string, requests func(*meteredServer)) {
	s.t.Helper()
	start, cpu, appended := time.Now(), s.cpuTime(), s.appended.Load()
	requests(s)
	eventually(s.t, "the bystander has appended", func() bool { return s.appended.Load() > appended })
	peak, known := s.peakMemory()
	s.t.Logf("%s: %v, %v of processor time, %d appends beside, peak of %d MiB so far",
		name, time.Since(start).Round(time.Millisecond), s.cpuTime()-cpu, s.appended.Load()-appended, peak>>20)
	require.True(s.t, known)
	assert.Less(s.t, peak, int64(memoryCap), name)
}
