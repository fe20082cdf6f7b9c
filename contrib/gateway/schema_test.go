package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

func withSchema(schema string) string { return `{"schema":` + schema + `}` }

func nest(opening, core, closing string, depth int) string {
	return strings.Repeat(opening, depth) + core + strings.Repeat(closing, depth)
}

func TestARecursiveSchemaGivesAnAnswerForADeepEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		kinds := `{"type":"number"}`
		for _, op := range []string{"add", "sub", "mul"} {
			kinds += fmt.Sprintf(`,{"type":"object","properties":{"op":{"const":%q},"args":{"items":{"$ref":"#"}}}}`, op)
		}
		s.ok("PUT "+streamS, withSchema(`{"oneOf":[`+kinds+`]}`))
		s.ok("POST "+eventsS, nest(`{"op":"mul","args":[`, "1", "]}", 20))
		s.ok("POST "+eventsS, nest(`{"args":[`, "1", `],"op":"mul"}`, 400))
		s.do("POST "+eventsS, nest(`{"args":[`, "null", `],"op":"mul"}`, 400)).refused(422, "invalid-event", "breaks")
	})
}

func TestWhatIsTooMuchForASchemaIsRefusedNamingTheLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.do("PUT "+streamS, withSchema(nest(`{"not":`, "{}", "}", 7000))).refused(400, "invalid", "limit of 128")
		s.ok("PUT "+streamS, withSchema(`{"type":"array","items":{"$ref":"#"}}`))
		s.ok("POST "+eventsS, nest("[", "", "]", 1000))
		s.do("POST "+eventsS, nest("[", "", "]", 1001)).refused(422, "invalid-event", "limit of 1000")
		s.do("POST "+eventsS, "["+strings.Repeat("1,", 500_000)+"1]").refused(422, "invalid-event", "limit of 500000")
		assert.Equal(t, "/0", s.do("POST "+eventsS, "["+strings.Repeat("1,", 50_000)+"1]").refused(422, "invalid-event", "want array").Field)
	})
}

func TestAStoredSchemaWorksThoughItIsOverALimitForNewOnes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		schema := nest(`{"items":`, `{"pattern":"(?i)^\\pL[[:digit:]]\\z"}`, "}", 140)
		_, err := stream.Open(t.Context(), s.engine, "s", stream.Config[int]{Metadata: map[string]string{"gateway.schema": schema}})
		require.NoError(t, err)
		s.ok("PUT "+streamS, withSchema(schema))
		s.ok("POST "+eventsS, nest("[", `"é1"`, "]", 140))
		s.do("POST "+eventsS, nest("[", `"11"`, "]", 140)).refused(422, "invalid-event", "pattern")
		s.do("PUT /v1/streams/new", withSchema(schema)).refused(400, "invalid", "limit of 128")
	})
}

func TestAGoReaderNeverSeesWhatTheSchemaForbids(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, withSchema(`{"properties":{"cents":{"minimum":1},"id":{"type":"integer"},"ID":{"type":"string"},
			"item":{"$ref":"#"},"labels":{"additionalProperties":{"type":"string"}}},
			"patternProperties":{"^x_":{"minimum":1}},"not":{"required":["admin"]}}`))
		for body, field := range map[string]string{
			`{"cents":1,"Cents":-5}`:         "/Cents",
			`{"CENTS":-5}`:                   "/CENTS",
			`{"cent\u017f":-5}`:              "/centſ",
			`{"Item":{"ITEM":{"Cents":-5}}}`: "/Item/ITEM/Cents",
			`{"item":{"cents":1},"Item":{}}`: "/Item",
			`{"x_a":1,"X_A":-5}`:             "/X_A",
			`{"Admin":true}`:                 "",
		} {
			assert.Equal(t, field, s.do("POST "+eventsS, body).refused(422, "invalid-event", "case").Field, body)
		}
		for _, body := range []string{`{"Cents":5}`, `{"id":1,"ID":"a"}`, `{"labels":{"a":"1","A":"2"}}`, `{"other":1,"Other":2}`} {
			s.ok("POST "+eventsS, body)
		}
	})
}

func TestANameThatPropertyNamesForbidsIsForbiddenInAnyCase(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.ok("PUT "+streamS, withSchema(`{"$defs":{"secret":{"enum":["admin","passWord",1]}},
			"propertyNames":{"not":{"anyOf":[{"$ref":"#/$defs/secret"},{"const":"ID"}]}},
			"properties":{"id":{},"role":{"not":{"const":"admin"}},
				"units":{"propertyNames":{"oneOf":[{"const":"m"},{"enum":["M","kb","KB"]}]}}}}`))
		for _, body := range []string{`{"Admin":true}`, `{"password":""}`, `{"Admin":true,"ADMIN":true}`} {
			s.do("POST "+eventsS, body).refused(422, "invalid-event", "case")
		}
		for _, body := range []string{`{"id":1}`, `{"role":"Admin"}`, `{"units":{"m":1,"M":2,"kb":3,"KB":4}}`} {
			s.ok("POST "+eventsS, body)
		}
	})
}
