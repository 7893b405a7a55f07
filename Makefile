# `make help` lists the targets. Each target first installs its dependencies.

PORT ?= 6379
DATA ?= data/$(PORT)
CLUSTER_PORT ?= 7001
FUZZ_RUNS ?= 10000000
PREFIX ?= /usr/local
export REDIS_SERVER PEER_BLOOM PEER_CELL

SETUP := scripts/setup.sh
TOOLS := $(CURDIR)/target/tools
SUFFIX := $(if $(filter Darwin,$(shell uname -s)),dylib,so)
LIBRARY := $(or $(CARGO_TARGET_DIR),target)/release/libbloomgate.$(SUFFIX)
MACHINE := $(shell uname -m)
# The packages' minimum glibc version, which is also Rust's minimum.
GLIBC := 2.17
portable_library = target/portable/$1/$1-unknown-linux-gnu/release/libbloomgate.so
# The setup.sh dependency for the standard library of architecture $1. Empty for the host architecture.
cross_std = $(addprefix rust-std-,$(filter-out $(MACHINE),$1))
# $(call zigbuild,MACHINE,ACTION). Zig links against glibc $(GLIBC), not the host's version.
# It runs in src, because Zig gives headers under its working directory relative paths that bindgen cannot resolve.
zigbuild = PATH="$(TOOLS)/zigbuild/bin:$$PATH" \
  env -C src cargo-zigbuild $2 --release --target-dir "$(CURDIR)/target/portable/$1" \
  --target $1-unknown-linux-gnu.$(GLIBC)
# Redis 7.0 is covered by the server on PATH, which is that version on Debian 12.
OTHER_SERVERS := redis-6.2 redis-8.8 valkey-9
# Under qemu-user this test would measure the emulator's memory, not the server's.
SKIPPED_UNDER_EMULATION := a_payload_that_claims_gigabytes
RUST_INTEGRATIONS := test-clients test-exporter
PYTHON_INTEGRATIONS := test-limits test-asgi test-scrapy test-nginx
INTEGRATIONS := $(RUST_INTEGRATIONS) $(PYTHON_INTEGRATIONS) test-express
# The client packages' tests and benchmarks load this library.
CLIENT_ENV := BLOOMGATE_MODULE="$(or $(BLOOMGATE_MODULE),$(LIBRARY))"
PYTHON := $(CLIENT_ENV) "$(TOOLS)/python-package/bin/python"
# Without isolation the test files share their servers.
NODE_TEST := $(CLIENT_ENV) node --test --test-isolation=none
FUZZ_TARGETS := $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))

.PHONY: build run cluster test test-servers test-install test-integrations $(INTEGRATIONS) test-aarch64
.PHONY: test-python test-node bench-python bench-node dist-clients
.PHONY: stress fuzz lint accuracy bench chart sizing-chart dist dist-all install help
# Targets share the setup script and Cargo's lock, and Cargo is parallel already.
.NOTPARALLEL:

build: $(LIBRARY) ## Build the module in target/release

# A file target, so that `sudo make install` after `make` does not need Cargo.
$(LIBRARY): Cargo.toml Cargo.lock $(shell find src)
	@$(SETUP) build
	cargo build --release --locked
	@touch "$@"

run: build ## Start a server on loopback with the module (PORT=, REDIS_SERVER=, DATA=)
	@$(SETUP) server
	@exec scripts/run.sh "$(LIBRARY)" "$(PORT)" "$(DATA)"

cluster: build ## Start three primaries and three replicas on loopback (CLUSTER_PORT=, REDIS_SERVER=)
	@$(SETUP) server redis-cli
	@exec scripts/cluster.sh "$(LIBRARY)" data/cluster $$(seq $(CLUSTER_PORT) $$(($(CLUSTER_PORT) + 5)))

test: build ## Run the tests (REDIS_SERVER=, PEER_BLOOM=, PEER_CELL=)
	@$(SETUP) build server redis-cli redis-py node-redis
	cargo test --locked --lib
	cargo test --locked --doc
	scripts/test_server.sh
	cargo test --locked --package bloomgate-fuzz --test seeded

test-servers: test $(OTHER_SERVERS:%=test-on-%) ## Run the tests, then the server tests on Redis 6.2, 8.8 and Valkey 9

test-on-%: build
	@$(SETUP) build redis-cli redis-py node-redis $*
	REDIS_SERVER="$(TOOLS)/$*/bin/$(firstword $(subst -, ,$*))-server" scripts/test_server.sh

test-python: build ## Test the Python package on a server, a Sentinel and a cluster (REDIS_SERVER=)
	@$(SETUP) server python-package
	$(PYTHON) -m pytest clients/python/tests/test_*.py

