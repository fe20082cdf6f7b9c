package gateway

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// AllowOrigins lets pages on the given origins, such as "https://app.example.com",
// use the gateway, with their cookies. There is no wildcard.
func AllowOrigins(origins ...string) Option {
	return func(g *Gateway) error {
		for _, origin := range origins {
			u, err := url.Parse(strings.ToLower(origin))
			if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") ||
				!strings.EqualFold(strings.TrimSuffix(origin, "/"), u.Scheme+"://"+u.Host) {
				return misuse("%q is not an origin such as https://app.example.com", origin)
			}
			// Browsers leave out the default port.
			host := strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
			g.origins.origins = append(g.origins.origins, u.Scheme+"://"+host)
		}
		return nil
	}
}

// AllowHosts lists the DNS names, such as "events.example.com", by which
// clients or a proxy reach the gateway without TLS. IP addresses, localhost and
// other names with no dot need no listing. The name "*" turns the check off,
// which is safe if the [Authorizer] demands credentials for everything.
func AllowHosts(names ...string) Option {
	return func(g *Gateway) error {
		for _, name := range names {
			host := hostName(name)
			if host != "*" && (host == "" || strings.ContainsAny(host, "*/ ")) {
				return misuse("%q is not a host name such as events.example.com", name)
			}
			g.origins.hosts = append(g.origins.hosts, host)
		}
		return nil
	}
}

func hostName(hostPort string) string {
	return strings.ToLower((&url.URL{Host: hostPort}).Hostname())
}

// An originPolicy keeps web pages out, unless they are the gateway's own or listed.
type originPolicy struct{ origins, hosts []string }

// admit reports whether to go on with a request. If not, it has answered it.
func (p *originPolicy) admit(w http.ResponseWriter, r *http.Request) bool {
	h, origin := w.Header(), r.Header.Get("Origin")
	h.Add("Vary", "Origin")
	h.Set("X-Content-Type-Options", "nosniff")
	switch {
	case !p.trustsHost(r):
		forbiddenOrigin.because("the host name %q is not among the gateway's allowed hosts", hostName(r.Host)).write(w)
		return false
	case slices.Contains(p.origins, origin):
		return allowCrossOrigin(w, r)
	case isCrossOrigin(r):
		forbiddenOrigin.because("the request comes from a page on another origin (%.200q) that is not among the gateway's allowed origins%s", origin, proxyHint(r)).write(w)
		return false
	}
	// For browsers that say nothing of where a script or an image is loaded from.
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	return true
}

// trustsHost stops DNS rebinding, where a page resolves its own name to the
// gateway's address and so looks like the same origin. It cannot own a name
// that is outside public DNS, and over TLS the certificate gives it away.
func (p *originPolicy) trustsHost(r *http.Request) bool {
	host := hostName(r.Host)
	if r.TLS != nil || !strings.Contains(host, ".") || strings.HasSuffix(host, ".localhost") {
		return true
	}
	_, err := netip.ParseAddr(host)
	return err == nil || slices.Contains(p.hosts, host) || slices.Contains(p.hosts, "*")
}

// isCrossOrigin differs from [http.CrossOriginProtection] in refusing reads too.
func isCrossOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	scheme, host, _ := strings.Cut(origin, "://")
	return host == "" || !strings.EqualFold(host, r.Host) || r.TLS != nil && scheme != "https"
}

// proxyHint names the usual reason that the gateway's own page is taken for
// another's. Over plain HTTP a browser sends no Sec-Fetch-Site, so all depends on Host.
func proxyHint(r *http.Request) string {
	if r.Header.Get("Sec-Fetch-Site") != "" {
		return ""
	}
	return fmt.Sprintf("; the request's Host is %.200q, and a proxy must pass on the browser's, with its port", r.Host)
}

func allowCrossOrigin(w http.ResponseWriter, r *http.Request) (goOn bool) {
	h := w.Header()
	h.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Set("Access-Control-Expose-Headers", "Retry-After")
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		return true
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return false
}
