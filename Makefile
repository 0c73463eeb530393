# Only Go and make are needed for build, demo and test.

VERSION ?= $(shell sed -n 's/^const release = "\(.*\)"/\1/p' cmd/pulsegate/version.go)

# One set of flags everywhere, so that every target shares one build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false
LDFLAGS = -s -w -X main.version=$(VERSION)

.PHONY: build demo test test-race test-system lint bench soak scenarios clean

build: ## bin/pulsegate; GOARCH=arm64 cross-compiles
	go build -ldflags '$(LDFLAGS)' -o bin/pulsegate ./cmd/pulsegate

demo: build ## a gateway, an outage and a dead device, in half a minute
	@bin/pulsegate demo

test:
	go test ./...

# The simulated sites start no goroutine. The tests of edge/watch race the judge.
# SQLite is translated C, and checking its unsafe pointers would add a third to the time.
test-race: ## needs a C compiler
	CGO_ENABLED=1 go test -race -gcflags='modernc.org/...=-d=checkptr=0' -short $$(go list ./... | grep -v -e /edge/liveness -e /scripts/scenario)

test-system: ## as root: real brokers, TLS clients, namespaces and systemd
	scripts/install-tools.sh
	go test -tags system -count=1 -parallel 6 -timeout 20m ./scripts/system

lint: ## after scripts/install-tools.sh
	@unformatted=$$(gofmt -l cmd edge bridge buffer netwatch scripts); \
		test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet -tags system ./...
	.tools/lint/bin/golangci-lint run

bench: ## side by side with Mosquitto
	go run ./scripts/bench $(ARGS)

soak:
	go run ./scripts/soak $(ARGS)

scenarios: ## as root: verdicts against injected faults
	go run ./scripts/scenario $(ARGS)

clean:
	rm -rf bin dist

-include packaging/packages.mk
