package gateway

import (
	"context"
	"encoding/json"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzCursor(f *testing.F) {
	for _, seed := range []string{
		"0:0", "abc@1:7,0:18446744073709551614", "", "@", "@0:1", "0:1,0:2", "0:-1", "+0:1", "0:1,", "a\n@0:1", "a@b@0:1", "70000:1", "00:01",
	} {
		f.Add(seed)
	}
	form := regexp.MustCompile(`^([0-9a-z]+@)?\d+:\d+(,\d+:\d+)*$`)
	f.Fuzz(func(t *testing.T, s string) {
		c, ok := parseCursor(s)
		if !ok {
			return
		}
		require.Regexp(t, form, s)
		require.Len(t, c.next, strings.Count(s, ":"))
		for i := 1; i < len(c.next); i++ {
			require.Less(t, c.next[i-1].Partition, c.next[i].Partition)
		}
		again, ok := parseCursor(c.String())
		require.True(t, ok)
		require.Equal(t, c, again)
	})
}

var lineBreak = regexp.MustCompile("\r\n|\r|\n")

type dispatched struct{ name, id, data string }

// dispatch interprets an event stream by the rules of the HTML standard.
func dispatch(stream string) (events []dispatched) {
	var e dispatched
	lines := lineBreak.Split(stream, -1)
	for _, line := range lines[:len(lines)-1] {
		field, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case line == "":
			if e.data != "" {
				events = append(events, dispatched{e.name, e.id, strings.TrimSuffix(e.data, "\n")})
			}
			e = dispatched{id: e.id}
		case field == "event":
			e.name = value
		case field == "id":
			e.id = value
		case field == "data":
			e.data += value + "\n"
		}
	}
	return events
}

func FuzzEventWriter(f *testing.F) {
	for _, seed := range []string{"", " ", "{}", "a\r\nb\rc\n", "\n\ndata: x\n\n", "\r\rid: 9\r", ":", "\x00\xff", "\u2028"} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, data, key string) {
		e := newStreamEvent(record{Message: message{Key: key, Value: []byte(data)}})
		w := httptest.NewRecorder()
		out := (&call{w: w, limits: &defaultLimits, open: context.Background()}).openEvents(usualRetry)
		defer out.close()
		out.send("gap", []byte("0:1"), []byte(data))
		out.ping()
		out.send("", []byte("0:2"), e.data)
		require.NoError(t, out.flush())

		require.Equal(t, []dispatched{
			{"gap", "0:1", lineBreak.ReplaceAllString(data, "\n")},
			{"", "0:2", string(e.data)},
		}, dispatch(w.Body.String()))
		require.True(t, utf8.Valid(e.data))
		var got struct{ Key string }
		require.NoError(t, json.Unmarshal(e.data, &got))
		require.Equal(t, string([]rune(key)), got.Key)
	})
}

func FuzzBody(f *testing.F) {
	for _, seed := range []string{"", "1 2", "{\"a\":1}\r\n[", "\xff\xfe1\x00", "\xef\xbb\xbf{,}", "1 x", "[1,]", "\"\xe9\"", "{}{}}", "1 -"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		values, err := splitJSON(body, len(body))
		if err != nil {
			require.True(t, invalidJSON.is(err), err)
		}
		for _, v := range values {
			require.True(t, json.Valid(v) && utf8.Valid(v))
			_, _ = parseEnvelope(v)
			if m, err := structuredCloudEvent(v); err == nil {
				require.True(t, json.Valid(m.Value))
			}
		}
	})
}
