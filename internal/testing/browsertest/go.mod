module github.com/eventbus/eventbus/internal/testing/browsertest

go 1.26.0

require (
	github.com/chromedp/cdproto v0.160.1
	github.com/chromedp/chromedp v0.24.0
	github.com/eventbus/eventbus v0.0.0-00010101000000-000000000000
	github.com/eventbus/eventbus/contrib/inspect v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
)

require (
	cel.dev/cel-go v0.33.4 // indirect
	cel.dev/expr v0.25.1 // indirect
	github.com/antlr4-go/antlr/v4 v4.13.1 // indirect
	github.com/dlclark/regexp2/v2 v2.15.0 // indirect
	github.com/santhosh-tekuri/jsonschema/v6 v6.0.3 // indirect
	golang.org/x/exp v0.0.0-20240823005443-9b4947da3948 // indirect
	golang.org/x/sync v0.22.0 // indirect
	golang.org/x/text v0.41.0 // indirect
	google.golang.org/genproto/googleapis/api v0.0.0-20240826202546-f6391c0de4c7 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20240826202546-f6391c0de4c7 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

require (
	github.com/go-json-experiment/json v0.0.0-20260213210345-44df1a37e875 // indirect
	github.com/eventbus/eventbus/contrib/gateway v0.0.0-00010101000000-000000000000
	go.yaml.in/yaml/v3 v3.0.6 // indirect
)

replace (
	github.com/eventbus/eventbus => ../../..
	github.com/eventbus/eventbus/contrib/inspect => ../../../contrib/inspect
)

replace github.com/eventbus/eventbus/contrib/gateway => ../../../contrib/gateway
