package browsertest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

// serveBehindGateway returns the URL of an inspector such as eventbusd has. It answers nothing while frozen is locked.
func serveBehindGateway(t *testing.T, engine *stream.Engine, frozen *sync.RWMutex) string {
	gw := must(gateway.New(gateway.AllowAll, gateway.WithStreams(engine)))
	inspector := inspect.New(inspect.Config{Bus: gw.Bus(), Engine: engine, Gateway: gw})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		frozen.RLock()
		defer frozen.RUnlock()
		inspector.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, errors.Join(inspector.Close(), gw.Close()))
	})
	return server.URL
}

func TestInspectorOnCall(t *testing.T) {
	t.Parallel()
	b, ctx, engine := openBrowser(t), t.Context(), stream.Memory()
	t.Cleanup(func() { engine.Close() })
	var frozen sync.RWMutex
	url := serveBehindGateway(t, engine, &frozen)
	b.recordFaults()
	run(b, chromedp.EmulateViewport(390, 844))

	run(b, chromedp.Navigate(url))
	b.awaitText("#welcome", "curl -X PUT "+url+"/v1/streams/orders")
	require.Equal(t, 2, b.count("#charts[hidden], #topics[hidden]"))

	orders := must(stream.Open(ctx, engine, "orders", stream.Config[int]{MaxEvents: 21}))
	must(orders.AppendMessages(ctx, make([]stream.Message[int], 21)...))
	consume := func(name string, c stream.GroupConfig[int]) {
		g := must(orders.Group(ctx, name, c))
		go func() {
			_ = g.Consume(ctx, func(context.Context, stream.Record[int]) error { return errors.New(markup) })
		}()
	}
	consume("München", stream.GroupConfig[int]{Attempts: 1})
	consume("o'brien", stream.GroupConfig[int]{Backoff: time.Hour, MaxBackoff: time.Hour})

	t.Run("alerts say why, and what to do", func(t *testing.T) {
		b := b.in(t)
		for _, text := range []string{
			"refuses appends to 1 of 1 partition: group o'brien", "--max-events 42",
			"has 21 dead letters", "eventbusctl dead-letters list orders 'München'",
			"It is retrying offset 0 of partition 0", markup, `eventbusctl skip orders 'o'\''brien' 0:0`,
		} {
			b.awaitText("#troubles", text)
		}
		require.Zero(t, b.count("img, b"))
		b.awaitText("#charts div:last-child figure:nth-child(3) .reading", "21")
	})
	t.Run("the focus stays with its row", func(t *testing.T) {
		b := b.in(t)
		run(b, chromedp.Focus(chromedp.CSS("#groups tbody:last-child .toggle button")))
		for i := range 9 { // which are worse off, and more than the table shows
			must(orders.Group(ctx, fmt.Sprint("idle-", i), stream.GroupConfig[int]{}))
		}
		b.awaitText("#groups .heading", "of 11")
		run(b, chromedp.KeyEvent("\r"))
		b.awaitText("#groups tbody:has(.detail)", "München")
	})
	t.Run("a search while paused changes no figure", func(t *testing.T) {
		b := b.in(t)
		run(b, chromedp.Click(chromedp.CSS("#pause")))
		eval[bool](b, `window.fetches = 0, window.fetch = (f => (...a) => (fetches++, f(...a)))(fetch), true`)
		run(b, chromedp.SendKeys(chromedp.CSS("#search"), "munchen"))
		eval[bool](b, `setTimeout(() => window.settled = true, 500), true`) // after the page's own wait for typing to end
		b.await("window.settled")
		require.Zero(t, eval[int](b, "fetches"))
		require.Equal(t, 1, b.count("#groups tbody"))
		b.awaitText("#status", "Paused")
	})
	t.Run("a search outlives a reload, and a phone shows all of its result at once", func(t *testing.T) {
		b := b.in(t)
		require.Empty(t, eval[[]string](b, "faults"))
		run(b, chromedp.Reload())
		b.awaitText("#groups tbody", "München")
		require.Equal(t, 1, b.count("#groups tbody"))
		require.True(t, eval[bool](b, `[...document.querySelectorAll("#groups td")].every(td => {
			const box = td.getBoundingClientRect();
			return box.right <= 390 && box.bottom <= 844;
		})`))
		require.LessOrEqual(t, eval[int](b, "document.documentElement.scrollWidth"), 390)
	})
	t.Run("a server that stops answering leaves its rows marked stale", func(t *testing.T) {
		b := b.in(t)
		frozen.Lock()
		defer frozen.Unlock()
		b.awaitText("#status", "Stale")
		b.awaitText("#groups tbody.stale", "München") // their own request may be the later to time out
		require.Empty(t, eval[[]string](b, "faults"))
	})
}
