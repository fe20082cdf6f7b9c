package browsertest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

const markup = `<img src=x onerror="document.title='run'"></script><b>`

func accept[T any](context.Context, T) error { return nil }

func (b tab) awaitText(selector, part string) {
	b.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, part))
}

func (b tab) count(selector string) int {
	b.Helper()
	return eval[int](b, "document.querySelectorAll("+strconv.Quote(selector)+").length")
}

// recordFaults has each page keep its errors in the variable faults.
func (b tab) recordFaults() {
	b.Helper()
	run(b, chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: `
			window.faults = [];
			for (const type of ["error", "unhandledrejection", "securitypolicyviolation"])
				addEventListener(type, e => faults.push(type + ": " + (e.message ?? e.reason ?? e.violatedDirective)));`})
		return err
	}))
}

// serveInspector returns the URL of an inspector that asks for a token, and fails while down is set.
func serveInspector(t *testing.T, c inspect.Config, down *atomic.Bool) string {
	inspector := inspect.New(c)
	t.Cleanup(func() { inspector.Close() })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() || r.URL.Path != "/debug/eventbus" || r.FormValue("token") != "t" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		inspector.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/debug/eventbus?token=t"
}

func TestInspectorShowsWaitingPublishersAndSupersededEvents(t *testing.T) {
	t.Parallel()
	b, bus := openBrowser(t), eventbus.New()
	defer bus.Close() // ends the last publish
	prices := must(eventbus.NewTopic[int](bus, "prices"))
	must(prices.Subscribe(accept, eventbus.Buffered(1), eventbus.Coalesce()))
	must(prices.Subscribe(accept, eventbus.Buffered(3), eventbus.OnFull(eventbus.Block)))
	for i := range 4 {
		go func() { _, _ = prices.Publish(t.Context(), i) }()
	}

	run(b, chromedp.Navigate(serveInspector(t, inspect.Config{Bus: bus}, new(atomic.Bool))))
	b.awaitText("#troubles", "is holding up 1 publisher.")
	b.awaitText("#subscriptions", "1 publisher waiting")
	b.awaitText("#subscriptions", "2 superseded")
}

func TestInspector(t *testing.T) {
	t.Parallel()
	b, ctx := openBrowser(t), t.Context()
	bus, engine := eventbus.New(), stream.Memory()
	defer engine.Close()
	prices := must(eventbus.NewTopic[int](bus, "prices"))
	for i := range 1000 {
		must(prices.Subscribe(accept, eventbus.Named(fmt.Sprint("user-", i))))
	}
	orders := must(eventbus.NewTopic[string](bus, "topic "+markup))
	must(orders.Subscribe(accept, eventbus.Buffered(2), eventbus.Named("mailer "+markup)))
	rides := must(stream.Open(ctx, engine, "stream "+markup, stream.Config[string]{Partitions: 2}))
	billing := must(rides.Group(ctx, "group "+markup, stream.GroupConfig[string]{SessionTimeout: 10 * patience}))
	member := must(billing.Join(ctx))

	b.recordFaults()
	var down atomic.Bool
	url := serveInspector(t, inspect.Config{Bus: bus, Engine: engine}, &down)
	run(b, chromedp.Navigate(url))
	b.awaitText("#headline", "Nothing needs attention")

	t.Run("the subscriber in trouble rises to the top", func(t *testing.T) {
		b := b.in(t)
		b.awaitText("#subscriptions tbody", "user-0")
		for range 5 {
			must(orders.Publish(ctx, "secret"))
		}
		must(rides.AppendMessages(ctx, make([]stream.Message[string], 6)...))
		b.awaitText("#subscriptions tbody", "dropping")
		b.awaitText("#subscriptions tbody", "2 / 2")
		b.awaitText("#troubles", "mailer")
		b.awaitText("#charts figure:nth-child(2)", "peak 2")
		b.await(`document.querySelector("#charts .plot.bad .curve")`)
	})
	t.Run("pointing at a chart reads the past", func(t *testing.T) {
		b := b.in(t)
		box := eval[struct{ X, Y, Width float64 }](b, `document.querySelector("#charts .plot").getBoundingClientRect().toJSON()`)
		run(b, chromedp.MouseEvent("mouseMoved", box.X+box.Width/2, box.Y+10))
		b.awaitText("#charts .reading", "s ago")
		require.Equal(t, b.count("#charts figure"), b.count("#charts .cursor"))
	})
	t.Run("partitions show their owners and lag", func(t *testing.T) {
		b := b.in(t)
		run(b, chromedp.Click(chromedp.CSS("#groups .toggle button")))
		b.awaitText("#groups .partitions li", "lag 3")
		b.awaitText("#groups .partitions li", member.ID())
	})
	t.Run("names stay text and payloads stay out", func(t *testing.T) {
		b := b.in(t)
		for section, name := range map[string]string{"#troubles": "mailer ", "#subscriptions": "mailer ", "#groups": "group ", "#streams": "stream ", "#topics": "topic "} {
			b.awaitText(section, name+markup)
		}
		require.Zero(t, b.count("img, b"))
		require.NotContains(t, eval[string](b, "document.body.outerHTML"), "secret")
	})
	t.Run("a search reaches beyond the rows shown", func(t *testing.T) {
		b := b.in(t)
		b.awaitText("#subscriptions .heading", "8 of 1,001")
		run(b, chromedp.Click(chromedp.CSS("#subscriptions .heading button")))
		require.Equal(t, 50, b.count("#subscriptions tbody"))
		run(b, chromedp.SendKeys(chromedp.CSS("#search"), "user-999"))
		b.awaitText("#subscriptions tbody", "user-999")
		require.Equal(t, 1, b.count("#subscriptions tbody"))
	})
	t.Run("an outage is shown and outlived", func(t *testing.T) {
		b := b.in(t)
		down.Store(true)
		b.awaitText("#headline", "502")
		b.awaitText("#subscriptions", "stale")
		b.awaitText("#subscriptions", "user-999")
		b.awaitText("#pause", "Retry")
		run(b, chromedp.Click(chromedp.CSS("#pause")))
		down.Store(false)
		b.awaitText("#status", "Live")
	})
	t.Run("it runs without a fault and fetches only from its own URL", func(t *testing.T) {
		b := b.in(t)
		require.Empty(t, eval[[]string](b, "faults"))
		fetched := eval[[]string](b, `performance.getEntriesByType("resource").map(e => e.name)`)
		require.NotEmpty(t, fetched)
		for _, name := range fetched {
			require.True(t, strings.HasPrefix(name, url), name)
		}
	})
	t.Run("a bus alone has no sections for streams", func(t *testing.T) {
		b, alone := b.in(t), eventbus.New()
		run(b, chromedp.Navigate(serveInspector(t, inspect.Config{Bus: alone}, new(atomic.Bool))))
		b.awaitText("#welcome", "eventbus.NewTopic")
		must(must(eventbus.NewTopic[int](alone, "orders")).Subscribe(accept))
		b.awaitText("#headline", "Nothing needs attention")
		require.Equal(t, 2, b.count("#groups[hidden], #streams[hidden]"))
		require.Empty(t, eval[[]string](b, "faults"))
	})
}