test-node: build ## Test the Node package on a server, a Sentinel and a cluster (REDIS_SERVER=)
	@$(SETUP) server node-package
	$(NODE_TEST) clients/node/tests/*.test.ts

test-install: build dist ## Install each package outside the checkout, and run its README
	@$(SETUP) build server redis-cli python-package $(if $(filter so,$(SUFFIX)),readelf)
	cargo test --locked --test install --test entrypoint -- $(if $(wildcard /etc/debian_version),--include-ignored)
	$(PYTHON) -m pytest clients/python/tests/install

test-integrations: $(INTEGRATIONS) ## Test the client table and each integration on the real library

# Each test installs its own framework.
$(RUST_INTEGRATIONS): test-%: build
	@$(SETUP) build server
	cargo test --locked --test integrations -- $*_

$(PYTHON_INTEGRATIONS): test-%: build
	@$(SETUP) server python-package $(filter nginx,$*)
	$(PYTHON) -m pytest clients/python/tests/integrations/test_$*.py

test-express: build
	@$(SETUP) server node-package
	$(NODE_TEST) clients/node/tests/integrations/express.test.ts

test-aarch64: portable-aarch64 ## Run the kernel and server tests on an emulated aarch64 Redis (ONLY=)
	@$(SETUP) redis-cli redis-py node-redis aarch64-redis
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="$(CURDIR)/scripts/aarch64/run.sh" \
	  $(call zigbuild,aarch64,test) --locked --lib kernel
	$(call zigbuild,aarch64,zigbuild) --locked --package faulty
	REDIS_SERVER="$(CURDIR)/scripts/aarch64/redis-server.sh" \
	  FAULTY_MODULE="$(dir $(call portable_library,aarch64))libfaulty.so" \
	  BLOOMGATE_MODULE="$(call portable_library,aarch64)" cargo test --locked --test server -- \
	  $(SKIPPED_UNDER_EMULATION:%=--skip %) $(ONLY)

stress: build ## Run the crash, cluster and memory tests at full scale (ONLY=, REDIS_SERVER=)
	@$(SETUP) build server redis-cli redis-py
	STRESS=1 scripts/test_server.sh --nocapture --test-threads 1 production::$(ONLY)

fuzz: $(FUZZ_TARGETS:%=fuzz-%) ## Fuzz the decoders and argument parsers (FUZZ_RUNS=)

# Without a sanitizer this works on stable Rust. Overflow and bounds checks stay on.
fuzz-%:
	@$(SETUP) build cargo-fuzz
	"$(TOOLS)/cargo-fuzz/bin/cargo-fuzz" run --sanitizer none --no-trace-compares $* -- \
	  -runs=$(FUZZ_RUNS) -max_len=128 -timeout=10

lint: ## Check the Rust, Python, TypeScript, JavaScript and shell code
	@$(SETUP) build lint python-package node-package
	@scripts/lint.sh

accuracy: ## Measure false-positive rates for every error rate and capacity
	@$(SETUP) build
	ACCURACY=full cargo test --release --lib filter::tests::accuracy -- --nocapture

# The driver uses the dev profile, so it does not invalidate the module's release build.
bench: build ## Measure speed and memory (ONLY=, REDIS_SERVER=, VALKEY_SERVER=, PEER_BLOOM=, PEER_CELL=, BASELINE_MODULE=)
	@$(SETUP) build server
	@cargo bench --quiet --locked --profile dev --bench compare -- "$(ONLY)"

bench-python: build ## Compare the Python package with limits and RedisBloom (ONLY=, REDIS_SERVER=, PEER_BLOOM=)
	@$(SETUP) server redis-cli python-package
	@PYTHONPATH=clients/python/src:clients/python/tests $(PYTHON) clients/python/benches/compare.py $(ONLY)

bench-node: build ## Compare the Node package with rate-limiter-flexible and RedisBloom (REDIS_SERVER=, PEER_BLOOM=)
	@$(SETUP) server node-package
	@$(CLIENT_ENV) node clients/node/benches/compare.ts

chart: ## Plot docs/benchmarks.svg and docs/memory.svg from the last `make bench`
	@$(SETUP) matplotlib
	"$(TOOLS)/matplotlib/bin/python" scripts/plot_benchmarks.py target/benchmarks.tsv docs/benchmarks.md docs/benchmarks.svg
	"$(TOOLS)/matplotlib/bin/python" scripts/plot_memory.py target/memory.tsv docs/memory.svg

sizing-chart: build ## Measure error rates as filters fill, and plot docs/sizing.svg
	@$(SETUP) server matplotlib
	"$(TOOLS)/matplotlib/bin/python" scripts/plot_sizing.py "$(LIBRARY)" docs/sizing.svg

ifeq ($(SUFFIX),so)
dist: dist-$(MACHINE) dist-clients ## Build an archive, a .deb, the client packages and their checksums in dist/
else
dist: build dist-clients
	@$(SETUP) shasum
	@scripts/dist.sh "$(LIBRARY)" darwin $(MACHINE)
endif

dist-all: dist-x86_64 dist-aarch64 dist-clients ## Build the Linux packages for both x86-64 and aarch64

dist-clients: ## Build only the Python wheel and the npm tarball
	@$(SETUP) shasum python-build node-package
	@scripts/dist_clients.sh

dist-%: portable-%
	@$(SETUP) shasum
	@scripts/dist.sh "$(call portable_library,$*)" linux $* $(GLIBC)

portable-%:
	@$(SETUP) build zigbuild $(call cross_std,$*)
	$(call zigbuild,$*,zigbuild) --locked

install: build ## Install the module and its manual (PREFIX=, DESTDIR=)
	@scripts/install.sh "$(LIBRARY)" "$(DESTDIR)$(PREFIX)"
	@echo 'Installed. Add to redis.conf: loadmodule $(PREFIX)/lib/bloomgate/$(notdir $(LIBRARY))'

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' Makefile
