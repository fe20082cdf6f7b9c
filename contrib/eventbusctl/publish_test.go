package main_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	encoding "golang.org/x/text/encoding/unicode"
)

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

func TestTheFormOfAFileThatMayHaveTwoIsNotGuessed(t *testing.T) {
	r := newRig(t)
	r.HandleFunc("/v1/streams/s/batch", acceptBatches(10))
	const export = `{"partition":0,"offset":3,"value":1}`
	for _, c := range []struct{ content, form, sent string }{
		{"[1, 2]", "items", `[{"value":1},{"value":2}]`},
		{"[1, 2]", "values", `[{"value":[1,2]}]`},
		{export, "envelopes", "[" + export + "]"},
		{export, "values", `[{"value":` + export + "}]"},
	} {
		r.write("events", c.content)
		_, notes := r.run(2, "publish", "s", "--file", "events")
		assert.Contains(t, notes, "--as "+c.form)
		r.run(0, "publish", "s", "--file", "events", "--as", c.form)
		assert.Equal(t, []string{"POST /v1/streams/s/batch " + c.sent}, r.changed())
	}
}
