package schema

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// check returns the steps that validating took, and its result.
func check(t testing.TB, source, doc string) (int, error) {
	t.Helper()
	job := NewChecker().Begin(t.Context())
	defer job.End()
	s, err := job.Load(source)
	require.NoError(t, err, "%.200s", source)
	err = job.Validate(s, []byte(doc))
	return job.steps, err
}

// series joins n copies of a text, with <i> and <next> replaced by its index and the next.
func series(format string, n int) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = strings.NewReplacer("<i>", fmt.Sprint(i), "<next>", fmt.Sprint(i+1)).Replace(format)
	}
	return strings.Join(parts, ",")
}

func nest(opening, core, closing string, depth int) string {
	return strings.Repeat(opening, depth) + core + strings.Repeat(closing, depth)
}

func quote(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted)
}

func TestTenTimesTheSizeCostsAboutTenTimesTheSteps(t *testing.T) {
	deep := func(n int) string { return nest("[", "", "]", n) }
	list := func(item string) func(int) string {
		return func(n int) string { return "[" + series(item, 10*n) + "]" }
	}
	for source, doc := range map[string]func(int) string{
		`{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`:                                           deep,
		`{"anyOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}],"unevaluatedItems":false}`:                  deep,
		`{"$dynamicAnchor":"a","items":{"$dynamicRef":"#a"},"contains":{"$dynamicRef":"#a"},"minContains":0}`: deep,
		`{"items":{"$ref":"#"},"not":{"const":[1]}}`:                                                          deep,
		`{"uniqueItems":true}`:                                              list(`{"a":[<i>]}`),
		`{"items":{"enum":[` + series("<i>", 9000) + `]}}`:                  list("<i>"),
		`{"items":{"type":"integer","multipleOf":1e-999,"minimum":1e-999}}`: list("<next>e999"),
	} {
		small, err := check(t, source, doc(90))
		require.NoError(t, err, "%.100s", source)
		large, err := check(t, source, doc(900))
		require.NoError(t, err, "%.100s", source)
		assert.Less(t, large, 15*small, "%.100s", source)
	}
}

func TestReferencesThatDoubleAtEachLevelAreFollowedOnce(t *testing.T) {
	for _, keyword := range []string{"allOf", "anyOf"} {
		source := `{"$ref":"#/$defs/0","$defs":{"100":{"type":"string"},` +
			series(`"<i>":{"`+keyword+`":[{"$ref":"#/$defs/<next>"},{"$ref":"#/$defs/<next>"}]}`, 100) + `}}`
		_, err := check(t, source, `"a"`)
		assert.NoError(t, err)
		_, err = check(t, source, `1`)
		assert.ErrorContains(t, err, "got number, want string")
	}
}

var (
	costlySchema = `{"items":{"allOf":[` + series(`{"minimum":0}`, 100) + `]}}`
	costlyValue  = "[" + series("1", 10_000) + "]"
)

func TestAValueOverALimitIsRefusedNamingIt(t *testing.T) {
	chain := `{"$ref":"#/$defs/0","$defs":{"20":{"items":{"$ref":"#"}},` + series(`"<i>":{"$ref":"#/$defs/<next>"}`, 20) + `}}`
	for _, c := range []struct{ source, doc, mention string }{
		{`{"allOf":[` + series(`{"minLength":1}`, 300) + `]}`, quote(strings.Repeat("a", 1<<20)), "25000000 steps"},
		{chain, nest("[", "", "]", 1000), "10000 subschemas"},
		{`{"format":"regex"}`, quote(strings.Repeat("[[:", 190_000)), "steps"},
		{`{"$ref":"#"}`, "1", "cycle"},
		{`{}`, "1e1000", "999 for an exponent"},
		{`{}`, "1e-99999999999999999999999", "999 for an exponent"},
		{`{}`, strings.Repeat("1", 1001), "1,000 digits"},
		{`{"pattern":"^(?=a)(a|aa)+\\1b$"}`, quote(strings.Repeat("a", 80) + "cb"), "250ms"},
		{`{"pattern":"(?:[ab]?[ac]?[ad]?){1000}x"}`, quote(strings.Repeat("a", 1<<20)), "1s a request"},
	} {
		_, err := check(t, c.source, c.doc)
		assert.ErrorContains(t, err, c.mention)
	}
}

func TestANewSchemaOverALimitIsRefusedNamingIt(t *testing.T) {
	for source, mention := range map[string]string{
		nest(`{"not":`, "{}", "}", 128):                                                                 "limit of 128",
		`{"allOf":[` + series("{}", 5000) + `]}`:                                                        "limit is 5000",
		`{"$defs":{"` + strings.Repeat("a", 30_000) + `":{"allOf":[` + series("{}", 99) + `]}}}`:        "weigh",
		nest(`{"not":`, `{"allOf":[`+series("1", 29_000)+`]}`, "}", 120):                                "weigh",
		`{"pattern":"(?=a)` + nest("(", "a", ")*", 900) + `"}`:                                          "200 groups",
		`{"x":{` + series(`"<i>":{}`, 1900) + `},"allOf":[` + series(`{"$ref":"#/x/<i>"}`, 1900) + `]}`: "weigh",
		`{"required":[` + series("[<i>]", 1000) + `]}`:                                                  "weigh",
		`{"pattern":"` + strings.Repeat("a{1000}", 200) + `"}`:                                          "16 MiB",
		`{"pattern":"` + strings.Repeat(`\\pL`, 10_000) + `"}`:                                          "steps",
		`{"pattern":"(?=a)` + strings.Repeat("a", 5000) + `"}`:                                          "4096 bytes",
	} {
		job := NewChecker().Begin(t.Context())
		assert.ErrorContains(t, job.Accept(source), mention)
		job.End()
	}
}

