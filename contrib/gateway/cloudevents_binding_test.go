package gateway_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// postBinary appends a CloudEvent in binary mode to a new stream.
func (s *site) postBinary(body string, headers ...string) response {
	s.do("DELETE "+streamS, "")
	s.ok("PUT "+streamS, "")
	return s.do("POST "+eventsS, body, append(headers, `ce-specversion: "1.0"`, "ce-id: 1", "ce-source: /s", "ce-type: t")...)
}

func TestCloudEventHeadersAreUnquotedAndThenPercentDecoded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for sent, want := range map[string]string{
			`" a b "`:                  ` a b `,
			`"a\"b\\c\d"`:              `a"b\cd`,
			`"caf%c3%a9"`:              `café`,
			`%22a%22`:                  `"a"`,
			`%2541+%41`:                `%41+A`,
			`%E2%82%AC%20%F0%9F%98%80`: "€ 😀",
			// Senders that do not encode.
			`café`: `café`, `50% off`: `50% off`, `"a" or "b"`: `"a" or "b"`, `"open`: `"open`, `C:\dir`: `C:\dir`,
		} {
			assert.Equal(t, 200, s.postBinary("1", "ce-partitionkey: "+sent).status, sent)
			for _, e := range s.stored("s") {
				assert.Equal(t, []string{want, want}, []string{e.Key, e.Headers["ce_partitionkey"]})
			}
		}
	})
}

func TestCloudEventHeadersThatAreNotUTF8AreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for _, sent := range []string{"%C0%A0", `"%C0%A0"`, "%ED%A0%80", "%E2%82", "caf%E9", "caf\xe9", "\"caf\\\xe9\"", "50% caf\xe9"} {
			s.postBinary("1", "ce-partitionkey: "+sent).refused(400, "invalid", "ce-partitionkey is not UTF-8")
			assert.Empty(t, s.stored("s"))
		}
		s.postBinary("1", "ce-subject: a", "ce-subject: b").refused(400, "invalid", "ce-subject is given 2 times")
	})
}

func TestContentTypeOverridesTheAttributeOnlyIfItIsSent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.postBinary("1", "ce-datacontenttype: text/plain")
		assert.Equal(t, []string{`"1"`}, values(s.stored("s")))
		s.postBinary("1", "ce-datacontenttype: text/plain", "Content-Type: application/json")
		assert.Equal(t, []string{`1`}, values(s.stored("s")))
	})
}

func TestDataBase64IsBytesUnlessAContentTypeSaysOtherwise(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, "")
		post := func(id int, members string) response {
			return s.do("POST "+eventsS, fmt.Sprintf(`{"specversion":"1.0","id":"%d","source":"/s","type":"t",%s}`, id, members),
				"Content-Type: application/cloudevents+json")
		}
		for id, contentType := range []string{`null`, `"application/octet-stream"`, `"application/json"`, `"text/plain"`} {
			post(id, `"data_base64":"IDE=","datacontenttype":`+contentType)
		}
		post(4, `"data_base64":"e30="`)
		events := s.stored("s")
		assert.Equal(t, []string{`"IDE="`, `"IDE="`, `1`, `" 1"`, `"e30="`}, values(events))
		for _, e := range events {
			assert.Equal(t, e.Offset != 2 && e.Offset != 3, e.Headers["content-transfer-encoding"] == "base64")
		}
		post(5, `"data_base64":1234`).refused(400, "invalid", "must be a string")
	})
}
