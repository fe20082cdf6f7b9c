package gateway_test

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
)

// spec is the OpenAPI file, made strict: a field that it does not list is an error.
var spec = func() *openapi3.T {
	doc, err := openapi3.NewLoader().LoadFromFile("openapi.yaml")
	if err != nil {
		panic(err)
	}
	for _, s := range doc.Components.Schemas {
		forbidExtras(s)
	}
	return doc
}()

func forbidExtras(ref *openapi3.SchemaRef) {
	if ref == nil {
		return
	}
	s := ref.Value
	if len(s.Properties) > 0 && s.AdditionalProperties.Has == nil {
		s.AdditionalProperties.Has = new(bool)
	}
	forbidExtras(s.Items)
	for _, property := range s.Properties {
		forbidExtras(property)
	}
}

var pathParam = regexp.MustCompile(`\{\w+\}`)

var pathPatterns = func() map[string]*regexp.Regexp {
	patterns := map[string]*regexp.Regexp{}
	for path := range spec.Paths.Map() {
		patterns[path] = regexp.MustCompile("^" + pathParam.ReplaceAllString(path, "[^/]+") + "$")
	}
	return patterns
}()

func operationFor(req *http.Request) *openapi3.Operation {
	for path, pattern := range pathPatterns {
		if pattern.MatchString(req.URL.EscapedPath()) {
			return spec.Paths.Value(path).Operations()[req.Method]
		}
	}
	return nil
}

func checkJSON(t *testing.T, schema *openapi3.SchemaRef, data string) {
	t.Helper()
	var v any
	if json.Unmarshal([]byte(data), &v) != nil {
		require.True(t, json.Valid([]byte(data)), data) // with a number beyond float64
		return
	}
	assert.NoError(t, schema.Value.VisitJSON(v))
}

// succeeded has, for each test, the operations that have answered it with success.
var succeeded sync.Map

type success struct {
	t         *testing.T
	operation string
}

// checkResponse holds a response against the file, and also the request, if it
// succeeded and was labelled as JSON.
func checkResponse(t *testing.T, req *http.Request, body string, r response) {
	t.Helper()
	op := operationFor(req)
	if op == nil {
		return
	}
	want := op.Responses.Default()
	if r.status < 400 {
		want = op.Responses.Status(r.status)
		require.NotNil(t, want, "%s does not list the status %d", op.OperationID, r.status)
		succeeded.Store(success{t, op.OperationID}, true)
		if req.Header.Get("Content-Type") == "application/json" && req.Header.Get("Ce-Id") == "" {
			checkJSON(t, op.RequestBody.Value.Content["application/json"].Schema, body)
		}
	}
	if len(want.Value.Content) == 0 {
		assert.Empty(t, r.body)
		return
	}
	contentType := r.header.Get("Content-Type")
	require.Contains(t, want.Value.Content, contentType, op.OperationID)
	if strings.HasSuffix(contentType, "json") {
		checkJSON(t, want.Value.Content[contentType].Schema, r.body)
	}
	if r.status >= 400 {
		codes := spec.Components.Schemas["Problem"].Value.Properties["code"].Value.Description
		assert.Contains(t, regexp.MustCompile(`[a-z-]+`).FindAllString(codes, -1), decode[problem](t, r.body).Code)
	}
}

func checkEvent(t *testing.T, e sse, ofTopic bool) {
	t.Helper()
	name := map[string]string{"": "Event", "ready": "Cursor", "reset": "Cursor", "cursor": "Cursor", "gap": "Gap", "end": "End"}[e.name]
	if ofTopic && e.name == "" {
		name = "TopicEvent"
	}
	require.NotEmpty(t, name, "unknown event %q", e.name)
	checkJSON(t, spec.Components.Schemas[name], e.data)
}

func TestOpenAPIFileListsExactlyTheRoutesAndTheirParameters(t *testing.T) {
	require.NoError(t, spec.Validate(context.Background()))
	params, guarded := gateway.Routes()
	var listed []string
	for path, item := range spec.Paths.Map() {
		for method, op := range item.Operations() {
			line := method + " " + path
			listed = append(listed, line)
			var query []string
			for _, p := range op.Parameters {
				if p.Value.In == "query" {
					query = append(query, p.Value.Name)
				}
			}
			assert.ElementsMatch(t, params[line], query, line)
			assert.Equal(t, guarded[line], op.Security == nil, line)
		}
	}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(params)), listed)
}

