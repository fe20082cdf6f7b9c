package inspect

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"strings"
	"sync"
)

var (
	//go:embed page/page.html
	markup string
	//go:embed page/page.css
	style string
	//go:embed page/draw.js
	drawScript string
	//go:embed page/data.js
	dataScript string
	//go:embed page/alerts.js
	alertsScript string
	//go:embed page/charts.js
	chartsScript string
	//go:embed page/tables.js
	tablesScript string
	//go:embed page/page.js
	pageScript string
)

// page returns the page as one document, which therefore works at any path, and a content security
// policy that lets nothing else run in it.
var page = sync.OnceValues(func() (html []byte, policy string) {
	css, cssSource := inline("style", style)
	js, jsSource := inline("script", drawScript+dataScript+alertsScript+chartsScript+tablesScript+pageScript)
	html = []byte(strings.NewReplacer("<!-- style -->", css, "<!-- script -->", js).Replace(markup))
	return html, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; " +
		"frame-ancestors 'self'; require-trusted-types-for 'script'; style-src " + cssSource + "; script-src " + jsSource
})

// inline returns an element with the given content, and the source that allows it in a policy.
func inline(tag, content string) (element, source string) {
	// A checkout on Windows may have CRLF, which a browser turns into LF before it takes the hash.
	content = strings.ReplaceAll(content, "\r\n", "\n")
	sum := sha256.Sum256([]byte(content))
	return "<" + tag + ">" + content + "</" + tag + ">", "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
