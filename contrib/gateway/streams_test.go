package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

const (
	streamS = "/v1/streams/s"
	eventsS = streamS + "/events"
	batchS  = streamS + "/batch"
	groupG  = streamS + "/groups/g"
)

func TestCreatingAStreamMayBeRepeatedAndNeverChangesIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const settings = `{"partitions":2,"max_events":5,"max_age":"1h","on_full":"drop-oldest","schema":{"type":"integer","minimum":0}}`
		created := s.do("PUT "+streamS, settings)
		assert.Equal(t, 201, created.status)
		for _, same := range []string{settings, "", `{"schema":{"minimum":0, "type":"integer"}}`} {
			assert.Equal(t, 200, s.do("PUT "+streamS, same).status)
		}
		for name, value := range map[string]string{"partitions": "3", "max_events": "1", "max_age": `"1s"`, "on_full": `"block"`, "dedupe_window": `"1s"`, "schema": "{}"} {
			s.do("PUT "+streamS, `{"`+name+`":`+value+`}`).refused(409, "conflict", name)
		}
		assert.Equal(t, created.body, s.ok("GET "+streamS, "").body)

		stats, err := s.engine.Stats(t.Context(), "s")
		require.NoError(t, err)
		assert.Equal(t, "2 5 1h0m0s drop-oldest", fmt.Sprint(stats.Partitions, stats.MaxEvents, stats.MaxAge, stats.OnFull))

		s.ok("DELETE "+streamS, "")
		for _, line := range []string{"GET " + streamS, "DELETE " + streamS, "GET " + eventsS, "PUT " + groupG} {
			s.do(line, "").refused(404, "not-found", `"s"`)
		}
		s.do("POST "+eventsS, "1").refused(404, "not-found", "PUT creates")
	})
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		file := filepath.Join(t.TempDir(), "schema.json")
		require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))
		for body, cause := range map[string]string{
			`{"partitions":65}`:             "from 1 to 64",
			`{"partitions":"4"}`:            `"partitions"`,
			`{"max_events":-1}`:             "max_events",
			`{"max_age":3600}`:              `field "max_age": got 3600, want a positive duration`,
			`{"max_age":"7d"}`:              "168h",
			`{"on_full":"drop"}`:            "drop-oldest",
			`{"maxEvents":1}`:               `unknown field "maxEvents"`,
			`{"schema":{"type":"text"}}`:    "/type",
			`{"schema":{"minimum":1e9999}}`: "digits",
			`{"schema":{"$ref":"file:///` + strings.TrimPrefix(filepath.ToSlash(file), "/") + `"}}`: "only to its own parts",
		} {
			s.do("PUT "+streamS, body).refused(400, "invalid", cause)
		}
		s.do("PUT /v1/streams/%20", "").refused(400, "invalid", "blank")
		assert.JSONEq(t, `{"streams":[]}`, s.ok("GET /v1/streams", "").body)
	})
}

func TestANameIsAnyText(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const name = "a/b c?d\nä"
		path := "/v1/streams/" + url.PathEscape(name)
		assert.Equal(t, name, decode[struct{ Name string }](t, s.ok("PUT "+path, "").body).Name)
		s.ok("POST "+path+"/events", "1")
		assert.Len(t, s.stored(url.PathEscape(name)), 1)
	})
}

