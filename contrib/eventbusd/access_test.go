package main_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// as is the header of the named token, whose secret the tests make from its name.
func as(name string) string { return "Authorization: Bearer secret-" + name }

// reread saves a file, sends SIGHUP, and returns the line of the log that holds the text.
func (p *process) reread(file, content, text string) string {
	p.t.Helper()
	require.NoError(p.t, os.WriteFile(file, []byte(content), 0o600))
	p.signal(syscall.SIGHUP)
	return p.await(text)
}

func TestNamedTokensHaveOnlyTheirRights(t *testing.T) {
	t.Parallel()
	s := serve(t, "-topic", "shop.chat", "-topic", "hr.chat", "-token-file", writeFile(t, []byte(token)), "-tokens", writeFile(t, []byte(`
shop:    {secret: secret-shop, actions: [all], prefixes: [shop., sales.]}
viewer:  {secret: secret-viewer, actions: [read]}
pager:   {secret: secret-pager, actions: [monitor]}
writer:  {secret: secret-writer, actions: [append], prefixes: [hr.]}
`)))
	const pay, group = "/v1/streams/hr.pay", "/v1/streams/hr.pay/groups/bank"
	s.expect(http.StatusCreated, "PUT /v1/streams/shop.orders", "", as("shop"))
	s.expect(http.StatusCreated, "PUT "+pay, "", bearer)
	s.expect(http.StatusCreated, "PUT "+group, "", bearer)

	for request, allowed := range map[string]string{
		"GET /v1/streams":                                 "shop viewer pager writer",
		"POST /v1/session":                                "shop viewer pager writer",
		"GET /metrics":                                    "shop viewer pager",
		"GET /inspect":                                    "viewer pager",
		"GET " + group:                                    "viewer pager",
		"GET " + pay + "/events?follow=false":             "viewer",
		"POST " + pay + "/events":                         "writer",
		"POST /v1/streams/shop.orders/events":             "shop",
		"POST /v1/topics/shop.chat/events":                "shop",
		"GET " + group + "/dead-letters":                  "viewer",
		"POST " + group + "/pause":                        "",
		"GET /v1/backup?stream=shop.orders":               "shop",
		"GET /v1/backup?stream=shop.orders&stream=hr.pay": "",
		"GET /v1/backup":                                  "",
		"POST " + group + "/members":                      "",
		"DELETE " + pay:                                   "",
		"PUT /v1/streams/shopping":                        "",
	} {
		s.expect(http.StatusUnauthorized, request, "1")
		s.expect(http.StatusUnauthorized, request, "1", as("nobody"))
		for _, name := range []string{"shop", "viewer", "pager", "writer"} {
			if strings.Contains(allowed, name) {
				assert.Less(t, must(s.try(t.Context(), request, "1", as(name)))(t).status, 300, "%s: %s", name, request)
			} else {
				s.expect(http.StatusForbidden, request, "1", as(name))
			}
		}
	}

	s.expect(http.StatusForbidden, "POST /v1/restore", s.expect(http.StatusOK, "GET /v1/backup", "", bearer).body, as("shop"))
	s.expect(http.StatusForbidden, "DELETE "+group+"/dead-letters/0/0", "", as("viewer"))
	s.expect(http.StatusNotFound, "DELETE "+group+"/dead-letters/0/0", "", bearer)

	// A cookie counts beside a password that has too few rights.
	byCookie := []string{"Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(":secret-writer")), "Cookie: eventbus_token=secret-shop"}
	assert.NotContains(t, s.expect(http.StatusOK, "GET /metrics", "", byCookie...).body, "hr.")
	for _, request := range []string{"GET /v1/streams", "GET /v1/topics", "GET /metrics"} {
		assert.Contains(t, s.expect(http.StatusOK, request, "", as("viewer")).body, "hr.", request)
		own := s.expect(http.StatusOK, request, "", as("shop")).body
		assert.Contains(t, own, "shop.", request)
		assert.NotContains(t, own, "hr.", request)
	}

	log := s.stop()
	assert.Contains(t, log, `msg="allowed a request" token=shop action=create-stream method=PUT path=/v1/streams/shop.orders status=201`)
	assert.Contains(t, log, `msg="refused a request" token=viewer action=delete-stream method=DELETE path=`+pay)
	assert.Contains(t, log, `token=viewer action=discard`)
	assert.Contains(t, log, `dead-letters/0/0 status=404`)
	assert.Contains(t, log, `msg="allowed a request" token=shop action=backup`)
	assert.NotContains(t, log, "secret-")
	assert.NotContains(t, log, token)
}

func TestRereadingEndsOnlyWhatIsNoLongerAllowed(t *testing.T) {
	t.Parallel()
	const (
		admin  = "admin: {secret: secret-admin, actions: all}\n"
		events = "/v1/streams/orders/events"
	)
	file := writeFile(t, []byte(admin+`
stays:    {secret: secret-stays, actions: all}
narrowed: {secret: secret-narrowed, actions: read}
removed:  {secret: secret-removed, actions: read}`))
	s := serve(t, "-tokens", file)
	s.expect(http.StatusCreated, "PUT /v1/streams/orders", "", as("admin"))
	stays, narrowed, removed := s.subscribe(events, as("stays")), s.subscribe(events, as("narrowed")), s.subscribe(events, as("removed"))

	assert.Contains(t, s.reread(file, admin+"new: {secret: secret-new, actions: raed}", "kept the old tokens"), `:2: token \"new\"`)
	assert.Contains(t, s.reread(file, "", "kept the old tokens"), "is empty")
	s.expect(http.StatusOK, "GET /v1/streams", "", as("removed"))
	s.expect(http.StatusUnauthorized, "GET /v1/streams", "", as("new"))

	assert.Contains(t, s.reread(file, admin+`
stays:    {secret: secret-stays, actions: follow}
narrowed: {secret: secret-narrowed, actions: read, prefixes: shop.}
new:      {secret: secret-new, actions: append}`, "reread the tokens"), "requests_ended=2")
	for _, ended := range []*feed{narrowed, removed} {
		assert.Contains(t, must(ended.next())(t).data, `"reason":"unauthenticated"`)
		_, err := ended.next()
		require.ErrorIs(t, err, io.EOF)
	}
	s.expect(http.StatusUnauthorized, "GET "+events, "", as("removed"))
	s.expect(http.StatusForbidden, "GET "+events, "", as("narrowed"))
	s.expect(http.StatusOK, "POST "+events, "7", as("new"))
	assert.Contains(t, must(stays.next())(t).data, `"value":7`)

	s.reread(file, "{}", "reread the tokens")
	s.expect(http.StatusUnauthorized, "GET /v1/streams", "")
	s.expect(http.StatusUnauthorized, "GET /v1/streams", "", as("admin"))
	s.stop()
}
