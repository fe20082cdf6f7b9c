package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

// saved returns the path of a file with the content, which has the file "beside" next to it.
func saved(t *testing.T, content string) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "beside"), []byte("\uFEFF0012\r\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "f.yaml"), []byte(content), 0o600))
	return filepath.Join(dir, "f.yaml")
}

func TestNamedTokensAreReadAsPeopleSaveThem(t *testing.T) {
	const plain = "zoë:\n  secret: 0012\n  actions: [append]\n  prefixes: [no, 1.10]\n"
	asUTF16, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+plain)))
	require.NoError(t, err)
	want := tokenSet{digestOf("0012"): {"zoë", []gateway.Action{gateway.Append}, prefixes{"no", "1.10"}}}
	for _, content := range []string{
		plain, string(asUTF16), "\uFEFF" + strings.ReplaceAll(plain, "\n", " \r\n"), "# Tokens\n---\n\n" + plain + "---\n",
		"zoë:\n    secret_file: beside # mounted\n    actions: append\n    prefixes:\n    - no\n    - '1.10'",
		"{\n\t\"zoë\": {\"secret\": \"0012\", \"actions\": [\"append\"], \"prefixes\": [\"no\", \"1.10\"]}\n}",
		"zoë: {<<: {actions: [append]}, secret: 0012, prefixes: [no, 1.10,]}",
	} {
		tokens, err := readTokens(saved(t, content), "")
		require.NoError(t, err, "%q", content)
		assert.Equal(t, want, tokens, "%q", content)
	}
}

func TestAMistakeInTheTokensIsLocatedAndQuotesNoSecret(t *testing.T) {
	const ops = "ops:\n  secret: hunter2\n  actions: [read]\n"
	for content, want := range map[string]string{
		"# none yet\n":                               "is empty",
		"hunter2\n":                                  ":1: want each token's name",
		"ops: hunter2\n":                             ":1: want a token's name",
		"- name: ops\n  secret: hunter2\n":           ":1: want each token's name",
		ops + "  prefix: [a]\n":                      `:4: token "ops": unknown field "prefix"`,
		ops + "prefixes: [a]\n":                      ":4: want a token's name",
		ops + "  prefixes:\n":                        "prefixes is empty",
		ops + "  prefixes: []\n":                     "prefixes is empty",
		ops + "  prefixes: [a, '']\n":                "prefixes is empty",
		ops + "  prefixes: a., b.\n":                 "in brackets",
		ops + "  prefixes: [shop.*]\n":               "is a pattern",
		ops + "  prefixes: [“shop.”]\n":              "straight quotes",
		ops + "  actions: [all]\n":                   "already defined at line 3",
		ops + "  secret_file: beside\n":              "either secret or secret_file",
		ops + "\tprefixes: [a]\n":                    "indent with spaces",
		ops + ops:                                    `:4: token "ops": line 1 has that name too`,
		ops + "dev" + ops:                            `token "devops": secret: the token "ops" has the same secret`,
		ops + "---\n" + ops:                          ":4: a second document",
		"ops: {secret: hunter2}":                     "actions is missing",
		"ops: {secret: hunter2, actions: [raed]}":    `:1: token "ops": actions: "raed" is neither`,
		"ops: {secret:hunter2, actions: [read]}":     "a colon, a space",
		"ops: {secret: a,hunter2, actions: [read]}":  "if it has a comma",
		"ops: {secret: *hunter2, actions: [read]}":   "needs quotes",
		"ops: {secret: !hunter2 , actions: [read]}":  "needs quotes",
		"ops: {secret: hunter2é, actions: [read]}":   "printable ASCII",
		"ops: {secret: '${TOKEN}', actions: [read]}": "not expanded",
		"ops: {secret_file: hunter2, actions: read}": "a relative path starts at",
		"ops: {secret: master, actions: [read]}":     `"(all rights)" has the same secret`,
	} {
		_, err := readTokens(saved(t, content), "master")
		require.ErrorContains(t, err, want, "%q", content)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestNamedTokensAreEnoughToListenBeyondLoopback(t *testing.T) {
	_, err := none.parse("-listen", ":80", "-tokens", saved(t, "{}"))
	require.NoError(t, err)
}

func TestWebhooksAreReadOrTheirMistakesLocated(t *testing.T) {
	secret := "whsec_" + strings.Repeat("hunter22", 4)
	hook := "billing:\n  stream: orders\n  url: http://ann:hunter2@127.0.0.1/in\n  secret: " + secret + "\n"
	webhooks, err := readWebhooks(saved(t, hook+"  from: newest\n  timeout: 3s\n  attempts: forever\n  max_backoff: 1m\n"))
	require.NoError(t, err)
	assert.Equal(t, []webhook{{
		group: "billing", stream: "orders", url: "http://ann:hunter2@127.0.0.1/in", secrets: secret,
		fromNewest: true, timeout: 3 * time.Second, attempts: stream.Forever, maxBackoff: time.Minute,
	}}, webhooks)

	with := func(old, new string) string { return strings.Replace(hook, old, new, 1) }
	for content, want := range map[string]string{
		with("  stream: orders\n", ""):                 `:1: webhook "billing": stream is missing`,
		with("orders", "[orders, refunds]"):            "a single value",
		with("orders", strings.Repeat("x", 256)):       "255 bytes",
		with("http://", ""):                            `:3: webhook "billing": url: want an address`,
		with("http://", "ftp://"):                      "want an address",
		with("/in", ":/in"):                            "no port after its colon",
		with("/in", ":70000/in"):                       "port",
		with("whsec_", "whsk_"):                        "want whsec_",
		with(secret, "whsec_hunter22"):                 "24 or more bytes",
		hook + "  retries: 3\n":                        `:5: webhook "billing": unknown field "retries"`,
		hook + "  timeout: 30\n":                       "such as 500ms",
		hook + "  attempts: 0\n":                       "or forever",
		hook + "  from: now\n":                         "oldest or newest",
		hook + "  backoff: 2m\n  max_backoff: 1m30s\n": "exceeds",
	} {
		_, err := readWebhooks(saved(t, content))
		require.ErrorContains(t, err, want, "%q", content)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