func TestEveryOperationAnswersAsTheOpenAPIFileSays(t *testing.T) {
	withArchiver(t, gateway.AllowAll, func(t *testing.T, s *site, _ *archiver) {
		const asJSON = "Content-Type: application/json"
		file, err := os.ReadFile("openapi.yaml")
		require.NoError(t, err)
		assert.Equal(t, string(file), s.ok("GET /v1/openapi.yaml", "").body)
		s.ok("GET /v1/health", "")
		s.ok("POST /v1/session", "", "Authorization: Bearer t")
		s.ok("DELETE /v1/session", "")
		s.ok("GET /v1/topics", "")
		s.ok("POST /v1/topics/raw/events", `1`, asJSON)
		s.ok("PUT "+streamS, `{"partitions":1,"max_events":9,"max_age":"1h","dedupe_window":"1m","on_full":"block","schema":{}}`, asJSON)
		s.ok("GET /v1/streams", "")
		s.ok("POST "+streamS+"/events?key=k&id=i&header=a:b&routing=key", `1`, asJSON)
		s.ok("POST "+streamS+"/batch", `[{"key":"k","id":"j","time":"2026-01-02T03:04:05Z","headers":{"a":"b"},"value":2}]`, asJSON)
		s.ok("GET "+streamS+"/events?follow=false&from=oldest&partitions=0&filter=true", "")
		s.ok("PUT "+groupG, `{"from":"oldest","filter":"true","attempts":1,"backoff":"1s","max_backoff":"2s","session_timeout":"9s","max_dead_letters":5}`, asJSON)
		m := groupG + "/members/" + decode[struct{ Member string }](t, s.ok("POST "+groupG+"/members", `{"partitions":[0]}`, asJSON).body).Member
		s.ok("POST "+m+"/poll", `{"limit":5,"wait":"1s"}`, asJSON)
		s.ok("POST "+m+"/commit", `{"positions":[{"partition":0,"offset":0}]}`, asJSON)
		s.ok("POST "+m+"/fail", `{"partition":0,"offset":1,"cause":"no","permanent":true}`, asJSON)
		s.ok("GET "+groupG, "")
		s.ok("GET "+streamS, "")
		s.ok("GET "+groupG+"/dead-letters?limit=1&skip=0", "")
		s.ok("GET "+groupG+"/dead-letters/0/1", "")
		s.ok("PATCH "+groupG+"/dead-letters/0/1", `{"value":3}`, asJSON)
		s.ok("POST "+groupG+"/pause", "")
		s.ok("POST "+groupG+"/requeue", `{"positions":[{"partition":0,"offset":1}]}`, asJSON)
		s.ok("DELETE "+groupG+"/dead-letters/0/1", "")
		s.ok("POST "+groupG+"/move", `{"to":"-1h","partitions":[0],"dry_run":false}`, asJSON)
		s.ok("POST "+groupG+"/skip", `{"partition":0,"offset":0}`, asJSON)
		s.ok("POST "+groupG+"/resume", "")
		s.ok("PATCH "+groupG, `{"filter":null,"attempts":2,"backoff":"1s","max_backoff":"3s","session_timeout":"8s","max_dead_letters":6}`, asJSON)
		s.ok("PUT "+streamS+"/metadata/owner", `{"value":"me"}`, asJSON)
		s.ok("PATCH "+streamS, `{"partitions":1,"max_events":10,"max_age":null,"dedupe_window":"2m","on_full":"reject","schema":true}`, asJSON)
		s.ok("DELETE "+streamS+"/metadata/owner", "")
		s.ok("POST /v1/restore", s.ok("GET /v1/backup", "").body)
		s.ok("DELETE "+m, "")
		s.ok("DELETE "+groupG, "")
		s.ok("DELETE "+streamS, "")
		require.NoError(t, s.gateway.Close())
		s.ok("GET /v1/topics/raw/events", "")

		for _, item := range spec.Paths.Map() {
			for _, op := range item.Operations() {
				_, ok := succeeded.Load(success{t, op.OperationID})
				assert.True(t, ok, "%s was not tried", op.OperationID)
			}
		}
	})
}

func TestUnknownPathsMethodsAndParametersAreProblems(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.do("GET /streams", "").refused(404, "not-found", "/v1/openapi.yaml")
		r := s.do("POST "+streamS, "")
		r.refused(405, "method-not-allowed", "POST")
		assert.Equal(t, "DELETE, GET, HEAD, PATCH, PUT", r.header.Get("Allow"))
		s.ok("HEAD /v1/health?_=1&access_token=t", "")
		s.do("GET /v1/health?verbose", "").refused(400, "invalid", "takes none")
		s.do("GET "+streamS+"/events?filtr=true", "").refused(400, "invalid", `"filtr"`)
		s.do("GET "+streamS+"/events?filter=true&&false", "").refused(400, "invalid", "URL-encoded")
		s.do("GET "+streamS+"/events?filter=value%2==0", "").refused(400, "invalid", "URL-encoded")
		s.do("POST "+streamS+"/events?key=a&key=b", "1").refused(400, "invalid", "2 times")
		s.do("POST "+streamS+"/events?key=%FF", "1").refused(400, "invalid", "UTF-8")
	})
}
