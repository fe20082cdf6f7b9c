package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/eventbus/eventbus/contrib/gateway"
)

// An accessControl holds requests to the named tokens, for as long as each request lasts.
type accessControl struct {
	mu     sync.Mutex
	tokens tokenSet
	open   map[*visit]bool
}

// A visit is a request with what its token was allowed and refused.
type visit struct {
	end context.CancelCauseFunc

	// Guarded by accessControl.mu.
	token   *token // nil until a known secret is shown
	secret  digest
	allowed []gateway.Access
	refused gateway.Access // the last
}

type visitKey struct{}

var errForbidden = errors.New("the token does not allow it")

func newAccessControl(tokens tokenSet) *accessControl {
	return &accessControl{tokens: tokens, open: map[*visit]bool{}}
}

// track must stand in front of the handlers that call authorize.
func (ac *accessControl) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end := context.WithCancelCause(r.Context())
		v, answer := &visit{end: end}, &statusWriter{w, http.StatusOK}
		defer func() {
			end(nil)
			ac.mu.Lock()
			delete(ac.open, v)
			ac.mu.Unlock()
			v.log(r, answer.status)
		}()
		next.ServeHTTP(answer, r.WithContext(context.WithValue(ctx, visitKey{}, v)))
	})
}

// authorize is the [gateway.Authorizer].
func (ac *accessControl) authorize(r *http.Request, a gateway.Access) error {
	v, secret := r.Context().Value(visitKey{}).(*visit), digestOf(gateway.Token(r))
	ac.mu.Lock()
	defer ac.mu.Unlock()
	t := ac.tokens[secret]
	switch {
	case t == nil:
		return gateway.ErrUnauthenticated
	case len(v.allowed) > 0 && secret != v.secret: // A password and a cookie do not add up.
		return errForbidden
	}
	v.token, v.secret = t, secret
	if !t.allows(a) {
		v.refused = a
		return errForbidden
	}
	v.allowed, ac.open[v] = append(v.allowed, a), true
	return nil
}

// prefixesOf returns the names that an authorised request may see.
func (ac *accessControl) prefixesOf(r *http.Request) prefixes {
	v, tracked := r.Context().Value(visitKey{}).(*visit)
	if !tracked { // There are no named tokens.
		return nil
	}
	ac.mu.Lock()
	defer ac.mu.Unlock()
	return v.token.prefixes
}

// replace puts other tokens in force, and ends the open requests that they would not have allowed.
func (ac *accessControl) replace(tokens tokenSet) (ended int) {
	ac.mu.Lock()
	defer ac.mu.Unlock()
	ac.tokens = tokens
	for v := range ac.open {
		if t := tokens[v.secret]; t == nil || slices.ContainsFunc(v.allowed, func(a gateway.Access) bool { return !t.allows(a) }) {
			v.end(gateway.ErrUnauthenticated)
			delete(ac.open, v)
			ended++
		}
	}
	return ended
}

// routine reports whether a request is everyday traffic, which would swamp the log.
func routine(r *http.Request, a gateway.Action) bool {
	if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/dead-letters/") { // Consume allows that too.
		return false
	}
	traffic := []gateway.Action{gateway.Publish, gateway.Append, gateway.Consume, gateway.List, gateway.SignIn}
	return slices.Contains(traffic, a) || slices.Contains(roles["read"], a)
}

// log says who was refused, and who made a change. It leaves out the query, which may hold a secret.
func (v *visit) log(r *http.Request, status int) {
	line := func(level slog.Level, message string, a gateway.Access) {
		slog.Log(r.Context(), level, message, "token", v.token.name, "action", a.Action,
			"method", r.Method, "path", r.URL.Path, "status", status, "client", r.RemoteAddr)
	}
	if status == http.StatusForbidden && v.refused.Action != "" {
		line(slog.LevelWarn, "refused a request", v.refused)
	} else if i := slices.IndexFunc(v.allowed, func(a gateway.Access) bool { return !routine(r, a.Action) }); i >= 0 {
		line(slog.LevelInfo, "allowed a request", v.allowed[i])
	}
}

// A statusWriter notes the status of a response.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap lets [http.ResponseController] flush and set deadlines.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
