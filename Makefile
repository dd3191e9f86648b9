# Every target does its own set-up; see docs/building.md.
CARGO := scripts/env cargo

.PHONY: build demo test lint peers kafka bench
.NOTPARALLEL:

build:
	@scripts/env scripts/build

demo: build
	@scripts/demo

test: peers build lint
	$(CARGO) test --release --locked --workspace

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --locked --workspace --all-targets -- -D warnings

peers:
	@scripts/peer --build

kafka:
	@scripts/peer Broker --port 9092

bench: peers build
	@scripts/env scripts/build copy-loop
	@scripts/peer bench.Bench $(BENCH_ARGS)
