package main_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	encoding "golang.org/x/text/encoding/unicode"
)

func TestUsersTextStaysTextInTheTerminal(t *testing.T) {
	r := newRig(t)
	const text = `"a\u001b[2J\r\n\t` + "\u009b\u202e\x7f\U000e0041z\""
	fill := strings.NewReplacer("TEXT", text).Replace
	group := fill(`{"name":TEXT,"filter":TEXT,"members":[TEXT],"dead_letters":1,"positions":[{"lag":1,"failures":1,"owner":TEXT,"last_error":TEXT}]}`)
	letter := fill(`{"key":TEXT,"id":TEXT,"headers":{TEXT:TEXT},"cause":TEXT,"value":[TEXT]}`)
	r.answer("/v1/streams", 200, fill(`{"streams":[{"name":TEXT}]}`))
	r.answer("/v1/topics", 200, fill(`{"topics":[{"name":TEXT}]}`))
	r.answer("/v1/streams/{s}", 200, fill(`{"name":TEXT,"schema":{"title":TEXT},"groups":[`+group+`]}`))
	r.answer("/v1/streams/s/groups/g", 200, group)
	r.answer("/v1/streams/s/groups/g/dead-letters", 200, `{"dead_letters":[`+letter+`]}`)
	r.answer("/v1/streams/s/groups/g/dead-letters/0/0", 200, letter)
	r.answer("/v1/streams/s/groups/g/pause", 409, fill(`{"detail":TEXT}`))
	r.HandleFunc("/v1/streams/s/events", events("data: "+letter+"\n\n"+complete))
	for line, status := range map[string]int{
		"list": 0, "lag": 0, "describe s": 0, "describe s g": 0, "settings s": 0, "settings s g": 0, "tail s": 0,
		"dead-letters list s g": 0, "dead-letters show s g 0:0": 0, "dead-letters show s g 0:0 --value": 0,
		"dead-letters amend s g 0:0 1": 1, "dead-letters discard s g --all": 1, "skip s g 0:0": 1, "pause s g": 1,
	} {
		for _, format := range []string{"--json=false", "--json"} {
			out, notes := r.run(status, append(strings.Fields(line), format)...)
			assert.Contains(t, out+notes, `[2J\r\n\t`, line)
			assert.False(t, strings.ContainsFunc(out+notes, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%s: %q", line, out+notes)
		}
	}
	out, _ := r.run(0, "tail", "s", "--json")
	assert.JSONEq(t, letter, out)
	out, _ = r.run(0, "__complete", "describe", "")
	assert.Equal(t, ":4\n", out, "such a name is not offered")
}

func TestColumnsLineUpOnAScreen(t *testing.T) {
	r := newRig(t)
	r.answer("/v1/streams", 200, `{"streams":[]}`)
	r.answer("/v1/topics", 200, `{"topics":[{"name":"注文注文"},{"name":"e\u0301"}]}`)
	out, _ := r.run(0, "list")
	assert.Equal(t, "NAME      KIND   PARTITIONS  EVENTS  GROUPS\n"+
		"注文注文  topic  -           -       -\n"+
		"e\u0301         topic  -           -       -\n", out)
}

func TestEachReasonForLagIsNamed(t *testing.T) {
	r := newRig(t)
	for want, group := range map[string]string{
		"damaged":                         `"paused":true,"positions":[{"damaged":true}]`,
		"paused":                          `"paused":true,"positions":[{"lag":1}]`,
		"no members":                      `"positions":[{"lag":1,"failures":1}]`,
		"blocked: oops":                   `"members":["m"],"positions":[{"lag":1,"failures":5,"blocked":true,"last_error":"oops"}]`,
		"retrying after 2 failures: oops": `"members":["m"],"positions":[{"lag":1,"failures":2,"last_error":"oops"}]`,
		"retrying: later":                 `"members":["m"],"positions":[{"lag":1,"retry_at":"2001-01-01T00:00:00Z","last_error":"later"}]`,
		"unassigned":                      `"members":["m"],"positions":[{"lag":1}]`,
		"catching up":                     `"members":["m"],"positions":[{"lag":1,"owner":"m"}]`,
		"up to date":                      `"positions":[{"lag":0}]`,
	} {
		name := fmt.Sprintf("%x", want)
		r.answer("/v1/streams/s/groups/"+name, 200, "{"+group+"}")
		out, notes := r.run(0, "lag", "s", name)
		assert.True(t, strings.HasSuffix(out, "  "+want+"\n"), out)
		assert.Equal(t, want == "up to date", notes == "", "the advice is %q", notes)
	}
}

// acceptBatches answers as a gateway with a limit on batches, and a schema that refuses "bad".
func acceptBatches(limit int) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var batch []struct{ Value any }
		_ = json.NewDecoder(req.Body).Decode(&batch) // With none, the program finds too few receipts.
		if len(batch) > limit {
			http.Error(w, `{"detail":"too many"}`, http.StatusRequestEntityTooLarge)
			return
		}
		for i, e := range batch {
			if e.Value == "bad" {
				http.Error(w, fmt.Sprintf(`{"detail":"refused","index":%d}`, i), http.StatusUnprocessableEntity)
				return
			}
		}
		fmt.Fprintf(w, `{"receipts":[{}%s]}`, strings.Repeat(",{}", max(len(batch)-1, 0)))
	}
}

