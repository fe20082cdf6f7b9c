package inspect_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

func Example() {
	bus, engine := eventbus.New(), stream.Memory()
	defer engine.Close()

	inspector := inspect.New(inspect.Config{Bus: bus, Engine: engine})
	defer inspector.Close()
	mux := http.NewServeMux()
	mux.Handle("/debug/eventbus", inspector)

	server := httptest.NewServer(mux)
	defer server.Close()
	response, err := http.Get(server.URL + "/debug/eventbus")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status, response.Header.Get("Content-Type"))
	// Output: 200 OK text/html; charset=utf-8
}
