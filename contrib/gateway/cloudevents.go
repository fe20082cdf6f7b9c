package gateway

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	cloudEventType      = "application/cloudevents+json"
	cloudEventBatchType = "application/cloudevents-batch+json"

	contentTypeAttribute = "datacontenttype"
)

// A cloudEvent is a CloudEvent of either mode. The official SDK would parse it
// too, but brings a logger and a JSON library to every program that links it.
type cloudEvent struct {
	attributes map[string]string
	value      []byte // JSON
	base64     bool   // the value is a string that stands for bytes
}

// isCloudEvent reports whether the request holds one, or is meant to.
func (c *call) isCloudEvent() bool {
	h := c.r.Header
	return strings.HasPrefix(c.mediaType(), "application/cloudevents") ||
		h.Get("Ce-Specversion") != "" || h.Get("Ce-Id") != "" || h.Get("Ce-Type") != ""
}

func (c *call) readCloudEvent() (message, error) {
	switch mediaType := c.mediaType(); {
	case mediaType == cloudEventBatchType:
		return message{}, unsupported.because("only a stream's /batch takes a batch of CloudEvents")
	case mediaType == cloudEventType:
		value, err := c.readValue()
		if err != nil {
			return message{}, err
		}
		return structuredCloudEvent(value)
	case strings.HasPrefix(mediaType, "application/cloudevents"):
		return message{}, unsupported.because("a structured CloudEvent must be %s, not %s", cloudEventType, mediaType)
	}
	return c.binaryCloudEvent()
}

func (c *call) binaryCloudEvent() (message, error) {
	e := cloudEvent{attributes: map[string]string{}}
	for header, values := range c.r.Header {
		name, ok := strings.CutPrefix(strings.ToLower(header), "ce-")
		if !ok || len(values) == 0 {
			continue
		}
		if slices.Min(values) != slices.Max(values) {
			return message{}, invalid.because("the header ce-%.100s is given %d times, with different values", name, len(values))
		}
		if e.attributes[name] = decodeHeaderValue(values[0]); !utf8.ValidString(e.attributes[name]) {
			return message{}, invalid.because("the header ce-%.100s is not UTF-8: percent-encode its UTF-8 bytes, as in caf%%C3%%A9, and %% as %%25", name)
		}
	}
	if t := c.mediaType(); t != "" && t != "application/x-www-form-urlencoded" { // curl's word for anything
		e.attributes[contentTypeAttribute] = c.r.Header.Get("Content-Type")
	}
	body, err := c.readBody()
	if err == nil {
		err = e.setData(body)
	}
	if err != nil {
		return message{}, err
	}
	return e.message()
}

var (
	quotedString = regexp.MustCompile(`^"([^"\\]|\\.)*"$`)
	quotedPair   = regexp.MustCompile(`\\(.)`)
)

// decodeHeaderValue undoes what the HTTP binding lets a sender do to an
// attribute: quoting, and then one round of percent-encoding. Not every sender
// encodes, so a value keeps quotes that do not enclose it, and one that cannot
// be percent-encoded text, such as "50% off", keeps its percent signs.
func decodeHeaderValue(value string) string {
	if quotedString.MatchString(value) {
		value = quotedPair.ReplaceAllString(value[1:len(value)-1], "$1")
	}
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

func structuredCloudEvent(object json.RawMessage) (message, error) {
	if err := checkMetadataSize(object); err != nil {
		return message{}, err
	}
	var members map[string]json.RawMessage
	if p := decodeStrict(object, &members, invalid); p != nil {
		return message{}, p
	}
	e := cloudEvent{attributes: map[string]string{}, value: members["data"]}
	for name, member := range members {
		if name == "data" || name == "data_base64" {
			continue
		}
		var value text
		if value.UnmarshalJSON(member) != nil {
			return message{}, invalid.because("the CloudEvent's %.100q must be a string, a number or a boolean", name)
		}
		e.attributes[name] = string(value)
	}
	if encoded := members["data_base64"]; !isNull(encoded) {
		if err := e.setBase64Data(encoded); err != nil {
			return message{}, err
		}
	}
	return e.message()
}

// setBase64Data takes the member data_base64, which holds bytes. Only a content
// type can say that they are JSON or text.
func (e *cloudEvent) setBase64Data(member json.RawMessage) error {
	var encoded string
	if json.Unmarshal(member, &encoded) != nil {
		return invalid.because("the CloudEvent's data_base64 must be a string")
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case err != nil:
		return invalid.because("the CloudEvent's data_base64: %v", err)
	case len(data) == 0:
		return nil
	case !isNull(e.value):
		return invalid.because("the CloudEvent has both data and data_base64")
	case e.attributes[contentTypeAttribute] == "":
		e.value, e.base64 = encode(data), true
		return nil
	}
	return e.setData(data)
}

// setData makes JSON of data: itself if it is JSON, and otherwise a string.
func (e *cloudEvent) setData(data []byte) error {
	mediaType := mediaType(e.attributes[contentTypeAttribute])
	declared := strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
	if len(data) == 0 {
		return nil
	}
	if declared || mediaType == "" {
		values, err := splitJSON(data, 1)
		if err == nil {
			e.value, err = only(values)
		}
		if err == nil || declared {
			return err
		}
	}
	if (strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "xml")) && utf8.Valid(data) {
		e.value = encode(string(data))
	} else {
		e.value, e.base64 = encode(data), true
	}
	return nil
}

var attributeName = regexp.MustCompile(`^[a-z0-9]+$`)

// message lays the event out as the CloudEvents binding for Kafka does.
func (e *cloudEvent) message() (message, error) {
	a := e.attributes
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if a[name] == "" {
			return message{}, invalid.because("the CloudEvent has no %s", name)
		}
	}
	if a["specversion"] != "1.0" {
		return message{}, invalid.because("the CloudEvent's specversion is %.100q, and must be 1.0", a["specversion"])
	}
	// An id is unique only within its source, which as a URI has no space.
	m := message{Key: a["partitionkey"], ID: a["source"] + " " + a["id"], Value: e.value}
	if m.Value == nil {
		m.Value = []byte("null")
	}
	if a["time"] != "" {
		var ok bool
		if m.Time, ok = parseTime(a["time"]); !ok {
			return message{}, invalid.because("the CloudEvent's time is %.100q, and must be like %s", a["time"], exampleTime)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if !attributeName.MatchString(name) {
			return message{}, invalid.because("the CloudEvent's attribute %.100q must be named in lower-case letters and digits", name)
		}
		if a[name] != "" {
			setHeader(&m, cmp.Or(plainAttributes[name], "ce_"+name), a[name])
		}
	}
	if e.base64 {
		setHeader(&m, "content-transfer-encoding", "base64")
	}
	return m, nil
}

// plainAttributes have headers that mean the same for any event.
var plainAttributes = map[string]string{contentTypeAttribute: "content-type", traceParent: traceParent, traceState: traceState}
