package gateway_test

import (
	"encoding/json"
	"net/url"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests here hold rules that linters enforce and the OpenAPI library does not.

func TestOpenAPIFileNamesItsServerBelowAnyPrefix(t *testing.T) {
	require.Len(t, spec.Servers, 1)
	for _, root := range []string{"http://localhost:8080/", "https://events.example/bus/"} {
		file, err := url.Parse(root + "v1/openapi.yaml")
		require.NoError(t, err)
		server, err := file.Parse(spec.Servers[0].URL)
		require.NoError(t, err)
		assert.Equal(t, root, server.String())
	}
}

func TestOpenAPIFileGivesATypeWhereverItSaysNullable(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromFile("openapi.yaml")
	require.NoError(t, err)
	file, err := json.Marshal(doc)
	require.NoError(t, err)
	var check func(path string, node any)
	check = func(path string, node any) {
		switch node := node.(type) {
		case map[string]any:
			assert.True(t, node["nullable"] == nil || node["type"] != nil, path)
			for name, child := range node {
				check(path+"/"+name, child)
			}
		case []any:
			for _, child := range node {
				check(path, child)
			}
		}
	}
	check("#", decode[any](t, string(file)))
}
