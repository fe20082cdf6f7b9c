package browsertest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

const (
	token      = "open-sesame"
	eventsPath = "/v1/streams/rides/events"
)

// The page leaves all reconnecting to the browser.
const clientPage = `<!doctype html><link rel="icon" href="data:,"><script>
var source, got, ends, ready;
function follow(url) {
	got = [], ends = [], ready = 0;
	source = new EventSource(url, {withCredentials: true});
	source.onmessage = e => got.push(JSON.parse(e.data));
	source.addEventListener("ready", () => ready++);
	source.addEventListener("end", e => ends.push(JSON.parse(e.data).reason));
}
function post(url, options) {
	window.answer = null;
	fetch(url, {method: "POST", credentials: "include", ...options}).then(r => answer = r.type + " " + r.ok, e => answer = e.name);
}
</script>`

func serveClientPage(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, clientPage) }

// A site is one address at which gateways come and go. It keeps its port, which another process might
// otherwise take, and hangs up on whoever calls while there is no gateway.
type site struct {
	*httptest.Server
	t       *testing.T
	engine  *stream.Engine
	gateway atomic.Pointer[gateway.Gateway]
	hangUps atomic.Int64
}

func newSite(t *testing.T) *site {
	s := &site{t: t, engine: stream.Memory()}
	mux := http.NewServeMux()
	mux.HandleFunc("/", serveClientPage)
	mux.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		gw := s.gateway.Load()
		if gw == nil {
			s.hangUps.Add(1)
			panic(http.ErrAbortHandler)
		}
		gw.ServeHTTP(w, r)
	})
	s.Server = httptest.NewServer(mux)
	t.Cleanup(func() {
		s.stop()
		s.CloseClientConnections()
		s.Close()
		require.NoError(t, s.engine.Close())
	})
	return s
}

func (s *site) start(opts ...gateway.Option) {
	s.gateway.Store(must(gateway.New(gateway.RequireToken(token), append(opts, gateway.WithStreams(s.engine))...)))
}

func (s *site) stop() {
	if gw := s.gateway.Swap(nil); gw != nil {
		require.NoError(s.t, gw.Close())
	}
}

// startFull starts a gateway whose one connection is taken until release is called.
func (s *site) startFull() (release func()) {
	gw := must(gateway.New(gateway.RequireToken(token), gateway.WithStreams(s.engine), gateway.WithLimits(gateway.Limits{Connections: 1})))
	sideDoor := httptest.NewServer(gw)
	s.t.Cleanup(sideDoor.Close)
	request := must(http.NewRequestWithContext(s.t.Context(), http.MethodGet, sideDoor.URL+eventsPath, nil))
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := sideDoor.Client().Do(request) //nolint:bodyclose // release closes it
	require.NoError(s.t, err)
	go io.Copy(io.Discard, response.Body) //nolint:errcheck // it ends with an error, at release
	s.gateway.Store(gw)
	return func() { response.Body.Close() }
}

func (b tab) do(format string, args ...any) {
	b.Helper()
	run(b, chromedp.Evaluate[chromedp.Void](fmt.Sprintf(format, args...)))
}

func (b tab) post(url, options string) string {
	b.Helper()
	b.do("post(%q, %s)", url, options)
	b.await("answer")
	return eval[string](b, "answer")
}

// appendSteadily appends 0, 1, 2 and so on until stop, which returns how many.
func appendSteadily(t *testing.T, s *stream.Stream[int]) (stop func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	count := make(chan int, 1)
	go func() {
		defer close(count)
		n := 0
		for ; ctx.Err() == nil; n++ {
			must(s.Append(context.Background(), n))
			time.Sleep(5 * time.Millisecond)
		}
		count <- n
	}()
	stop = func() int {
		cancel()
		return <-count
	}
	t.Cleanup(func() { stop() })
	return stop
}

func TestEventSource(t *testing.T) {
	t.Parallel()
	b, s := openBrowser(t), newSite(t)
	rides := must(stream.Open(t.Context(), s.engine, "rides", stream.Config[int]{Partitions: 3}))
	s.start()
	run(b, chromedp.Navigate(s.URL))

	t.Run("it is let in by a cookie that scripts cannot read", func(t *testing.T) {
		b := b.in(t)
		b.do("follow(%q)", eventsPath)
		b.await("source.readyState === EventSource.CLOSED")
		require.Zero(t, eval[int](b, "ready"))

		require.Equal(t, "basic true", b.post("/v1/session", `{headers: {Authorization: "Bearer `+token+`"}}`))
		require.Empty(t, eval[string](b, "document.cookie"))
		b.do("follow(%q)", eventsPath)
		b.await("ready === 1")
	})

	t.Run("it resumes with no gap or repeat", func(t *testing.T) {
		b := b.in(t)
		stopAppending := appendSteadily(t, rides)
		awaitMore := func(connections int) {
			b.Helper()
			b.await(fmt.Sprint("ready === ", connections))
			b.await(fmt.Sprint("got.length > ", eval[int](b, "got.length")+10))
		}
		awaitMore(1)

		// The gateway stops, and for a while nothing answers.
		s.stop()
		require.Eventually(t, func() bool { return s.hangUps.Load() > 0 }, patience, 10*time.Millisecond)
		s.start()
		awaitMore(2)

		// It dies without a word, and the next one has no room at first.
		dead := s.gateway.Swap(nil)
		s.CloseClientConnections()
		require.NoError(t, dead.Close())
		release := s.startFull()
		b.await(`ends.includes("overloaded")`)
		release()
		awaitMore(3)

		n := stopAppending()
		b.await(fmt.Sprint("got.length >= ", n))
		type event struct{ Partition, Offset, Value int }
		next, seen := map[int]int{}, map[int]bool{}
		for _, e := range eval[[]event](b, "got") {
			require.Equal(t, next[e.Partition], e.Offset, "in partition %d", e.Partition)
			next[e.Partition]++
			seen[e.Value] = true
		}
		require.Len(t, seen, n)
		require.Equal(t, n, eval[int](b, "got.length"))
	})

	// Another port is another origin but the same site, so the browser sends the cookie.
	t.Run("another origin can neither read nor append unless it is listed", func(t *testing.T) {
		b := b.in(t)
		other := httptest.NewServer(http.HandlerFunc(serveClientPage))
		defer other.Close()
		run(b, chromedp.Navigate(other.URL))
		s.stop()
		s.start()
		before := must(rides.Stats(t.Context())).Bounds
		require.True(t, strings.HasPrefix(b.post(s.URL+eventsPath, `{mode: "no-cors", body: "-1"}`), "opaque"))
		require.Equal(t, before, must(rides.Stats(t.Context())).Bounds)
		b.do("follow(%q)", s.URL+eventsPath)
		b.await("source.readyState === EventSource.CLOSED")
		require.Zero(t, eval[int](b, "ready"))

		s.stop()
		s.start(gateway.AllowOrigins(other.URL))
		b.do("follow(%q)", s.URL+eventsPath)
		b.await("ready === 1")
		require.Equal(t, "cors true", b.post(s.URL+eventsPath, `{body: "-1"}`))
		b.await("got[0]?.value === -1")
	})
}