func TestAnOrdinarySchemaOfTheLargestSizeIsAccepted(t *testing.T) {
	record := `{"type":"object","properties":{"next":{"$ref":"#/components/schemas/Record<i>"},` + series(`"field_<i>":{"type":"string"}`, 8) + `}}`
	source := `{"properties":{` + series(`"r<i>":{"$ref":"#/components/schemas/Record<i>"}`, 160) +
		`},"components":{"schemas":{` + series(`"Record<i>":`+record, 160) + `}}}`
	require.Greater(t, len(source), 56<<10)
	job := NewChecker().Begin(t.Context())
	defer job.End()
	assert.NoError(t, job.Accept(source))
}

func TestWorkEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	job := NewChecker().Begin(ctx)
	defer job.End()
	s, err := job.Load(costlySchema)
	require.NoError(t, err)
	require.NoError(t, job.Validate(s, []byte("[1]")))
	cancel()
	require.ErrorIs(t, job.Validate(s, []byte("["+series("1", 100)+"]")), context.Canceled)
	assert.Less(t, job.steps, 2*lightSteps)
}

func TestCostlyJobsTakeTurnsWhileLightOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewChecker()
		validate := func(doc string) error {
			job := c.Begin(t.Context())
			defer job.End()
			s, err := job.Load(`{"items":{"minimum":0}}`)
			require.NoError(t, err)
			return job.Validate(s, []byte(doc))
		}
		require.NoError(t, validate(costlyValue))
		for range maxTurns {
			c.turns.TryAcquire(1)
		}
		require.NoError(t, validate("[1]"))
		require.ErrorIs(t, validate(costlyValue), ErrBusy)

		results := make(chan error)
		for range maxWaiting {
			go func() { results <- validate(quote(strings.Repeat("a", 2*lightSteps))) }()
		}
		synctest.Wait()
		require.ErrorContains(t, validate(costlyValue), "256 are waiting")
		c.turns.Release(1)
		for range maxWaiting {
			require.NoError(t, <-results)
		}
	})
}

func TestCompiledSchemasShareOneBudget(t *testing.T) {
	job := NewChecker().Begin(t.Context())
	defer job.End()
	for i := range 5 {
		_, err := job.Load(fmt.Sprintf(`{"pattern":"%d%s"}`, i, strings.Repeat("a{1000}", 50)))
		require.NoError(t, err)
	}
	assert.LessOrEqual(t, job.checker.cache.bytes, maxCached)
	assert.Less(t, len(job.checker.cache.entries), 5)
}

func TestPatternsAndFormatsMeanWhatTheirStandardsSay(t *testing.T) {
	for _, c := range []struct{ keyword, argument, good, bad string }{
		{"pattern", `^(?=.*\d)(?!x)\w+$`, "a1", "x1"},
		{"pattern", `^(?!x)\w\-\_$`, "a-_", "a-_\n"},
		{"pattern", `(?<=\p{Lu})(.)\1`, "Éaa", "éaa"},
		{"pattern", `^\u0041[\u0042-\u0043]$`, "AC", "AD"},
		{"pattern", `^\uD83D\uDE00\u{1F600}\cJ[^]$`, "😀😀\n\n", "😀"},
		{"pattern", `^\\u0041[.]$`, `\u0041.`, `\u0041a`},
		{"pattern", `^[\s-a]\S$`, "\u00a0é", " \u2003"},
		{"pattern", `^.$`, "😀", "\r"},
		{"pattern", `^(a+)+$`, "aa", strings.Repeat("a", 100) + "b"},
		{"format", "regex", `(?<!a)\u0041`, "(a"},
	} {
		source := fmt.Sprintf(`{%q:%s}`, c.keyword, quote(c.argument))
		_, err := check(t, source, quote(c.good))
		assert.NoError(t, err, source)
		_, err = check(t, source, quote(c.bad))
		assert.ErrorContains(t, err, "breaks", source)
	}
}

func TestAFormatThatIsNotListedIsOnlyAnAnnotation(t *testing.T) {
	for _, format := range []string{"idn-email", "idn-hostname", "postcode"} {
		_, err := check(t, fmt.Sprintf(`{"format":%q}`, format), `"- -"`)
		assert.NoError(t, err, format)
	}
}

func TestDecimalsAgreeWithExactArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func() (decimal, *big.Rat) {
		text := pick(random, "", "-") + pick(random, "0", "1", "25", "300", "1024", "36893488147419103232") +
			pick(random, "", ".0", ".5", ".0250") + pick(random, "", "e2", "E-3", "e+090")
		exact, _ := new(big.Rat).SetString(text)
		return parseDecimal(text), exact
	}
	for range 5000 {
		a, x := number()
		b, y := number()
		require.Equal(t, a, decimalOf(x))
		require.Equal(t, x.IsInt(), a.isInteger(), x)
		require.Equal(t, x.Cmp(y), a.compare(b), "%v and %v", x, y)
		if y.Sign() != 0 {
			require.Equal(t, new(big.Rat).Quo(x, y).IsInt(), a.isMultipleOf(b), "%v and %v", x, y)
		}
	}
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// expand replaces each § in a template by a random schema, and each ¤ by a random value.
func expand(random *rand.Rand, template string, depth int) string {
	var b strings.Builder
	for _, c := range template {
		switch {
		case c == '§' && depth == 0:
			b.WriteString(pick(random, "true", "false", `{"type":"integer"}`, `{"minimum":1}`))
		case c == '§':
			b.WriteString(expand(random, "{"+pick(random, assertions...)+","+pick(random, applicators...)+"}", depth-1))
		case c == '¤' && depth == 0:
			b.WriteString(pick(random, "0", "1", "1.0", "2.5", `"a"`, `"ab"`, "null", "true"))
		case c == '¤':
			b.WriteString(expand(random, pick(random, "¤", "[]", "{}", "[¤]", "[¤,¤,¤]", `{"a":¤}`, `{"b":¤,"a":¤}`, `{"c":¤,"b":¤}`), depth-1))
		default:
			b.WriteRune(c)
		}
	}
	return b.String()
}

var (
	assertions = []string{
		`"title":""`, `"type":["object","array"]`, `"const":¤`, `"enum":[¤,"z"]`, `"required":["a"]`, `"uniqueItems":true`, `"maxItems":2`,
		`"minProperties":2`, `"maxLength":1`, `"exclusiveMaximum":1`, `"multipleOf":2.5`, `"dependentRequired":{"b":["c"]}`,
		`"unevaluatedItems":§`, `"unevaluatedProperties":§`, `"unevaluatedItems":false`, `"unevaluatedProperties":false`,
	}
	applicators = []string{
		`"allOf":[§,§]`, `"anyOf":[§,§]`, `"oneOf":[§,§]`, `"not":§`, `"if":§,"then":§,"else":§`, `"items":§`, `"prefixItems":[§]`,
		`"contains":§`, `"contains":§,"minContains":0,"maxContains":1`, `"properties":{"a":§}`, `"propertyNames":{"enum":["a","b"]}`,
		`"patternProperties":{"b":§},"additionalProperties":§`, `"dependentSchemas":{"a":§}`, `"dependencies":{"a":["b"],"c":§}`,
		`"properties":{"b":{"$ref":"#"}}`, `"items":{"$ref":"#"}`,
	}
)

func TestVerdictsAgreeWithTheLibrarysValidator(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	verdicts := map[bool]int{}
	for range 300 {
		source := expand(random, "§", 3)
		doc, err := jsonschema.UnmarshalJSON(strings.NewReader(source))
		require.NoError(t, err, source)
		c := jsonschema.NewCompiler()
		require.NoError(t, c.AddResource(schemaURL, doc))
		reference := c.MustCompile(schemaURL)
		checker := NewChecker()
		for range 20 {
			text := expand(random, "¤", 2)
			v, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
			require.NoError(t, err)
			job := checker.Begin(t.Context())
			s, err := job.Load(source)
			require.NoError(t, err)
			err = job.Validate(s, []byte(text))
			job.End()
			require.Equal(t, reference.Validate(v) == nil, err == nil, "%s\n%s\n%v", source, text, err)
			verdicts[err == nil]++
		}
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 1000)
}

func TestADynamicReferenceTakesTheOutermostAnchor(t *testing.T) {
	const source = `{"properties":{"n":{"$ref":"numbers"},"s":{"$ref":"strings"},"schema":{"$ref":"https://json-schema.org/draft/2020-12/schema"}},"$defs":{
		"list":{"$id":"list","items":{"$dynamicRef":"#item"},"$defs":{"any":{"$dynamicAnchor":"item"}}},
		"a b":{"$id":"numbers","$ref":"list","$defs":{"a/b":{"$dynamicAnchor":"item","type":"number"}}},
		"c":{"$id":"strings","$ref":"list","$defs":{"c":{"$dynamicAnchor":"item","type":"string"}}}}}`
	for doc, valid := range map[string]bool{
		`{"n":[1],"s":["a"],"schema":{"not":{}}}`: true, `{"n":["a"]}`: false, `{"s":[1]}`: false, `{"schema":{"not":{"type":1}}}`: false,
	} {
		_, err := check(t, source, doc)
		assert.Equal(t, valid, err == nil, "%s: %v", doc, err)
	}
}
