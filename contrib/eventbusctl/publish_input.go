package main

import (
	"encoding/json"
	"slices"
)

type envelope struct {
	Key     string            `json:"key,omitempty"`
	ID      string            `json:"id,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Value   json.RawMessage   `json:"value"`
}

// The forms of an input.
const (
	asValues    = "values"
	asItems     = "items"
	asEnvelopes = "envelopes"
)

// takeAs leaves one value for each event. It does not guess the form of a file that may have two.
func (in *input) takeAs(form string, fromFile bool) error {
	switch {
	case form == asItems, form == asEnvelopes:
		in.flatten()
	case form != "" && form != asValues:
		return usagef("--as is %q, and must be values, items or envelopes", form)
	case form == asValues, !fromFile, len(in.values) == 0:
	case len(in.values) == 1 && in.values[0][0] == '[':
		return usagef("%s holds one array: give --as items if each item is an event, or --as values if the array is", in.source)
	case isExport(in.values[0]):
		return usagef("%s holds events as tail prints them: give --as envelopes to copy them, or --as values to store each whole", in.source)
	}
	return nil
}

func isExport(value json.RawMessage) bool {
	var fields map[string]json.RawMessage
	return json.Unmarshal(value, &fields) == nil && fields["partition"] != nil && fields["offset"] != nil &&
		(fields["value"] != nil || fields["value_base64"] != nil)
}

// wrap puts each value in a copy of e.
func (in *input) wrap(e envelope) (err error) {
	for i := 0; i < len(in.values) && err == nil; i++ {
		e.Value = in.values[i]
		in.values[i], err = encode(e)
	}
	return err
}

// flatten replaces each array with its items.
func (in *input) flatten() {
	values, lines := in.values, in.lines
	in.values, in.lines = nil, nil
	for i, value := range values {
		var items []json.RawMessage
		if value[0] != '[' || json.Unmarshal(value, &items) != nil {
			items = values[i : i+1]
		}
		in.values, in.lines = append(in.values, items...), append(in.lines, slices.Repeat(lines[i:i+1], len(items))...)
	}
}