func TestAppendKeepsAttributesRoutesAndDeduplicates(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"partitions":4}`)
		receipt := fmt.Sprintf(`{"partition":%d,"offset":0,"duplicate":%%t}`, stream.ByKey("ann", 4))
		for _, duplicate := range []bool{false, true} {
			assert.JSONEq(t, fmt.Sprintf(receipt, duplicate), s.ok("POST "+eventsS+"?key=ann&id=1&header=a:b:c&header=d:", `{"x": "<&>"}`).body)
		}
		s.ok("POST "+batchS, `[{"key":"ann","id":42,"time":"2026-01-02 03:04:05+0100","headers":{"none":null,"n":1,"b":true},"value":null}]`)
		events := s.stored("s")
		assert.Equal(t, []string{`{"x":"<&>"}`, "null"}, values(events))
		assert.Equal(t, map[string]string{"a": "b:c", "d": ""}, events[0].Headers)
		assert.Equal(t, []string{"ann", "42", "2026-01-02T02:04:05Z"}, []string{events[1].Key, events[1].ID, events[1].Time})
		assert.Equal(t, map[string]string{"n": "1", "b": "true"}, events[1].Headers)

		var partitions []int
		for range 4 {
			partitions = append(partitions, decode[position](t, s.ok("POST "+eventsS+"?key=ann&routing=round-robin", "1").body).Partition)
		}
		assert.ElementsMatch(t, []int{0, 1, 2, 3}, partitions)
		s.do("POST "+eventsS+"?routing=random", "1").refused(400, "invalid", "round-robin")
		s.do("POST "+eventsS+"?header=a", "1").refused(400, "invalid", "country:US")
		s.do("POST "+eventsS+"?header=a:1&header=a:2", "1").refused(400, "invalid", "twice")
	})
}

func TestAFullStreamRefusesAndSaysWhatWasStored(t *testing.T) {
	for _, policy := range []string{"reject", "block"} {
		inBubble(t, func(t *testing.T, s *site) {
			s.ok("PUT "+streamS, `{"max_events":2,"on_full":"`+policy+`"}`)
			r := s.do("POST "+batchS, lines(0, 3))
			assert.Equal(t, []position{{0, 0}, {0, 1}}, r.refused(429, "full", "full").Receipts)
			assert.NotEmpty(t, r.header.Get("Retry-After"))
		})
	}
}

func TestASchemaRefusesAnEventOnEveryGatewayNamingTheField(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, `{"schema":{"type":"object","required":["id"],"additionalProperties":false,"properties":{
			"id":{"type":"integer","maximum":9007199254740992}, "mail":{"format":"email"},
			"items":{"items":{"$ref":"#/$defs/item"}}}, "$defs":{"item":{"properties":{"a/b":{"minimum":1}}}}}}`)
		other := s.peer()
		for body, field := range map[string]string{
			`{}`:                              "/id",
			`{"id":"1"}`:                      "/id",
			`{"id":9007199254740993}`:         "/id",
			`{"id":1e99999999}`:               "/id",
			`{"id":1,"x":1}`:                  "/x",
			`{"id":1,"mail":"none"}`:          "/mail",
			`{"id":1,"items":[{},{"a/b":0}]}`: "/items/1/a~1b",
			`7`:                               "",
		} {
			assert.Equal(t, field, other.do("POST "+eventsS, body).refused(422, "invalid-event", "schema").Field, body)
		}
		p := other.do("POST "+batchS, `{"value":{"id":1}} {"value":{}}`).refused(422, "invalid-event", "event 1: the value breaks the stream's schema: /id")
		assert.Equal(t, 1, *p.Index)
		other.ok("POST "+eventsS, `{"id":2}`)
		assert.Equal(t, []string{`{"id":2}`}, values(s.stored("s")))
	})
}

func TestAGatewayNoticesThatAnotherHasReplacedAStream(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		other := s.peer()
		replace := func(settings string) {
			other.do("DELETE "+streamS, "")
			other.ok("PUT "+streamS, settings)
		}
		replace(`{"schema":{"type":"string"}}`)
		s.ok("POST "+eventsS, `"a"`)
		replace("")
		s.ok("POST "+eventsS, `1`)
		replace(`{"schema":{"type":"string"}}`)
		s.do("POST "+eventsS, `1`).refused(422, "invalid-event", "string")
	})
}

type bytesCodec struct{}

func (bytesCodec) Marshal(b []byte) ([]byte, error)   { return b, nil }
func (bytesCodec) Unmarshal(b []byte) ([]byte, error) { return b, nil }

func TestGoProgramsAndClientsShareAStream(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		orders, err := stream.Open(t.Context(), s.engine, "s", stream.Config[Order]{})
		require.NoError(t, err)
		_, err = orders.Append(t.Context(), Order{ID: 1})
		require.NoError(t, err)
		s.ok("POST "+eventsS, `{"id":2}`)
		var got []Order
		for r, err := range orders.Read(t.Context(), stream.Oldest(), stream.UntilEnd()) {
			require.NoError(t, err)
			got = append(got, r.Value)
		}
		assert.Equal(t, []Order{{ID: 1}, {ID: 2}}, got)

		binary, err := stream.Open(t.Context(), s.engine, "s", stream.Config[[]byte]{Codec: bytesCodec{}})
		require.NoError(t, err)
		_, err = binary.AppendMessages(t.Context(), stream.Message[[]byte]{Value: []byte{0xff}}, stream.Message[[]byte]{Value: []byte("[\n1\r\n]")})
		require.NoError(t, err)
		events := s.stored("s")
		assert.Equal(t, []string{`{"id":1,"total":0}`, `{"id":2}`, "", ""}, values(events))
		assert.Equal(t, []byte{0xff}, events[2].Base64)
		assert.Equal(t, "[\n1\r\n]", string(events[3].Base64))
	})
}

func inUTF16(s string) string {
	b := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(s)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return string(b)
}

func TestJSONIsReadAsPeopleSendIt(t *testing.T) {
	const value = `{"n":123456789012345678901234567890,"x":1.10,"s":"é"}`
	var pretty strings.Builder
	e := json.NewEncoder(&pretty)
	e.SetIndent("", "\t")
	require.NoError(t, e.Encode(json.RawMessage(value)))
	item := `{"value":` + value + `}`
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "\uFEFF{}\r\n")
		for _, body := range []string{value, "\uFEFF" + value, inUTF16(value), strings.ReplaceAll(pretty.String(), "\n", "\r\n")} {
			s.ok("POST "+eventsS, body, "Content-Type: application/x-www-form-urlencoded")
		}
		for _, body := range []string{"[" + item + "," + item + "]", "\uFEFF" + item + "\r\n\r\n" + item + "\r\n", item + item, "[]"} {
			s.ok("POST "+batchS, body, "Content-Type: text/plain")
		}
		got := values(s.stored("s"))
		assert.Len(t, got, 10)
		for _, v := range got {
			assert.Equal(t, value, v)
		}
	})
}

func TestWhatIsNotJSONGetsItsCauseAndPlace(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		for _, c := range []struct {
			body, cause  string
			line, column int
		}{
			{"", "empty", 0, 0},
			{"1\n2", "/batch", 0, 0},
			{"{'a':1}", "double quotes", 1, 2},
			{"{“a”:1}", "double quotes", 1, 2},
			{"{a:1}", "shell", 1, 2},
			{"{\"é\":1,\r\n}", "trailing comma", 2, 1},
			{"```json\n{}\n```", "Markdown", 1, 1},
			{"{} // note", "comments", 1, 4},
			{`{"é":NaN}`, "NaN", 1, 6},
			{"[1,\u00a02]", "U+00A0", 1, 4},
			{"\"caf\xe9\"", "0xE9", 1, 5},
			{"{\x00}\x00", "UTF-16", 1, 2},
			{"{}\n\n{\"a\":}", "invalid character '}'", 3, 6},
			{`{"a":[1`, "ends in the middle", 1, 8},
		} {
			p := s.do("POST "+eventsS, c.body).refused(400, "invalid-json", c.cause)
			assert.Equal(t, []int{c.line, c.column}, []int{p.Line, p.Column}, c.body)
		}
		s.do("POST "+batchS, "{}\n{}\n{\"a\":}").refused(400, "invalid-json", "line 3, column 6")
		for body, cause := range map[string]string{
			`{"value":1} {"total":5}`:         `event 1: unknown field "total"; each event of a batch is {"value"`,
			`[{"key":"k"}]`:                   "event 0: there is no value",
			`[1]`:                             "want an object",
			`{"value":1,"key":{}}`:            `field "key"`,
			`{"value":1,"time":"2026-01-02"}`: "with its zone",
		} {
			s.do("POST "+batchS, body).refused(400, "invalid", cause)
		}
		s.do("POST "+eventsS, "1", "Content-Encoding: gzip").refused(415, "unsupported", "uncompressed")
		s.do("POST "+eventsS, "1", "Content-Type: multipart/form-data; boundary=x").refused(415, "unsupported", "multipart")
		assert.Empty(t, s.stored("s"))
	})
}
