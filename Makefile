.PHONY: build test test-full test-agents test-cluster test-power test-npm lint docs demo soak storm bench dist verify-package test-windows

build: ## the commands, in bin/
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/...

test:
	go test ./...

test-full: ## every case of each matrix, and the large counts
	FENCEPOST_TEST_FULL=1 go test -count=1 -p=1 -timeout=60m ./...

test-agents: ## installs and drives the real coding agents; AGENTS="codex gemini" picks some
	FENCEPOST_TEST_AGENTS="$(AGENTS)" go test -tags agents -count=1 -v -timeout=60m ./internal/tests/agents

test-cluster: build ## three etcd members and two hosts, under faults; SHORT=1 does less
	FENCEPOST_TEST_BIN="$(CURDIR)/bin" go test -tags cluster $(if $(SHORT),-short) -count=1 -v -timeout=60m ./internal/tests/cluster

POWER_CUTS ?= 1000
test-power: ## cuts the power under a random workload, on a loop device; needs root
	CI=true FENCEPOST_TEST_FULL=1 FENCEPOST_POWER_CUTS=$(POWER_CUTS) go test -count=1 -v -timeout=60m ./internal/tests/powercut

NPM_TOOLS = npm/node_modules/.package-lock.json
$(NPM_TOOLS): npm/package-lock.json
	cd npm && npm ci --no-audit --no-fund --ignore-scripts

test-npm: $(NPM_TOOLS) ## the npm package, from its tarballs; replaces dist/ with this machine's platform
	DIST_PLATFORMS="$$(go env GOHOSTOS)/$$(go env GOHOSTARCH)" scripts/dist.sh
	scripts/verify-npm.sh

lint: $(NPM_TOOLS) ## needs npm, and golangci-lint in the version that .ci/run pins
	scripts/lint.sh

docs: ## docs/cli.md, from the help texts
	go run ./internal/cli/manpages -reference docs/cli.md

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" scripts/demo.sh

SOAK_ATTEMPTS ?= 10000
soak:
	CI=true FENCEPOST_SOAK_ATTEMPTS=$(SOAK_ATTEMPTS) go test -count=1 -v -timeout=60m -run='^TestSoak$$' ./internal/tests/crash

STORM_ATTEMPTS ?= 1000
storm: ## attempts that are killed at random, against PostgreSQL and Docker; needs root
	CI=true FENCEPOST_STORM_ATTEMPTS=$(STORM_ATTEMPTS) go test -count=1 -v -timeout=60m -run='^TestStormOn' ./internal/tests/e2e

bench: ## rewrites bench/README.md, on an idle machine; ONLY=GROUP[/REGEXP] only prints those rows
	cd bench && go run . $(if $(ONLY),-only '$(value ONLY)',-out README.md) $(BENCHFLAGS)

dist: ## archives, npm tarballs and checksums, in dist/; DIST_VERSION and DIST_PLATFORMS override
	scripts/dist.sh

verify-package: dist $(NPM_TOOLS) ## use the archives, the npm package and the module from outside the checkout
	scripts/verify-package.sh

test-windows: ## needs Wine and mingw
	scripts/test-windows.sh
