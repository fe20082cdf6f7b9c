package natsengine

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus/internal/driver"
)

// The tests that need a server are in contrib/embedded, so that this module does not depend on one.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBothFormsOfAReplySubjectAreRead(t *testing.T) {
	want := delivery{sequence: 20, number: 3, stored: time.Unix(0, 1_700_000_000_000_000_004), pending: 5}
	for reply, valid := range map[string]bool{
		"$JS.ACK.s.c.1.20.3.1700000000000000004.5":               true,
		"$JS.ACK._.hash.s.c.1.20.3.1700000000000000004.5":        true,
		"$JS.ACK.hub.hash.s.c.1.20.3.1700000000000000004.5.more": true,
		"$JS.ACK.s.c.1.20.3":                                     false,
		"_INBOX.x":                                               false,
	} {
		got, ok := parseDelivery(reply)
		if assert.Equal(t, valid, ok, reply) && ok {
			assert.Equal(t, want, got, reply)
		}
	}
}

func FuzzAnEntrySurvivesNATSHeaders(f *testing.F) {
	f.Add("key", "id", "name", "value", int64(1_700_000_000), int64(1))
	f.Add(" a\r\nNats-Rollup: all", "\xff%+", "", "&=;", int64(-1<<40), int64(999_999_999))
	f.Add("", "", "\x00", "", int64(1<<50), int64(0))
	f.Fuzz(func(t *testing.T, key, id, name, value string, seconds, nanoseconds int64) {
		entry := driver.Entry{Key: key, ID: id, Time: time.Unix(seconds, nanoseconds), Headers: map[string]string{name: value}}
		if entry.Time.IsZero() {
			t.Skip("a zero time is not stored")
		}
		m, encoded := nats.NewMsg("s"), encodeEntry(&entry)
		encoded.fill(m)
		for _, values := range m.Header {
			require.Regexp(t, `^[!-9;-~]+( \d+)?$`, values[0], "text that NATS could alter, or take for a header")
		}
		require.Equal(t, entry, decodeEntry(m, delivery{sequence: 1}))
	})
}
