module github.com/eventbus/eventbus/contrib/inspect

go 1.25.0

require (
	github.com/eventbus/eventbus v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	golang.org/x/text v0.41.0
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect

replace github.com/eventbus/eventbus => ../..
