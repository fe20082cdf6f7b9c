package natsengine

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/eventbus/eventbus/internal/driver"
)

// This file and message.go are the stored format, which docs/storage-format.md
// describes. A change that an earlier release would misread raises the version.
const (
	formatVersion = 1
	formatKey     = "eventbus.format" // in the metadata of every JetStream stream
)

func checkFormat(version int) error {
	if version > formatVersion {
		return fmt.Errorf("the data is in format %d, and this release reads up to format %d: upgrade the program", version, formatVersion)
	}
	return nil
}

// A namespace is the leading tokens of some subjects. With its dots turned to
// underscores it names the JetStream stream that stores them.
type namespace string

func (n namespace) child(token string) namespace { return n + "." + namespace(token) }
func (n namespace) subject(rest string) string   { return string(n.child(rest)) }
func (n namespace) stream() string               { return strings.ReplaceAll(string(n), ".", "_") }

func (n namespace) catalog() namespace  { return n.child("catalog") }
func (n namespace) table() namespace    { return n.child("table") }
func (n namespace) log(p int) namespace { return n.child(strconv.Itoa(p)) }

// changes is where the server announces each write to the table n.
func (n namespace) changes() namespace { return n + "-changed" }

// randomToken returns 60 random bits that are safe in a subject and in a file name.
func randomToken() string { return strings.ToLower(rand.Text()[:12]) }

var catalogKeys = base64.RawURLEncoding

// A record is a stream's entry in the catalog.
type record struct {
	Format       int           `json:"format"`
	ID           string        `json:"id"` // differs between streams that have had the same name
	Partitions   int           `json:"partitions"`
	MaxEvents    int           `json:"max_events"`
	MaxAge       time.Duration `json:"max_age"`
	DedupeWindow time.Duration `json:"dedupe_window"`
	OnFull       string        `json:"on_full"`
	Created      time.Time     `json:"created"`
	Metadata     string        `json:"metadata,omitempty"` // not an object, as JSON would replace invalid UTF-8
}

var overflowNames = []string{driver.Reject: "reject", driver.Block: "block", driver.DropOldest: "drop-oldest"}

func encodeRecord(id string, s driver.Settings) ([]byte, error) {
	return json.Marshal(record{
		Format: formatVersion, ID: id, Partitions: s.Partitions,
		MaxEvents: s.MaxEvents, MaxAge: s.MaxAge, DedupeWindow: s.DedupeWindow, OnFull: overflowNames[s.OnFull],
		Created: s.Created, Metadata: encodePairs(s.Metadata),
	})
}

func decodeRecord(data []byte) (id string, s driver.Settings, err error) {
	var r record
	err = json.Unmarshal(data, &r)
	// A newer format may not fit the struct, and is the better explanation.
	if err := checkFormat(r.Format); err != nil {
		return "", s, err
	}
	onFull := slices.Index(overflowNames, r.OnFull)
	if err != nil || r.ID == "" || r.Partitions < 1 || r.Partitions > driver.MaxPartitions || onFull < 1 {
		return "", s, fmt.Errorf("the stream's catalog record is damaged: %.200q", data)
	}
	return r.ID, driver.Settings{
		Partitions: r.Partitions, MaxEvents: r.MaxEvents, MaxAge: r.MaxAge, DedupeWindow: r.DedupeWindow,
		OnFull: driver.Overflow(onFull), Created: r.Created, Metadata: decodePairs(r.Metadata),
	}, nil
}

func encodePairs(pairs map[string]string) string {
	values := make(url.Values, len(pairs))
	for name, value := range pairs {
		values.Set(name, value)
	}
	return values.Encode()
}

func decodePairs(text string) map[string]string {
	if text == "" {
		return nil
	}
	pairs := make(map[string]string)
	for pair := range strings.SplitSeq(text, "&") {
		name, value, _ := strings.Cut(pair, "=")
		pairs[unescape(name)] = unescape(value)
	}
	return pairs
}

// unescape takes text that another client wrote unescaped as it stands, since
// refusing it would stop the partition.
func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

func (s *store) streamConfig(n namespace, description string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        n.stream(),
		Description: description,
		Subjects:    []string{n.subject(">")},
		Storage:     jetstream.FileStorage,
		Replicas:    s.replicas,
		MaxBytes:    s.maxBytes,
		Metadata:    map[string]string{formatKey: strconv.Itoa(formatVersion)},
	}
}

func (s *store) tableConfig(n namespace, description string) jetstream.StreamConfig {
	c := s.streamConfig(n, description)
	if c.MaxBytes > 0 {
		c.Discard = jetstream.DiscardNew // The default would make room by dropping other keys.
	}
	c.MaxMsgsPerSubject = 1
	c.AllowMsgTTL = true
	c.RePublish = &jetstream.RePublish{Source: n.subject(">"), Destination: n.changes().subject(">"), HeadersOnly: true}
	return c
}

func (s *store) logConfig(n namespace, description string, settings driver.Settings) jetstream.StreamConfig {
	c := s.streamConfig(n, description)
	c.AllowAtomicPublish = true
	setRetention(&c, settings)
	return c
}

func setRetention(c *jetstream.StreamConfig, s driver.Settings) {
	const shortest = 100 * time.Millisecond // that the server takes for an age or a window
	c.MaxMsgs = int64(s.MaxEvents)
	c.Discard = jetstream.DiscardNew
	if s.OnFull == driver.DropOldest {
		c.Discard = jetstream.DiscardOld
	}
	c.MaxAge, c.Duplicates = 0, max(s.DedupeWindow, shortest)
	if s.MaxAge > 0 {
		c.MaxAge = max(s.MaxAge, shortest)
		c.Duplicates = min(c.Duplicates, c.MaxAge)
	}
}
