package main_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func refuses(code, more string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintf(w, `{"code": %q, "detail": "no room"%s}`, code, more)
	}
}

func TestARequestIsRepeatedOnlyIfTheServerDidNoneOfIt(t *testing.T) {
	r := newRig(t)
	r.inTurn("/v1/streams/busy/", refuses("overloaded", ""), refuses("overloaded", ""), sends("{}"))
	r.run(0, "resume", "busy", "g")
	assert.Len(t, r.changed(), 3)

	r.inTurn("/v1/streams/unsure/", refuses("unavailable", ""))
	r.inTurn("/v1/streams/partly/", refuses("overloaded", `, "receipts": [{}]`))
	for _, name := range []string{"unsure", "partly"} {
		r.run(1, "publish", name, "1 2")
		assert.Len(t, r.changed(), 1, name)
	}

	r.inTurn("/v1/streams/full/", refuses("overloaded", ""))
	r.run(1, "resume", "full", "g", "--timeout", "100ms")
}

func TestAdviceIsInTermsOfCommands(t *testing.T) {
	r := newRig(t)
	r.answer("/v1/backup", http.StatusForbidden, `{"detail": "name those that you want, as in ?stream=a&stream=b"}`)
	_, notes := r.run(1, "backup", "file")
	assert.Contains(t, notes, "name those that you want, after the file")
}
