package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// An Authorizer decides whether a request may have an access. Nil allows it,
// [ErrUnauthenticated] refuses it with 401, and any other error with 403. The
// client is not shown the error.
//
// It runs concurrently, before the body is read and before the name is looked
// up, and once for an event stream. It may be asked several times about one
// request: see [Action] and [Token].
//
// It should refuse actions it does not know. To find out whether it does, the
// gateway asks about a made-up action before an operator's one. If that is
// allowed too, the operator's action also needs every ordinary action on the
// stream and its groups, so an authorizer that only lists what is forbidden
// gives no new power to a caller whom it restricts.
type Authorizer func(r *http.Request, a Access) error

// An Access is what a request wants to do.
type Access struct {
	Action Action
	Name   string // of the topic or stream; empty for List and SignIn
	Group  string // of the group, if the action concerns one
}

// ErrUnauthenticated is what an [Authorizer] returns when a request's
// credentials are missing or wrong.
var ErrUnauthenticated = errors.New("missing or wrong credentials")

// AllowAll is the [Authorizer] that lets anyone who can connect do anything.
func AllowAll(*http.Request, Access) error { return nil }

// RequireToken returns an [Authorizer] that lets a request do anything if its
// [Token] is the given one. For an empty token it returns nil, which [New] refuses.
func RequireToken(token string) Authorizer {
	if token == "" {
		return nil
	}
	// Comparing digests hides the token's length too.
	want := sha256.Sum256([]byte(token))
	return func(r *http.Request, _ Access) error {
		if got := sha256.Sum256([]byte(Token(r))); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			return ErrUnauthenticated
		}
		return nil
	}
}

const tokenCookie = "eventbus_token"

// Token returns the credential that a request carries, or "": its bearer token,
// the password of its basic authentication, or else its eventbus_token cookie,
// which POST /v1/session sets for the sake of EventSource.
//
// A basic password may be meant for a proxy. So when the [Authorizer] refuses a
// request that has the cookie too, it is asked again, and Token returns the cookie.
func Token(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	if _, password, ok := r.BasicAuth(); ok && r.Context().Value(preferCookie{}) == nil {
		return password
	}
	return cookieToken(r)
}

// preferCookie is the context key that makes [Token] pass over a basic password.
type preferCookie struct{}

func cookieToken(r *http.Request) string {
	cookie, err := r.Cookie(tokenCookie)
	if err != nil {
		return ""
	}
	if token, err := url.PathUnescape(cookie.Value); err == nil {
		return token
	}
	return cookie.Value
}

// authorized decides an access. It returns the request in the form for which
// [Token] gives the credential that was accepted.
func (g *Gateway) authorized(r *http.Request, a Access) (*http.Request, error) {
	var errConsume error
	if a.Action == ReadDeadLetters || a.Action == Discard {
		var accepted *http.Request
		if accepted, errConsume = g.tryCredentials(r, Access{Consume, a.Name, a.Group}); errConsume == nil {
			return accepted, nil
		}
	}
	r, err := g.tryCredentials(r, a)
	if err == nil && slices.Contains(operatorActions, a.Action) {
		err = g.confirmIntent(r, a)
	}
	if err != nil {
		return r, cmp.Or(errConsume, err)
	}
	return r, nil
}

// confirmIntent refuses an operator's action that may have been allowed only
// because the authorizer has never heard of it.
func (g *Gateway) confirmIntent(r *http.Request, a Access) error {
	if refusesUnknown := g.authorize(r, Access{madeUpAction, a.Name, a.Group}) != nil; refusesUnknown {
		return nil
	}
	for _, action := range slices.Concat(streamActions, groupActions) {
		ordinary := Access{Action: action, Name: a.Name}
		if slices.Contains(groupActions, action) {
			ordinary.Group = a.Group
		}
		if err := g.authorize(r, ordinary); err != nil {
			return err
		}
	}
	return nil
}

// tryCredentials asks the authorizer about each credential of a request.
func (g *Gateway) tryCredentials(r *http.Request, a Access) (*http.Request, error) {
	err := g.authorize(r, a)
	if err == nil {
		return r, nil
	}
	if _, _, basic := r.BasicAuth(); !basic || cookieToken(r) == "" || cookieToken(r) == Token(r) {
		return r, err
	}
	byCookie := r.WithContext(context.WithValue(r.Context(), preferCookie{}, true))
	if errCookie := g.authorize(byCookie, a); !errors.Is(errCookie, ErrUnauthenticated) {
		return byCookie, errCookie
	}
	return r, err
}

// ask returns the refusal of an access, or nil.
func (g *Gateway) ask(r *http.Request, a Access) *problem {
	_, err := g.authorized(r, a)
	return refusal(a, err)
}

// refusal words an authorizer's answer for the client. It is nil for nil.
func refusal(a Access, err error) *problem {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrUnauthenticated):
		return unauthenticated.because("credentials are missing or wrong: send a bearer token, or the %s cookie", tokenCookie)
	case a.Name == "":
		return forbidden.because("the action %q is not allowed", a.Action)
	}
	return forbidden.because("the action %q is not allowed on %q", a.Action, a.Name)
}

func (g *Gateway) allows(c *call, action Action, name string) bool {
	return g.ask(c.r, Access{Action: action, Name: name}) == nil
}

func (g *Gateway) signIn(c *call) error {
	token := Token(c.r)
	if token == "" {
		return invalid.because("there is no token to keep: send it as Authorization: Bearer")
	}
	return c.setCookie(url.PathEscape(token), 0)
}

func (g *Gateway) signOut(c *call) error { return c.setCookie("", -1) }

func (c *call) setCookie(value string, maxAge int) error {
	cookie := &http.Cookie{Name: tokenCookie, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if c.r.TLS != nil || c.r.Header.Get("X-Forwarded-Proto") == "https" {
		// A listed origin may be on another site. The origin check keeps the rest out.
		cookie.Secure, cookie.SameSite = true, http.SameSiteNoneMode
	}
	http.SetCookie(c.w, cookie)
	return c.done()
}
