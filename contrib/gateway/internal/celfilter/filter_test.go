package celfilter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const defaultCost = 100_000

func compile(t testing.TB, source string, cost int) *Filter {
	t.Helper()
	f, err := NewPool().Compile(t.Context(), source, Options{Scope: Stream, Cost: cost})
	require.NoError(t, err, source)
	return f
}

func eventOf(value string) Event {
	return Event{
		Value: []byte(value), Payload: new(Payload), Headers: map[string]string{"country": "US", "a-b": ""},
		Key: "eu-17", ID: "é1", Time: time.Date(2026, 3, 1, 23, 30, 15, 0, time.UTC), Partition: 3, Offset: 35,
	}
}

// answer is "true", "false", "fails" or "too costly".
func answer(t testing.TB, f *Filter, value string) string {
	switch matched, err := f.Match(t.Context(), eventOf(value)); {
	case errors.Is(err, ErrCost):
		return "too costly"
	case err != nil:
		return "fails"
	default:
		return fmt.Sprint(matched)
	}
}

func TestFiltersMeanWhatTheyDoToCELsOwnEvaluator(t *testing.T) {
	env, err := cel.NewEnv(cel.CrossTypeNumericComparisons(true),
		cel.Variable("value", cel.DynType), cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
		cel.Variable("key", cel.StringType), cel.Variable("id", cel.StringType), cel.Variable("time", cel.TimestampType),
		cel.Variable("partition", cel.IntType), cel.Variable("offset", cel.IntType))
	require.NoError(t, err)
	filters := strings.Split(strings.TrimSpace(`
		value
		!value
		value == null
		value != [1, "a", [2.5]]
		value == {"a": [1, 2], "b": "x"}
		value.a == value.b
		value.a < value.b
		value.a >= value.b || value.b <= "x"
		value.a + value.b == "xy"
		value.a + value.a == [1, 2, 1, 2]
		value.nope > 1 || true
		value.nope > 1 && false
		value.nope > 1 || false
		value.a || value.b
		value.a ? value.b : true
		has(value.a) && !has(value.nope)
		has(value.a.b)
		has(headers.country) && headers["a-b"] == "" && size(headers) == 2
		headers.exists(h, h.startsWith("c")) && headers == {"country": "US", "a-b": ""}
		value[0] == 1
		value[2][0] == 2.5
		value[-1] == 1
		value[0.5] == 1
		value["é"] == "\n"
		"a" in value
		1 in value.a
		value.b in ["x", "y", 3, null]
		value.b in {"x": 1, 2: 2}
		{1: "a", true: "b"}[dyn(true)] == "b"
		size(value) == 3 || value.size() == 2
		value.all(x, x != "b")
		value.exists(x, x > 0)
		value.exists_one(x, x == 1)
		value.a.map(x, x * 2.0) == [2.0, 4.0]
		value.a.map(x, x > 1, [x]) == [[2]]
		value.a.filter(x, value.a.exists(x, x == 2) && x < 2).size() == 1
		value.a.all(key, key > 0) && key == "eu-17"
		value.a.all(key, .key == "eu-17")
		value.contains("ell") && value.endsWith("o") && value.startsWith("h")
		value.matches("^h.*o$") && matches(key, "(?i)^EU-\\d{1,3}$|x")
		key.matches(value)
		id.size() == 2 && size(bytes(id)) == 3 && string(bytes(id) + b"x") == "é1x" && b"a" < b"b"
		type(value) == string || type(value) == list || type(value) == null_type
		type(value) == map && type(offset) == int && type(type(1)) == type
		type(time) == google.protobuf.Timestamp
		int(value) == 12
		uint(value) == 12u
		double(value) > 2.0
		bool(value)
		string(value) == "2.5" || string(value) == "true" || string(value) == "12"
		offset / 10 == 3 && offset % 10 == 5 && -offset / 10 == -3 && size(key) / 2 == 2 && partition - 1 == 2
		int(value) / 5 == 2
		offset / (partition - 3) == 1
		offset == 0x23 && -0x10 == -16 && - 1.5 < -1.0 && --1.5 == 1.5 && .5 == 0.5
		value < double("Infinity") && value > double("-inf")
		time > timestamp("2026-01-01T00:00:00Z") && time - duration("24h") < timestamp(1772321416)
		timestamp(value) < time
		time - timestamp(value) > duration("1h")
		duration(value) + duration("30m") == duration("2h")
		time.getHours() == 23 && time.getHours("+02:00") == 1 && time.getDayOfWeek("UTC") == 0
		time.getDate("Asia/Tokyo") == 2
		time.getHours(value) == 1
		value.getHours() == 1
		duration("90m").getMinutes() == 90 && int(time) == 1772407815 && string(time) == "2026-03-01T23:30:15Z"
		false < true && -value < 0.0`), "\n")
	payloads := []string{
		`null`, `true`, `12`, `2.5`, `-3`, `"hello"`, `"12"`, `"true"`, `"90m"`, `"2026-01-01T00:00:00Z"`, `"("`, `[]`, `{}`,
		` [ 1 , "a" , [ 2.5 ] ] `, `{"b":"x","a":[1,2]}`, `{"a":"x","b":"y"}`, `{"a":true,"b":false}`, `{"a":{"b":null},"b":{"b":null}}`,
		`{"a":1,"b":2,"a":2}`, `{"\u00e9":"\n","\"":"\\"}`, "{\"a\":\"\xff\",\"b\":\"\\ufffd\"}", `not JSON`,
	}
	for _, source := range filters {
		checked, issues := env.Compile(source)
		require.NoError(t, issues.Err())
		program, err := env.Program(checked)
		require.NoError(t, err)
		f := compile(t, source, defaultCost)
		for _, payload := range payloads {
			var value any
			_ = json.Unmarshal([]byte(payload), &value)
			if n, ok := value.(float64); ok && n == math.Trunc(n) {
				value = int64(n)
			}
			e := eventOf(payload)
			result, _, _ := program.Eval(map[string]any{
				"value": value, "headers": e.Headers, "key": e.Key, "id": e.ID, "time": e.Time, "partition": e.Partition, "offset": int(e.Offset),
			})
			want := "fails"
			if b, ok := result.(types.Bool); ok {
				want = fmt.Sprint(bool(b))
			}
			assert.Equal(t, want, answer(t, f, payload), "%s on %s", strings.TrimSpace(source), payload)
		}
	}
}

