# Every target does its own set-up; see docs/building.md.
CARGO := scripts/env cargo

# The host's crates are the workspace's default members. The guests are built apart, or cargo would
# merge their features into wasmtime's and build it a second time.
HOST := --release --locked
CHECKED := $(HOST) --config .cargo/checked.toml
GUESTS := --release --locked --workspace --exclude weir $(patsubst runtime/%/Cargo.toml,--exclude weir-%,$(wildcard runtime/*/Cargo.toml))

.PHONY: build optimized archive demo test unit clusters chaos debezium fuzz lint peers kafka bench recovery hosting formats files languages
.NOTPARALLEL:

build:
	@scripts/env scripts/build

optimized: peers build
	@scripts/env scripts/optimize

archive:
	@scripts/env scripts/build host guests
	@scripts/env scripts/archive

demo:
	@scripts/env scripts/build host word-count
	@scripts/demo

test: peers lint
	scripts/env go -C guest-sdk/go test ./...
	scripts/console-test
	$(CARGO) test $(GUESTS)
	$(CARGO) test $(CHECKED) -- --skip kafka::clusters::
	scripts/env scripts/archive-test

# One crate's unit tests, as in `make unit CRATE=model FILTER=expr`.
unit:
	$(CARGO) test $(CHECKED) --package weir$(addprefix -,$(CRATE)) --lib $(FILTER)

clusters: peers build
	$(CARGO) test $(CHECKED) --test e2e kafka::clusters::

chaos: peers build
	$(CARGO) test $(CHECKED) --test e2e crash::chaos -- --ignored --nocapture --test-threads=1

debezium: peers build
	$(CARGO) test $(CHECKED) --test e2e formats::debezium -- --ignored

fuzz:
	$(CARGO) test $(CHECKED) --package weir-model --lib codec::tests::fuzz -- --ignored --nocapture

lint: build
	scripts/env scripts/lint/sdks
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(GUESTS) --all-targets -- -D warnings
	$(CARGO) clippy $(HOST) --all-targets -- -D warnings

peers:
	@scripts/peer --build registry
	@scripts/peer --build old
	@scripts/python-peer --build

kafka:
	@scripts/peer Broker --port 9092

bench: peers build
	@scripts/env scripts/build copy-loop
	@scripts/peer --build flink
	@scripts/peer bench.Bench $(BENCH_ARGS)

recovery: peers build
	$(CARGO) test $(HOST) --bench recovery

hosting: peers build
	$(CARGO) test $(HOST) --bench hosting -- $(PARTS)

formats: build
	$(CARGO) test $(HOST) --bench formats

files: build
	DUCKDB=$$(scripts/duckdb) $(CARGO) test $(HOST) --bench files

languages: build
	$(CARGO) test $(HOST) --bench languages -- $(PARTS)
