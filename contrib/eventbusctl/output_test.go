package main_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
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