// sample returns an event of some 20 n bytes, with a large value of each kind.
func sample(n int) string {
	var object []string
	for i := range n / 4 {
		object = append(object, fmt.Sprintf(`"%d":0`, i))
	}
	return fmt.Sprintf(`{"a":[%s1],"b":[%s2],"o":{%s},"s":"%s","n":%s,"f":0.%[5]s}`,
		strings.Repeat("1,", n), strings.Repeat("2,", n), strings.Join(object, ","), strings.Repeat("ab", 4*n), strings.Repeat("7", n/2))
}

// costlyFilters do, for each element of a list, something whose work grows with the event.
var costlyFilters = []string{
	`value.a.exists(x, x in value.b)`,
	`value.a.all(x, value.b == value.b)`,
	`value.a.all(x, value.o == value.o)`,
	`value.a.all(x, value.o.all(k, true))`,
	`value.a.all(x, value.s == value.s)`,
	`value.a.all(x, value.s <= value.s)`,
	`value.a.exists(x, value.s in value.o || value.s in headers)`,
	`value.a.exists(x, value.s.contains("abb"))`,
	`value.a.all(x, value.s.endsWith(value.s))`,
	`value.a.all(x, size(value.s) > 0)`,
	`value.a.all(x, size(bytes(value.s)) > 0)`,
	`value.a.all(x, value.s + value.s != "")`,
	`value.a.all(x, size(value.a + value.b) > 0)`,
	`value.a.exists(x, double(value.s) > 0 || duration(value.s) > duration("1s") || timestamp(value.s) > time)`,
	`value.a.exists(x, value.s.matches("(a|b)*.{300}c"))`,
	`value.a.exists(x, "".matches(value.s))`,
	`value.a.exists(x, "".matches("(?i)[B-\\x{1e942}]" + string(x)) || "".matches("(?i)\\pL" + string(x)))`,
	`value.a.exists(x, time.getHours("Asia/Tokyo") == 0)`,
	`value.a.all(x, value.n / value.f % 7 >= 0)`,
	`value.a.all(x, string(value.f) != "")`,
	`value.a.all(x, value.a.all(y, x / 3 + y / 7 > 0))`,
	`[value.s]` + strings.Repeat(`.map(x, x + x)`, 40) + `.size() > 0`,
	`[value.a]` + strings.Repeat(`.map(x, x + x)`, 40) + `.size() > 0`,
	`[value.a]` + strings.Repeat(`.map(x, [x, x])`, 40) + `.all(x, x == x)`,
	`[7]` + strings.Repeat(`.map(x, x * x)`, 80) + `.size() > 0`,
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestTheCostLimitStopsEveryKindOfWork(t *testing.T) {
	payload := sample(1000)
	for _, source := range costlyFilters {
		f := compile(t, source, defaultCost/20)
		bytes := allocated(func() { assert.Equal(t, "too costly", answer(t, f, payload), source) })
		assert.Less(t, bytes, uint64(8<<20), source)
	}
}

func BenchmarkCostlyFilters(b *testing.B) {
	e := eventOf(sample(50_000))
	for _, source := range costlyFilters {
		f := compile(b, source, defaultCost)
		b.Run(fmt.Sprintf("%.50s", source), func(b *testing.B) {
			for b.Loop() {
				_, err := f.Match(b.Context(), e)
				require.ErrorIs(b, err, ErrCost)
			}
		})
	}
}

func TestTenTimesTheEventCostsAboutTenTimesAsMuch(t *testing.T) {
	for _, source := range []string{
		`value.a.map(x, x + 1).filter(x, x > 0) == value.b`, `!(3 in value.a)`, `value.o == value.o`,
		`value.o.all(k, value.o[k] == 0)`, `!value.s.matches("b+c")`, `(value.s + "c").contains("bc")`,
	} {
		f := compile(t, source, math.MaxInt)
		measure := func(n int) (ticks, bytes float64) {
			e := &evaluation{meter: newMeter(t.Context(), NewPool().evaluating, f.cost), filter: f, event: eventOf(sample(n))}
			bytes = float64(allocated(func() { assert.Equal(t, true, e.eval(f.root), source) }))
			return float64(e.spent), bytes
		}
		ticks, bytes := measure(200)
		moreTicks, moreBytes := measure(2000)
		assert.InDelta(t, 10, moreTicks/ticks, 2, source)
		assert.Less(t, moreBytes/bytes, 20.0, source)
	}
}

func TestOrdinaryFiltersDecideLargeEvents(t *testing.T) {
	event := eventOf(sample(50_000))
	for _, source := range []string{
		`value.a[40000] == 1 && size(value.b) > 5`, `2 in value.b && !(2 in value.a)`, `has(value.o.x) || "77" in value.o`,
		`!value.s.contains("c") && size(value.s) > 9`, `value.s.matches("^(ab){100}")`, `value.n > 100`,
	} {
		matched, err := compile(t, source, defaultCost).Match(t.Context(), event)
		assert.True(t, matched, "%s: %v", source, err)
	}
}

// A countdown is a context that ends once it has been asked often enough.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestEvaluationEndsWithItsContext(t *testing.T) {
	for _, source := range []string{`value.a.exists(x, x in value.b)`, `value.s.matches("(a|b)*.{900}c")`} {
		_, err := compile(t, source, math.MaxInt).Match(&countdown{context.Background(), 8}, eventOf(sample(4000)))
		assert.ErrorIs(t, err, context.Canceled, source)
	}
}

func TestOnlyHeavyWorkWaitsForThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := compile(t, `value.a.all(x, !(x in value.b))`, math.MaxInt)
		for f.pool.evaluating.TryAcquire(1) {
		}
		assert.Equal(t, "true", answer(t, f, sample(10)))
		assert.Equal(t, "true", answer(t, f, `{"a":[],"s":"`+strings.Repeat("x", 2*lightPayload)+`"}`))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Match(ctx, eventOf(sample(200)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		f.pool.evaluating.Release(1)
		for range 2 {
			assert.Equal(t, "true", answer(t, f, sample(200)))
		}
	})
}

// costlySources are within the default limit on length.
var costlySources = map[string]string{
	"types that double": `[1]` + strings.Repeat(`.map(x,{x:x})`, 100) + `==[]`,
	"nested lists":      strings.Repeat("[", 240) + strings.Repeat("]", 240) + "==[]",
	"nested types":      strings.Repeat("type(", 240) + "1" + strings.Repeat(")", 240) + "==int",
	"empty lists":       "[" + strings.Repeat("[],", 670) + "]==[]",
	"empty maps":        "[" + strings.Repeat("{}=={},", 290) + "]==[]",
	"sums":              strings.Repeat("("+strings.Repeat("[]+", 160)+"[])+", 4) + "[]==[]",
	"parentheses":       strings.Repeat("(", 1000) + "true" + strings.Repeat(")", 1000),
	"unclosed":          strings.Repeat("a.b(-[{", 290),
	"signs":             strings.Repeat("-", 2000) + "1>0",
	"names":             strings.Repeat("value"+strings.Repeat(".a", 240)+"||", 4) + "true",
	"repeats":           `key.matches("(` + strings.Repeat("a", 2000) + `){1000}")`,
	"folded ranges":     `key.matches("(?i)` + strings.Repeat("[B-\U0001e942]", 250) + `")`,
	"tables":            `key.matches(r"(?i)[` + strings.Repeat(`\pL`, 660) + `]")`,
}

func TestCompilingIsBounded(t *testing.T) {
	for name, source := range costlySources {
		require.LessOrEqual(t, len(source), 2048, name)
		bytes := allocated(func() {
			if _, err := NewPool().Compile(t.Context(), source, Options{Scope: Stream}); err != nil {
				assert.ErrorAs(t, err, new(*Mistake), name)
			}
		})
		assert.Less(t, bytes, uint64(64<<20), name)
	}
}

func BenchmarkCompile(b *testing.B) {
	for name, source := range costlySources {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = NewPool().Compile(b.Context(), source, Options{Scope: Stream})
			}
		})
	}
}

func BenchmarkOrdinaryFilter(b *testing.B) {
	f, e := compile(b, `value.total > 100 && headers.country == "US"`, defaultCost), eventOf(`{"total":250.5}`)
	for b.Loop() {
		_, _ = f.Match(context.Background(), e)
	}
}
