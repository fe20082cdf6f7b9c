package browsertest

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// How long a page may take over anything, on a machine that is very busy.
const patience = 30 * time.Second

// A tab is the one tab of a browser that ends with its test.
type tab struct {
	*testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)),
		chromedp.DisableGPU,
		chromedp.WindowSize(1280, 900),
		// The browser is to reach nothing but the test's own servers.
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	if os.Geteuid() == 0 { // Chromium refuses to sandbox root
		options = append(options, chromedp.NoSandbox)
	}
	ctx, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(ctx))
	return tab{t, ctx}
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skip("this test needs a real browser, and no chromium is on the PATH (on Debian: apt-get install chromium)")
	return ""
}

// in returns the tab for use in a subtest.
func (b tab) in(t *testing.T) tab { return tab{t, b.ctx} }

func run[T any](b tab, action chromedp.Action[T]) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b, err)
	return result
}

func eval[T any](b tab, script string) T {
	b.Helper()
	return run(b, chromedp.Evaluate[T](script))
}

// await waits until a condition holds in the page.
func (b tab) await(condition string) {
	b.Helper()
	for began := time.Now(); !eval[bool](b, "!!("+condition+")"); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patience {
			b.Fatalf("never true: %s\nThe page says:\n%s", condition, eval[string](b, "document.body.innerText"))
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
