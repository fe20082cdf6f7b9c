package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
)

// A problem is the server's refusal of a request.
type problem struct {
	Status   int       `json:"status"`
	Code     string    `json:"code"`
	Detail   string    `json:"detail"`
	Index    *int      `json:"index"`    // of the event at fault in a batch
	Receipts []receipt `json:"receipts"` // of those that were stored
}

func problemIn(resp *http.Response) *problem {
	p := &problem{}
	if json.NewDecoder(resp.Body).Decode(p) != nil || p.Detail == "" {
		p.Detail = "the server, or a proxy before it, answered " + resp.Status
		if to := resp.Header.Get("Location"); to != "" {
			p.Detail += ", and points to " + to
		}
	}
	p.Status = resp.StatusCode
	return p
}

func (p *problem) Error() string {
	if p.Status == http.StatusUnauthorized {
		return "the server wants a valid token: give --token-file, or set $" + tokenVariable
	}
	return withoutHTTPAdvice.Replace(p.Detail)
}

// withoutHTTPAdvice rewords what the server says to those who write their own requests.
var withoutHTTPAdvice = strings.NewReplacer(
	"; PUT creates one", "",
	"; PATCH on this path changes it", "; `eventbusctl settings` changes it",
	", as in ?stream=a&stream=b", ", after the file",
	", or ?stream=a&stream=b)", ", or names after the file)",
)

// turnedAway reports whether the server had no room for a request, and did none of it.
func turnedAway(err error) bool {
	p, ok := errors.AsType[*problem](err)
	return ok && p.Code == "overloaded" && len(p.Receipts) == 0
}

func hasStatus(err error, status int) bool {
	p, ok := errors.AsType[*problem](err)
	return ok && p.Status == status
}

// transient reports whether another try may fare better.
func transient(err error) bool {
	p, refused := errors.AsType[*problem](err)
	if !refused {
		return true
	}
	switch p.Code {
	case "too-slow", "overloaded", "closing", "unavailable":
		return true
	}
	return p.Status >= http.StatusInternalServerError || p.Status == http.StatusTooManyRequests
}
