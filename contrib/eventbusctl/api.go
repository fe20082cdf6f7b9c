package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"time"
)

// These are the parts of the gateway's answers that are shown to people; openapi.yaml has the rest.
// With --json an answer is printed as it came, so scripts also get fields that are newer than this program.

const startForms = "oldest, newest, -1h, last:100, 2026-01-02T15:04:05Z or 0:17,1:4"

type named struct {
	Name string `json:"name"`
}

type stream struct {
	Name       string
	Partitions int
	Created    time.Time
	Bounds     []struct {
		Partition   int
		First, Next uint64
	}
	Groups []group
}

func (s stream) events() (n uint64) {
	for _, b := range s.Bounds {
		n += b.Next - b.First
	}
	return n
}

type group struct {
	Name         string
	Paused       bool
	Lag, Lost    uint64
	DeadLetters  uint64 `json:"dead_letters"`
	Members      []string
	Positions    []groupPosition
	FilterErrors *struct {
		Count uint64
		Cause string
	} `json:"filter_errors"`
}

type groupPosition struct {
	position
	Owner            string
	Lag, Lost        uint64
	Failures         int
	Blocked, Damaged bool
	LastError        string    `json:"last_error"`
	RetryAt          time.Time `json:"retry_at"`
	Oldest           time.Time
}

type receipt struct {
	position
	Duplicate bool `json:"duplicate"`
}

type event struct {
	position
	Key, ID     string
	Time        time.Time
	Headers     map[string]string
	Value       json.RawMessage
	ValueBase64 []byte `json:"value_base64"`
	Attempt     int
	Cause       string
}

// json returns the value, or nil if a program stored something that is not JSON.
func (e event) json() json.RawMessage {
	if e.Value == nil && json.Valid(e.ValueBase64) {
		return e.ValueBase64
	}
	return e.Value
}

// payload returns the value as one line.
func (e event) payload() string {
	if value := e.json(); value != nil {
		return oneLine(value)
	}
	return "base64:" + base64.StdEncoding.EncodeToString(e.ValueBase64)
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// names lists the "streams" or the "topics".
func (c *client) names(ctx context.Context, kind string) (names []string, err error) {
	var answer struct{ Streams, Topics []named }
	err = c.get(ctx, "/"+kind, &answer)
	for _, n := range append(answer.Streams, answer.Topics...) {
		names = append(names, n.Name)
	}
	return names, err
}

// pathOf is the path of a stream, or of its group if one is named too.
func pathOf(names []string) string {
	if len(names) == 1 {
		return streamPath(names[0])
	}
	return groupPath(names[0], names[1])
}
