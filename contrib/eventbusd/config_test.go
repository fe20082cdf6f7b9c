package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/gateway"
)

type variables map[string]string

func (v variables) parse(args ...string) (*config, error) {
	return parse(args, func(name string) (string, bool) {
		value, set := v[name]
		return value, set
	})
}

var none, withToken = variables{}, variables{tokenVariable: "secret"}

// This calls parse rather than the command, so that even a broken guard opens no port to the network.
func TestOnlyLoopbackIsServedWithoutAToken(t *testing.T) {
	c, err := none.parse()
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1:8080", c.listen)

	for given, want := range map[string]string{
		"127.0.0.1:0": "127.0.0.1:0", "127.8.9.10:80": "127.8.9.10:80", "[::1]:80": "[::1]:80",
		"localhost:80": "127.0.0.1:80", "LocalHost:80": "127.0.0.1:80",
	} {
		c, err := none.parse("-listen", given)
		require.NoError(t, err, given)
		assert.Equal(t, want, c.listen)
	}

	for _, address := range []string{
		":80", "0.0.0.0:80", "[::]:80", "192.0.2.1:80", "[2001:db8::1]:80", "[::ffff:192.0.2.1]:80", "0:80",
		"events.example:80", "localhost.example:80", "127.0.0.1.example:80",
	} {
		_, err := none.parse("-listen", address)
		assert.ErrorContains(t, err, "needs a token", address)
		_, err = none.parse("-listen", address, "-tls-cert", "cert.pem", "-tls-key", "key.pem")
		assert.ErrorContains(t, err, "needs a token", "TLS is no substitute on %s", address)
		_, err = withToken.parse("-listen", address)
		assert.NoError(t, err, address)
	}
}

func TestATokenFileIsReadAsEditorsSaveIt(t *testing.T) {
	parseFile := func(content string) (*config, error) {
		file := filepath.Join(t.TempDir(), "token")
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		return withToken.parse("-token-file", file)
	}
	for _, content := range []string{"a+b/c=", "a+b/c=\n", "a+b/c=\r\n", "\uFEFFa+b/c=\r\n", "\n  a+b/c= \n\n"} {
		c, err := parseFile(content)
		require.NoError(t, err)
		assert.Equal(t, "a+b/c=", c.token, "the file wins over the environment")
	}
	for content, want := range map[string]string{
		"": "is empty", "\uFEFF \r\n": "is empty", "one\ntwo\n": "one line", "\xff\xfea\x00b\x00": "UTF-16", "“quoted”": "ASCII",
	} {
		_, err := parseFile(content)
		assert.ErrorContains(t, err, want, "%q", content)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	onNATS := variables{natsVariable: "nats://127.0.0.1"}
	for _, tc := range []struct {
		env        variables
		args, want string
	}{
		{none, "serve", `"serve" is not a flag`},
		{none, "-token secret", "not defined: -token"},
		{none, "-listen 8080", "a host and a port"},
		{none, "-listen http://127.0.0.1:8080", "a host and a port"},
		{none, "-listen 127.0.0.1:70000", "a host and a port"},
		{none, "-tls-cert cert.pem", "go together"},
		{none, "-tls-cert= -tls-key=", "is empty"},
		{none, "-token-file=", "-token-file is empty"},
		{none, "-token-file no-such-file", "no-such-file"},
		{none, "-nats=", "-nats is empty"},
		{none, "-nats nats://127.0.0.1 -data here", "not both"},
		{onNATS, "-data here", "not both"},
		{none, "-nats-prefix mine", "need -nats"},
		{none, "-nats-replicas 2", "need -nats"},
		{onNATS, "-nats-replicas 0", "from 1 to 5"},
		{onNATS, "-nats-domain=", "-nats-domain is empty"},
		{onNATS, "-nats-max-bytes 4GB", "such as 512MiB"},
		{onNATS, "-nats-max-bytes 512", "2MiB or more"},
		{onNATS, "-nats-max-bytes 99999999TiB", "want a size"},
		{variables{natsVariable: ""}, "", "$EVENTBUSD_NATS is empty"},
		{variables{tokenVariable: ""}, "", "$EVENTBUSD_TOKEN is empty"},
		{none, "-limit bodys=1", "one of body, batch,"},
		{none, "-limit streams", "a whole number"},
		{none, "-limit streams=0", "above 0"},
		{none, "-limit streams=1,000", "a whole number"},
		{none, "-limit body=8MB", "8MiB"},
		{none, "-limit body=2048MiB", "below 2 GiB"},
		{none, "-limit write-timeout=5", "such as 500ms"},
		{none, "-limit write-timeout=-5s", "above 0"},
	} {
		_, err := tc.env.parse(strings.Fields(tc.args)...)
		assert.ErrorContains(t, err, tc.want, tc.args)
	}
}

func TestEveryLimitOfTheGatewayCanBeSet(t *testing.T) {
	var args []string
	for setting := range strings.FieldsSeq(`body=1MiB batch=2 filter=3KiB filter-cost=4 streams=5 partitions=6 groups=7
		members=8 connections=9 requests=10 backlog=11 write-timeout=12s request-timeout=13ms bodies=14 replays=15 backlogs=16
		assignments=17 unsettled=18 transfers=19`) {
		args = append(args, "-limit", setting)
	}
	c, err := none.parse(args...)
	require.NoError(t, err)
	assert.Equal(t, gateway.Limits{
		Body: 1 << 20, Batch: 2, Filter: 3 << 10, FilterCost: 4, Streams: 5, Partitions: 6, Groups: 7,
		Members: 8, Connections: 9, Requests: 10, Backlog: 11, WriteTimeout: 12 * time.Second, RequestTimeout: 13 * time.Millisecond,
		Bodies: 14, Replays: 15, Backlogs: 16, Assignments: 17, Unsettled: 18, Transfers: 19,
	}, c.limits)
	for field, value := range reflect.ValueOf(c.limits).Fields() {
		assert.False(t, value.IsZero(), "-limit cannot set %s", field.Name)
	}
}

func TestTheManualHasEveryFlagAndLimit(t *testing.T) {
	manual, err := os.ReadFile("../../docs/gateway.md")
	require.NoError(t, err)
	mentions := func(format, name string) {
		assert.True(t, strings.Contains(string(manual), fmt.Sprintf(format, name)), "the manual lacks %s", name)
	}
	new(config).flags().VisitAll(func(f *flag.Flag) { mentions("| `-%s`", f.Name) })
	for _, l := range limitsOf(new(gateway.Limits)) {
		mentions("`%s`", l.name)
	}
}
