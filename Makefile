# The tools install themselves in bin/, so that no go.mod names them.
GOLANGCI_VERSION := v2.15.0
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
GOLANGCI := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_VERSION)
APIDIFF := $(CURDIR)/bin/apidiff-$(APIDIFF_VERSION)

# ./... stops at a nested module, so each target visits every module in turn.
# Name some to visit only those: make test MODULES=.
PUBLISHED := . $(patsubst %/go.mod,%,$(wildcard contrib/*/go.mod))
PROGRAMS := contrib/eventbusd contrib/eventbusctl
LIBRARIES := $(filter-out $(PROGRAMS),$(PUBLISHED))
MODULES := $(PUBLISHED) $(patsubst %/go.mod,%,$(wildcard internal/*/*/go.mod))
each = @set -e; for m in $(1); do echo "== $$m"; (cd $$m; $(2)); done

.PHONY: test vet lint bench soak serve dist portable api api-record

# The benchmark's module downloads its peers, so it is tested only when named: make test MODULES=internal/tools/bench
TESTED := $(if $(filter command,$(origin MODULES)),$(MODULES),$(filter-out internal/tools/bench,$(MODULES)))
BUS := . ./internal/testing/contract

test:
	@for c in chromium chromium-browser google-chrome; do command -v $$c >/dev/null && exit; done; \
		echo "No Chromium: the browser tests will be skipped."
	@PATH="$$PATH:/usr/sbin" command -v nginx >/dev/null || echo "No nginx: the proxy's test will be skipped."
	@command -v postgres >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || \
		echo "No PostgreSQL: the outbox will be tested on SQLite alone."
	$(if $(filter .,$(TESTED)),@echo "== the bus"; go test -race $(BUS))
	$(call each,$(TESTED),go test -race -timeout 15m $$(go list ./... | grep -vxE '$(bus-packages)'))

bus-packages = $(shell go list $(BUS) | paste -sd '|' -)

vet:
	$(call each,$(MODULES),go build -o /dev/null ./...; go vet ./...)

lint: $(GOLANGCI)
	$(call each,$(MODULES),$(GOLANGCI) run --config $(CURDIR)/.golangci.yml ./...)

bench:
	cd internal/tools/bench && go run . $(ARGS)

# The root's tests on 32 bits, and the long forms of the stress and fault tests. SOAK is how long each of those runs.
SOAK ?= 10m
soak:
	GOARCH=386 go test ./...
	$(call each,$(MODULES),EVENTBUS_SOAK=$(SOAK) go test -race -count=1 -timeout 0 -run Soak ./...)

# Built rather than run with go run, so that a signal reaches the server itself.
serve:
	cd contrib/eventbusd && go build -o $(CURDIR)/bin/eventbusd .
	exec bin/eventbusd -topic chat $(ARGS)

dist:
	rm -rf dist
	cd internal/tools/release && go run . $(CURDIR) $(CURDIR)/dist/proxy $(PUBLISHED)
	$(call each,$(PROGRAMS),go build -trimpath -o $(CURDIR)/dist/ .)

portable:
	cd internal/tools/release && for os in windows darwin; do go run ./typecheck $$os $(abspath $(MODULES)) || exit; done
	cd internal/tools/release && go run -exec 'env GOARCH=386' ./typecheck linux $(CURDIR)

# api/ holds what each library exports, in apidiff's own format, and a folder for each earlier release.
# -trimpath keeps it free of local paths.
apidiff = GOFLAGS="$$(go env GOFLAGS) -trimpath" $(APIDIFF) -m
record = $(CURDIR)/api/$$(basename $$(go list -m)).export

api: $(APIDIFF)
	$(call each,$(LIBRARIES),for r in $(record) $$(find $(CURDIR)/api -mindepth 2 -name $$(basename $(record))); do \
		broken=$$($(apidiff) -incompatible $$r $$(go list -m)); \
		test -z "$$broken" || { echo "$$r: $$broken"; exit 1; }; done)

api-record: $(APIDIFF)
	$(call each,$(LIBRARIES),$(apidiff) -w $(record) $$(go list -m))

$(GOLANGCI):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv bin/golangci-lint $@

$(APIDIFF):
	GOBIN=$(CURDIR)/bin go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	mv bin/apidiff $@
