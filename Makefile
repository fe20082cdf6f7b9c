GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_VERSION)

# ./... stops at a nested module, so each target visits every module in turn.
# Name some to visit only those: make test MODULES=.
MODULES := $(patsubst %/go.mod,%,./go.mod $(wildcard contrib/*/go.mod internal/*/go.mod))
each = @set -e; for m in $(MODULES); do echo "== $$m"; (cd $$m && $(1)); done

.PHONY: test vet lint bench soak

test:
	$(call each,go test -race ./...)

vet:
	$(call each,go build -o /dev/null ./... && go vet ./...)

lint: $(GOLANGCI)
	$(call each,$(GOLANGCI) run --config $(CURDIR)/.golangci.yml ./...)

bench:
	cd internal/bench && go run .

# The long forms of the stress and fault tests. SOAK is how long each one runs.
SOAK ?= 10m
soak:
	$(call each,EVENTBUS_SOAK=$(SOAK) go test -race -count=1 -timeout 0 -run Soak ./...)

$(GOLANGCI):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv bin/golangci-lint $@
