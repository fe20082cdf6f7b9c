package inspect_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus/contrib/inspect"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// A view is the data of the page, for a bus or for streams.
type view struct {
	Time                      int64
	Problem                   string
	Troubled, TroubledStreams int
	History                   []point

	Subscriptions, Topics, Streams table[row]
	Groups                         table[group]
}

type point struct {
	Published, Depth, Dropped, Failed, CutOff int
	Appended, Lag, DeadLetters, Lost          int
}

type table[R any] struct {
	Total int
	Rows  []R
}

type row struct {
	Name, Trouble       string
	Retained, Appended  int
	Waiting, Superseded int
	HeldBy              string
	StaleSince          int64
}

type group struct {
	Name, Trouble string
	Members, Lag  int
	FilterErrors  int
	StaleSince    int64
	Worst         partition
	Partitions    table[partition]
}

type partition struct {
	Partition, Offset, Lag int
	Owner, Trouble, Error  string
	Waited, RetryIn        int
}

// states returns "name: trouble" for each subscription and group, in order.
func (v view) states() (states []string) {
	for _, r := range v.Subscriptions.Rows {
		states = append(states, r.Name+": "+r.Trouble)
	}
	for _, g := range v.Groups.Rows {
		states = append(states, g.Name+": "+g.Trouble)
	}
	return states
}

type viewer struct {
	testing.TB
	*inspect.Inspector
}

func newViewer(tb testing.TB, c inspect.Config) viewer {
	v := viewer{tb, inspect.New(c)}
	tb.Cleanup(func() { v.Close() })
	return v
}

func (v viewer) request(method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	v.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func (v viewer) get(data, search string) *httptest.ResponseRecorder {
	return v.request(http.MethodGet, "/?"+url.Values{"data": {data}, "q": {search}}.Encode())
}

func (v viewer) view(data, search string) (got view) {
	v.Helper()
	w := v.get(data, search)
	require.Equal(v, http.StatusOK, w.Code, w.Body.String())
	require.NoError(v, json.Unmarshal(w.Body.Bytes(), &got))
	return got
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func accept[T any](context.Context, T) error { return nil }
func refuse[T any](context.Context, T) error { return errors.New("secret error") }
