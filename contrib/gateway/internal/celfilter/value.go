package celfilter

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// A value is nil, a bool, a string, a number, a list, an object or a *failure,
// or else CEL's own bytes, timestamp, duration or type.
type value = any

type list interface {
	size() int
	at(m *meter, i int) value
}

// An object is what CEL calls a map.
type object interface {
	size() int
	find(m *meter, key value) (value, bool)
	keys(m *meter) iter.Seq[value]
}

// A failure is the value of an expression that has none. && and || may absorb
// it, so its text is put together only if it is asked for.
type failure struct {
	format string
	args   []any
}

func fail(format string, args ...any) *failure { return &failure{format, args} }

func (f *failure) Error() string { return fmt.Sprintf(f.format, f.args...) }

func failed(v value) bool {
	_, is := v.(*failure)
	return is
}

type values []value

func (l values) size() int                { return len(l) }
func (l values) at(_ *meter, i int) value { return l[i] }

func elements(m *meter, l list) iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := 0; i < l.size() && yield(l.at(m, i)); i++ {
		}
	}
}

// pairs is a map that is written in the filter: each key, and then its value.
type pairs []value

func (p pairs) size() int { return len(p) / 2 }

func (p pairs) find(m *meter, key value) (value, bool) {
	for i := len(p) - 2; i >= 0; i -= 2 {
		if m.equal(p[i], key) {
			return p[i+1], true
		}
	}
	return nil, false
}

func (p pairs) keys(*meter) iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := 0; i < len(p) && yield(p[i]); i += 2 {
		}
	}
}

type headers map[string]string

func (h headers) size() int { return len(h) }

func (h headers) find(m *meter, key value) (value, bool) {
	name, isText := key.(string)
	m.spendBytes(len(name))
	text, found := h[name]
	return text, isText && found
}

// keys are sorted, so that an event costs the same each time that it is judged.
func (h headers) keys(m *meter) iter.Seq[value] {
	m.spend(int64(len(h)) * unit)
	return func(yield func(value) bool) {
		for _, name := range slices.Sorted(maps.Keys(h)) {
			if !yield(name) {
				return
			}
		}
	}
}

func (m *meter) equal(a, b value) bool {
	m.spend(unit / 4)
	switch a := a.(type) {
	case nil, bool:
		return a == b
	case list:
		b, ok := b.(list)
		ok = ok && a.size() == b.size()
		for i := 0; ok && i < a.size(); i++ {
			ok = m.equal(a.at(m, i), b.at(m, i))
		}
		return ok
	case object:
		b, ok := b.(object)
		return ok && m.equalObjects(a, b)
	case *types.Type:
		b, ok := b.(*types.Type)
		return ok && a.TypeName() == b.TypeName()
	}
	order, ok := m.compare(a, b)
	return ok && order == 0
}

func (m *meter) equalObjects(a, b object) bool {
	if a.size() != b.size() {
		return false
	}
	for key := range a.keys(m) {
		m.spend(unit)
		x, _ := a.find(m, key)
		if y, found := b.find(m, key); !found || !m.equal(x, y) {
			return false
		}
	}
	return true
}

// compare reports false for values that have no order between them.
func (m *meter) compare(a, b value) (order int, ok bool) {
	switch a := a.(type) {
	case number:
		if b, ok := b.(number); ok {
			return m.compareNumbers(a, b), true
		}
	case string:
		if b, ok := b.(string); ok {
			m.spendBytes(min(len(a), len(b)))
			return strings.Compare(a, b), true
		}
	case types.Bytes:
		if b, ok := b.(types.Bytes); ok {
			m.spendBytes(min(len(a), len(b)))
			return bytes.Compare(a, b), true
		}
	case bool:
		if b, ok := b.(bool); ok {
			return int(types.Bool(a).Compare(types.Bool(b)).(types.Int)), true
		}
	case types.Timestamp:
		if b, ok := b.(types.Timestamp); ok {
			return a.Time.Compare(b.Time), true
		}
	case types.Duration:
		if b, ok := b.(types.Duration); ok {
			return int(a.Compare(b).(types.Int)), true
		}
	}
	return 0, false
}

// typeOf goes by a number's value: 2.0 is an int.
func (m *meter) typeOf(v value) ref.Type {
	switch v := v.(type) {
	case bool:
		return types.BoolType
	case string:
		return types.StringType
	case number:
		if m.isWhole(v) {
			return types.IntType
		}
		return types.DoubleType
	case list:
		return types.ListType
	case object:
		return types.MapType
	case ref.Val:
		return v.Type()
	}
	return types.NullType
}

// fromCEL takes any scalar but a double or a uint.
func fromCEL(v ref.Val) value {
	switch v := v.(type) {
	case types.Null:
		return nil
	case types.Bool:
		return bool(v)
	case types.String:
		return string(v)
	case types.Int:
		return integer(int64(v))
	case *types.Err:
		return fail("%.200v", v)
	}
	return v
}

// toCEL reports false for a value that none of CEL's own functions is given.
func (m *meter) toCEL(v value) (_ ref.Val, ok bool) {
	switch v := v.(type) {
	case bool:
		return types.Bool(v), true
	case string:
		m.spendBytes(len(v))
		return types.String(v), true
	case number:
		n, ok := m.toInt64(v)
		return types.Int(n), ok
	case types.Bytes:
		m.spendBytes(len(v))
		return v, true
	case ref.Val:
		return v, true
	}
	return nil, false
}
