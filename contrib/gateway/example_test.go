package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

type Order struct {
	ID    int64   `json:"id"`
	Total float64 `json:"total"`
}

func Example() {
	orders, _ := eventbus.NewTopic[Order](eventbus.New(), "orders.placed")
	orders.Subscribe(func(_ context.Context, o Order) error {
		fmt.Println("billing order", o.ID)
		return nil
	})
	engine := stream.Memory()
	defer engine.Close()

	gw, _ := gateway.New(gateway.RequireToken("s3cret"),
		gateway.WithTopic(orders),
		gateway.WithStreams(engine, "rides"))
	server := httptest.NewServer(gw)
	defer server.Close()
	defer gw.Close() // before the server, which waits for event streams

	post := func(path, body string) {
		req, _ := http.NewRequest(http.MethodPost, server.URL+path, strings.NewReader(body))
		req.Header.Set("Authorization", "Bearer s3cret")
		if resp, err := server.Client().Do(req); err == nil {
			defer resp.Body.Close()
			io.Copy(os.Stdout, resp.Body)
		}
	}
	post("/v1/topics/orders.placed/events", `{"id": 7, "total": 120.5}`)
	post("/v1/topics/orders.placed/events", `{"id": 8, "total": "a lot"}`)

	stream.Open(context.Background(), engine, "rides", stream.Config[struct{ Km int }]{})
	post("/v1/streams/rides/events?key=ann", `{"km": 12}`)
	// Output:
	// billing order 7
	// {"sequence":1,"succeeded":1,"failed":0,"queued":0,"dropped":0}
	// {"title":"Unprocessable Entity","status":422,"code":"invalid-event","detail":"field \"total\": got string, want a number","field":"/total"}
	// {"partition":0,"offset":0,"duplicate":false}
}

func ExampleAuthorizer() {
	tenants := map[string]string{"token-1": "acme", "token-2": "globex"}

	authorize := func(r *http.Request, a gateway.Access) error {
		tenant, known := tenants[gateway.Token(r)]
		switch {
		case !known:
			return gateway.ErrUnauthenticated
		case a.Action == gateway.List || a.Action == gateway.SignIn:
			return nil
		case a.Action != gateway.Inspect && strings.HasPrefix(a.Name, tenant+"."):
			return nil
		}
		return fmt.Errorf("%s may not %s %s", tenant, a.Action, a.Name)
	}

	engine := stream.Memory()
	defer engine.Close()
	gw, _ := gateway.New(authorize, gateway.WithStreams(engine))
	defer gw.Close()
	for _, name := range []string{"acme.orders", "globex.orders"} {
		req := httptest.NewRequest(http.MethodPut, "http://localhost/v1/streams/"+name, nil)
		req.Header.Set("Authorization", "Bearer token-1")
		resp := httptest.NewRecorder()
		gw.ServeHTTP(resp, req)
		fmt.Println(name, resp.Code)
	}
	// Output:
	// acme.orders 201
	// globex.orders 403
}
