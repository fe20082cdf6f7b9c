package gateway

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"strings"
)

// A node is a value in a JSON document, or the opening of an object or array.
type node struct {
	token    json.Token
	path     []string // valid until the next node
	end      int64    // the offset after the token
	repeated bool     // its object has had a member of this name before
}

// nodes yields those of a document, which must be valid, in the order of its text.
func nodes(doc []byte) iter.Seq[node] {
	return func(yield func(node) bool) {
		w := walker{Decoder: json.NewDecoder(bytes.NewReader(doc)), yield: yield}
		w.UseNumber()
		w.walk(false)
	}
}

type walker struct {
	*json.Decoder
	yield func(node) bool
	path  []string
}

func (w *walker) walk(repeated bool) (goOn bool) {
	token, err := w.Token()
	if err != nil || !w.yield(node{token, w.path, w.InputOffset(), repeated}) {
		return false
	}
	opening, nested := token.(json.Delim)
	if !nested {
		return true
	}
	seen := map[string]bool{}
	for i := 0; w.More(); i++ {
		step, again := strconv.Itoa(i), false
		if opening == '{' {
			name, _ := w.Token()
			step, _ = name.(string)
			again, seen[step] = seen[step], true
		}
		if w.path = append(w.path, step); !w.walk(again) {
			return false
		}
		w.path = w.path[:len(w.path)-1]
	}
	_, err = w.Token()
	return err == nil
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// pointer returns the JSON Pointer for a path.
func pointer(path []string) string {
	var b strings.Builder
	for _, step := range path {
		b.WriteString("/" + pointerEscaper.Replace(step))
	}
	return b.String()
}
