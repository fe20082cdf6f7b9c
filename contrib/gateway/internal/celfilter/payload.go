package celfilter

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"sort"
	"strings"
	"sync"
	"unicode/utf8"
	"weak"
)

// A Payload lets the filters that judge one event share the index of its value.
// It holds the index weakly, so an event that waits in a queue takes no more
// memory for having been judged. The zero value is ready for use.
type Payload struct {
	mu    sync.Mutex
	index weak.Pointer[index]
}

// lightPayload is the size up to which a value is indexed without a slot.
const lightPayload = 16 << 10

// value returns null for what is not JSON. Indexing is linear, and is not charged to the filter.
func (p *Payload) value(m *meter, data []byte) value {
	if len(data) > lightPayload {
		m.takeSlot()
	}
	x := p.load(data)
	return x.value(m, x.root)
}

func (p *Payload) load(data []byte) *index {
	p.mu.Lock()
	defer p.mu.Unlock()
	x := p.index.Value()
	if x == nil {
		x = newIndex(data)
		p.index = weak.Make(x)
	}
	return x
}

// An index is a JSON value in 12 bytes an item, a fraction of what maps and slices take.
type index struct {
	text  string // of strings and numbers
	items []item // of arrays and objects; an object's are pairs, sorted by name
	root  item
}

// An item is a range of the index's text or items.
type item struct {
	kind       byte // the first of its JSON, or '0' for a number
	start, end uint32
}

func (x *index) value(m *meter, it item) value {
	switch it.kind {
	case 't', 'f':
		return it.kind == 't'
	case '"':
		return x.text[it.start:it.end]
	case '0':
		n := m.parseNumber(x.text[it.start:it.end])
		n.origin |= fromPayload
		return n
	case '[':
		return jsonArray{x, x.items[it.start:it.end]}
	case '{':
		return jsonObject{x, x.items[it.start:it.end]}
	}
	return nil
}

type jsonArray struct {
	index *index
	items []item
}

func (a jsonArray) size() int                { return len(a.items) }
func (a jsonArray) at(m *meter, i int) value { return a.index.value(m, a.items[i]) }

type jsonObject struct {
	index *index
	pairs []item
}

func (o jsonObject) size() int         { return len(o.pairs) / 2 }
func (o jsonObject) name(i int) string { return o.index.text[o.pairs[2*i].start:o.pairs[2*i].end] }

func (o jsonObject) find(m *meter, key value) (value, bool) {
	name, ok := key.(string)
	if !ok {
		return nil, false
	}
	i, found := sort.Find(o.size(), func(i int) int {
		m.spendBytes(len(name) / 8)
		return strings.Compare(name, o.name(i))
	})
	if !found {
		return nil, false
	}
	return o.index.value(m, o.pairs[2*i+1]), true
}

func (o jsonObject) keys(*meter) iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := 0; i < o.size() && yield(o.name(i)); i++ {
		}
	}
}

// An indexer walks valid JSON.
type indexer struct {
	rest  []byte
	text  strings.Builder
	items []item
	open  []item // of the arrays and objects that have not ended
}

func newIndex(data []byte) *index {
	if !json.Valid(data) {
		return &index{}
	}
	b := indexer{rest: data}
	b.text.Grow(len(data))
	root := b.item()
	return &index{b.text.String(), b.items, root}
}

func (b *indexer) peek() byte {
	for b.rest[0] <= ' ' || b.rest[0] == ',' || b.rest[0] == ':' {
		b.rest = b.rest[1:]
	}
	return b.rest[0]
}

func (b *indexer) take(n int) (taken []byte) {
	taken, b.rest = b.rest[:n], b.rest[n:]
	return taken
}

func (b *indexer) item() item {
	kind, start := b.peek(), b.text.Len()
	switch kind {
	case '[', '{':
		return b.container(kind)
	case 't', 'n':
		b.take(len("true"))
	case 'f':
		b.take(len("false"))
	case '"':
		b.string()
	default:
		kind = '0'
		b.text.Write(b.take(len(b.rest) - len(bytes.TrimLeft(b.rest, "0123456789+-.eE"))))
	}
	return item{kind, uint32(start), uint32(b.text.Len())}
}

func (b *indexer) string() {
	end, escaped := 1, false
	for ; b.rest[end] != '"'; end++ {
		if b.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := b.take(end + 1)
	if !escaped && utf8.Valid(quoted) {
		b.text.Write(quoted[1:end])
		return
	}
	var s string
	_ = json.Unmarshal(quoted, &s) // it is valid
	b.text.WriteString(s)
}

func (b *indexer) container(kind byte) item {
	b.take(1)
	first := len(b.open)
	for c := b.peek(); c != ']' && c != '}'; c = b.peek() {
		it := b.item()
		b.open = append(b.open, it)
	}
	b.take(1)
	start := len(b.items)
	if kind == '[' {
		b.items = append(b.items, b.open[first:]...)
	} else {
		b.addSorted(b.open[first:])
	}
	b.open = b.open[:first]
	return item{kind, uint32(start), uint32(len(b.items))}
}

// addSorted keeps the last of the pairs that share a name, as encoding/json does.
func (b *indexer) addSorted(pairs []item) {
	o := jsonObject{&index{text: b.text.String()}, pairs}
	order := make([]int, o.size())
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		if c := strings.Compare(o.name(i), o.name(j)); c != 0 {
			return c
		}
		return j - i
	})
	for _, i := range slices.CompactFunc(order, func(i, j int) bool { return o.name(i) == o.name(j) }) {
		b.items = append(b.items, pairs[2*i], pairs[2*i+1])
	}
}
