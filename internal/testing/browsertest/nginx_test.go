package browsertest

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

// manualSnippet returns the block of a language in the gateway's manual, with
// the address that the manual uses replaced.
func manualSnippet(t *testing.T, language, address string) string {
	manual := must(os.ReadFile("../../../docs/gateway.md"))
	blocks := regexp.MustCompile("(?s)```"+language+"\r?\n(.*?)```").FindAllSubmatch(manual, -1)
	require.Len(t, blocks, 1)
	return strings.ReplaceAll(string(blocks[0][1]), "http://127.0.0.1:8080", address)
}

func findNginx(t *testing.T) string {
	for _, name := range []string{"nginx", "/usr/sbin/nginx"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const why = "this test needs a real nginx, and none is on the PATH (on Debian: apt-get install nginx)"
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
	return ""
}

// Beside the location under test, nginx has its defaults, an empty page, and its files in one directory.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log access.log;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	server {
		listen %s;
		location / { default_type text/html; return 200 "<!doctype html>"; }
		%s
	}
}`

type nginx struct{ address, dir string }

func startNginx(t *testing.T, location string) nginx {
	program := findNginx(t)
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	n := nginx{free.Addr().String(), t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(n.dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, n.address, location), 0o600))
	cmd := exec.Command(program, "-p", n.dir, "-c", "nginx.conf", "-e", "stderr")
	cmd.Stderr = t.Output()
	require.NoError(t, free.Close())
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // reports the kill
	})
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(n.dir, "nginx.pid")) // written once it listens
		return err == nil
	}, patience, 10*time.Millisecond)
	return n
}

// badGateways counts the requests that nginx has answered with 502.
func (n nginx) badGateways() int {
	log := must(os.ReadFile(filepath.Join(n.dir, "access.log")))
	return strings.Count(string(log), fmt.Sprintf(`" %d `, http.StatusBadGateway))
}

// openPage opens nginx's page under a DNS name, by making nginx the tab's proxy. On a loopback
// address the browser would send Sec-Fetch-Site, which over plain HTTP it otherwise does not.
func (n nginx) openPage(b tab) tab {
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithNewBrowserContext(func(p *target.CreateBrowserContextParams) {
		p.ProxyServer = "http://" + n.address
	}))
	b.Cleanup(closeTab)
	require.NoError(b, chromedp.Do(ctx))
	page := tab{b.T, ctx}
	run(page, chromedp.Navigate("http://events.test:8000/"))
	require.False(b, eval[bool](page, "isSecureContext"))
	return page
}

// status returns that of a POST by the page, whose body is a JavaScript expression.
func (b tab) status(path, body string) int {
	b.Helper()
	b.do(`window.answer = 0; void fetch(%q, {method: "POST", body: %s}).then(r => answer = r.status)`, path, body)
	b.await("answer")
	return eval[int](b, "answer")
}

func TestTheManualsPageWorksBehindItsNginx(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	proxy := startNginx(t, manualSnippet(t, "nginx", s.URL))
	browser := openBrowser(t)
	orders := must(stream.Open(t.Context(), s.engine, "orders", stream.Config[int]{}))
	must(stream.Open(t.Context(), s.engine, "a/b", stream.Config[json.RawMessage]{}))
	must(orders.Append(t.Context(), 0)) // before the page's time
	start := func() { s.start(gateway.AllowHosts("events.test")) }
	start()

	b := proxy.openPage(browser)
	b.do(`var got = [], ready = 0;
		console.log = value => got.push(value);
		EventSource = class extends EventSource {
			constructor(...args) { super(...args); this.addEventListener("ready", () => ready++); }
		};
		void (async token => { %s })(%q)`, manualSnippet(t, "js", ""), token)
	b.await("ready === 1")

	// The first restart comes before any event, when the only cursor is that of "ready".
	for _, n := range []int{1, 3} {
		refused := proxy.badGateways()
		s.stop()
		must(orders.Append(t.Context(), n))
		require.Eventually(t, func() bool { return proxy.badGateways() > refused }, patience, 10*time.Millisecond)
		start()
		require.Equal(t, http.StatusOK, b.status("/v1/streams/orders/events", fmt.Sprint(n+1)))
		b.await(fmt.Sprintf("got.includes(%d)", n+1))
	}
	require.Equal(t, []int{1, 2, 3, 4}, eval[[]int](b, "got"))

	// A name with a slash, and a body over nginx's default limit.
	require.Equal(t, http.StatusOK, b.status("/v1/streams/a%2Fb/events", `"1" + " ".repeat(2 << 20)`))

	// Without the manual's Host line, the same page is taken for a stranger's.
	plain := startNginx(t, "location /v1/ { proxy_pass "+s.URL+"; }").openPage(browser)
	require.Equal(t, http.StatusForbidden, plain.status("/v1/streams/orders/events", "5"))
}