func TestFilesAreTakenAsPeopleSaveThem(t *testing.T) {
	r := newRig(t)
	r.HandleFunc("/v1/streams/s/batch", func(w http.ResponseWriter, req *http.Request) {
		assert.Equal(t, "Bearer s3cret", req.Header.Get("Authorization"))
		acceptBatches(10)(w, req)
	})
	utf16 := func(order encoding.Endianness) func(string) string {
		return func(s string) string {
			encoded, err := encoding.UTF16(order, encoding.UseBOM).NewEncoder().String(s)
			require.NoError(t, err)
			return encoded
		}
	}
	for _, save := range []func(string) string{
		strings.TrimSpace, strings.NewReplacer("\n", "\r\n\r\n").Replace, func(s string) string { return "\uFEFF" + s },
		utf16(encoding.LittleEndian), utf16(encoding.BigEndian),
	} {
		r.write("events", save("{\"n\": 12345678901234567890.10,\n \"s\": \"<é>\"}\n[1]\n"))
		r.write("token", save("s3cret\n"))
		r.run(0, "publish", "s", "--file", "events", "--token-file", "token")
		assert.Equal(t, []string{`POST /v1/streams/s/batch [{"value":{"n":12345678901234567890.10,"s":"<é>"}},{"value":[1]}]`}, r.changed())
	}
}

func TestNothingIsSentFromAFileWithAMistake(t *testing.T) {
	r := newRig(t)
	for content, want := range map[string]string{
		"1\n2\n{\n\"a\": 1,\n}": "line 5: this is not JSON",
		"1\n{\"a\":":            "line 2: this is not JSON",
		"1\n2026-01-02\n":       "line 2: this is not JSON",
		"007":                   "line 1: this is not JSON",
		"1\n\"caf\xe9\"":        "line 2: this is not UTF-8",
		"1\x00\n\x00":           "line 1: this is not UTF-8",
		"\r\n":                  "holds no events",
	} {
		r.write("events", content)
		_, notes := r.run(1, "publish", "s", "--file", "events")
		assert.Contains(t, notes, want)
	}
	assert.Empty(t, r.changed())
}

func TestPublishingFitsTheServersLimitAndSaysWhereItStopped(t *testing.T) {
	r := newRig(t)
	r.HandleFunc("/v1/streams/s/batch", acceptBatches(2))
	r.write("events", "1\n2\n3\n4\n5\n6\n7\n8\n")
	out, _ := r.run(0, "publish", "s", "--file", "events")
	assert.Equal(t, "Stored 8 events.\n", out)

	r.write("events", "1\n2\n\n3\n\"bad\"\n")
	_, notes := r.run(1, "publish", "s", "--file", "events")
	assert.Equal(t, "eventbusctl: events, line 5: refused; the first 2 of 4 events were accepted, and those from line 4 on were not\n", notes)
}
