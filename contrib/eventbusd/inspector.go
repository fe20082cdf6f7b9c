package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"strings"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

const inspectorPath = "/inspect"

// mountInspector serves the live page behind the gateway's checks. The caller must close the inspector.
func mountInspector(mux *http.ServeMux, gw *gateway.Gateway, engine *stream.Engine) *inspect.Inspector {
	inspector := inspect.New(inspect.Config{Bus: gw.Bus(), Engine: engine, Gateway: gw})
	mux.Handle(inspectorPath, admitLinks(explainRefusals(gw.Guard("inspect", inspector))))
	for _, pattern := range []string{"/{$}", inspectorPath + "/"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			to := url.URL{Path: inspectorPath, RawQuery: r.URL.RawQuery}
			http.Redirect(w, r, to.String(), http.StatusFound)
		})
	}
	return inspector
}

// admitLinks treats a link from another site as an address that was typed. That site cannot read the
// page that its link opens. It is still refused the page in a frame, and the page's data in any way.
func admitLinks(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && !r.URL.Query().Has("data") {
			r = r.Clone(r.Context())
			r.Header.Set("Sec-Fetch-Site", "none")
		}
		next.ServeHTTP(w, r)
	})
}

// explainRefusals gives a browser a page in place of the gateway's JSON. Other clients keep the JSON.
func explainRefusals(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept"), "text/html") {
			next.ServeHTTP(w, r)
			return
		}
		held := &refusalHolder{ResponseWriter: w}
		next.ServeHTTP(held, r)
		if held.status != 0 {
			held.explain()
		}
	})
}

// A refusalHolder holds back an answer of 401 or 403, and passes on any other.
type refusalHolder struct {
	http.ResponseWriter
	status  int // 0 unless it holds one
	problem bytes.Buffer
}

func (h *refusalHolder) WriteHeader(status int) {
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		h.status = status
		return
	}
	h.ResponseWriter.WriteHeader(status)
}

func (h *refusalHolder) Write(p []byte) (int, error) {
	if h.status != 0 {
		return h.problem.Write(p)
	}
	return h.ResponseWriter.Write(p)
}

const refusalPage = `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>eventbus</title>
<h1>%s</h1>
<p>%s</p>
`

func (h *refusalHolder) explain() {
	var problem struct{ Code, Detail string }
	_ = json.Unmarshal(h.problem.Bytes(), &problem) // the status alone is enough to advise on

	title, advice := "The inspector needs a token", "The token is missing or wrong. Reload this page, and give a token as the password; "+
		"the user name is ignored. Tokens come from whoever runs this eventbusd."
	if h.status == http.StatusForbidden {
		title, advice = "The inspector was refused", "Give a token that has the action \"inspect\", and no prefixes. To be asked for another, use a private window."
		if problem.Code != "forbidden" {
			advice = "Open it in a tab of its own, by the server's IP address, or by any name if the server has a token."
		}
		advice = fmt.Sprintf("The reason: %s. %s", problem.Detail, advice)
	}
	header := h.Header()
	header.Del("Content-Length")
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", "default-src 'none'")
	h.ResponseWriter.WriteHeader(h.status)
	fmt.Fprintf(h.ResponseWriter, refusalPage, title, html.EscapeString(advice))
}
