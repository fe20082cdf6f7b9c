package gateway

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"strings"

	"github.com/eventbus/eventbus/contrib/gateway/internal/schema"
)

// A node is a value in a JSON document, or the opening of an object or array.
type node struct {
	token json.Token
	path  []string // valid until the next node
	end   int64    // the offset after the token
}

// nodes yields those of a document in the order of its text, as far as it is valid.
func nodes(doc []byte) iter.Seq[node] {
	return func(yield func(node) bool) {
		w := walker{Decoder: json.NewDecoder(bytes.NewReader(doc)), yield: yield}
		w.UseNumber()
		w.walk()
	}
}

type walker struct {
	*json.Decoder
	yield func(node) bool
	path  []string
}

func (w *walker) walk() (goOn bool) {
	token, err := w.Token()
	if err != nil || !w.yield(node{token, w.path, w.InputOffset()}) {
		return false
	}
	opening, nested := token.(json.Delim)
	if !nested {
		return true
	}
	for i := 0; w.More(); i++ {
		step := strconv.Itoa(i)
		if opening == '{' {
			name, _ := w.Token()
			step, _ = name.(string)
		}
		if w.path = append(w.path, step); !w.walk() {
			return false
		}
		w.path = w.path[:len(w.path)-1]
	}
	_, err = w.Token()
	return err == nil
}

// pointer returns the JSON Pointer for a path.
func pointer(path []string) string {
	var b strings.Builder
	for _, step := range path {
		b.WriteString(schema.Step(step))
	}
	return b.String()
}
