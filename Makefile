TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
# Cargo's, for all but the tests: release or dev.
PROFILE := release
BUILT := $(TARGET)/$(PROFILE:dev=debug)
# Beside the release build, where `garoa up` looks for it.
BROKER := $(TARGET)/release/nats-server
# One whose wall clock a test can step.
STEPPED_BROKER := $(TARGET)/stepped/nats-server
WITH_BROKER := NATS_SERVER="$(BROKER)"
WITH_DATA = GAROA_DATA="$(abspath $(or $(GAROA_DATA),$(error set GAROA_DATA)))"
# The example pipelines point here, wherever the rest is built.
MODULES := target/modules
ASSEMBLYSCRIPT := examples/wasm/assemblyscript
DASHBOARD := services/gateway/dashboard
# For `archive`: amd64 or arm64, by default this machine's.
ARCH :=
# The last release, whose stores and running nodes the program must work with.
RELEASED_COMMIT := 98f81a1
RELEASED := $(TARGET)/released

.PHONY: build demo bench simulate agree chaos power-cuts soak test test-all lint audit broker stepped-broker released
.PHONY: modules rust-modules wasm-target test-arm64 test-arm32
.PHONY: archive test-install test-arm64-archive test-compose test-tutorial

# With --workspace, dependencies get the same features whichever program is built, and so are compiled once.
BUILD := cargo build --workspace --locked --profile $(PROFILE) --bin

build: broker
	$(BUILD) garoa

# DATA names a folder of PhysioNet 2019 challenge files. GPS names one of the UCI GPS trajectories.
# Without them, the patients and the trace are generated.
demo: build
	$(WITH_BROKER) "$(BUILT)/garoa" demo hospital $${DATA:+"$$DATA"}
	$(WITH_BROKER) "$(BUILT)/garoa" demo taxi $${GPS:+"$$GPS"}

archive:
	deploy/archive "$(ARCH)" $(PROFILE)

# ONLY names some of them, and may go on with flags. The pages and plots go to target/bench.
bench: build $(if $(filter syncing,$(or $(ONLY),syncing)),$(RELEASED)/$(PROFILE)/garoa)
	$(BUILD) garoa-bench
	GAROA_RELEASED="$(RELEASED)/$(PROFILE)/garoa" $(WITH_BROKER) "$(BUILT)/garoa-bench" --out "$(TARGET)/bench" $(ONLY)

# SEEDS is how many, or a range such as 7..8.
simulate:
	GAROA_SEEDS=$(or $(SEEDS),100000) cargo test -p garoa-partition --release --locked --lib simulation -- --nocapture

agree:
	GAROA_SEEDS=$(or $(SEEDS),100000) cargo test -p garoa-partition --release --locked --lib live_partitions -- --nocapture

# $(call endure,TEST) runs one long test against the release build.
endure = GAROA_PROGRAM="$(BUILT)/garoa" $(WITH_BROKER) \
	cargo test --workspace --locked --test system $1 -- --ignored --nocapture

# Needs root.
chaos: build
	GAROA_SEED=$(or $(SEED),1) GAROA_FAULTS=$(or $(FAULTS),500) $(call endure,chaos)

# Needs root. CUTS is for each of the three tests.
power-cuts: build
	GAROA_SEED=$(or $(SEED),1) GAROA_CUTS=$(or $(CUTS),70) $(call endure,endurance::power)

soak: build
	GAROA_UPGRADES=$(or $(UPGRADES),200) GAROA_MINUTES=$(or $(MINUTES),30) $(call endure,soak)

test: broker rust-modules
	$(WITH_BROKER) cargo test --workspace --locked

# Also needs Go, the nats CLI, grpcurl, curl, Chromium, Mosquitto, PostgreSQL, sqlite3, promtool, Jaeger, npm, and GAROA_DATA: a folder with the data sets in icu/ and gps/.
test-all: test modules released stepped-broker
	$(WITH_DATA) GAROA_RELEASED="$(RELEASED)/dev/garoa" GAROA_STEPPED_BROKER="$(STEPPED_BROKER)" $(WITH_BROKER) \
		cargo test --workspace --locked -- --ignored

stepped-broker: $(STEPPED_BROKER)

$(STEPPED_BROKER): tests/clock/broker broker/install
	tests/clock/broker "$@"

released: $(RELEASED)/dev/garoa

# In a target folder of its own: in this one, Cargo would take either commit's crates for the other's.
$(RELEASED)/%/garoa:
	rm -rf "$(@D)/source" && mkdir -p "$(@D)/source"
	git -c core.autocrlf=false archive --output "$(@D)/source/all.tar" $(RELEASED_COMMIT)
	tar -xf "$(@D)/source/all.tar" -C "$(@D)/source"
	tests/install/dependencies $* "$(@D)/source/target"
	cd "$(@D)/source" && cargo build --workspace --locked --profile $* --bin garoa --target-dir target
	mv "$(@D)/source/target/$(*:dev=debug)/garoa" "$@"
	rm -rf "$(@D)/source"

# With --workspace, as in BUILD, so that an archive for that processor finds the interpreter compiled.
# $(call emulate,RUST_TARGET,ITS_NAME_IN_CARGO_VARIABLES,GNU_TRIPLE,QEMU)
emulate = CARGO_TARGET_$2_LINKER=$3-gcc CARGO_TARGET_$2_RUNNER="$4 -L /usr/$3" \
	cargo test --workspace --locked --target $1 $(addprefix --test ,$(basename $(notdir $(wildcard crates/wasm/tests/*))))

# The sandbox must give the same results on ARM. These need qemu-user, and Rust and gcc for the target.
test-arm64: rust-modules
	$(call emulate,aarch64-unknown-linux-gnu,AARCH64_UNKNOWN_LINUX_GNU,aarch64-linux-gnu,qemu-aarch64)

test-arm32: rust-modules
	$(call emulate,armv7-unknown-linux-gnueabihf,ARMV7_UNKNOWN_LINUX_GNUEABIHF,arm-linux-gnueabihf,qemu-arm)

# Needs root, Go and systemd-analyze. `cargo install` gets the last commit. DEMO=hospital skips the longer demo.
test-install: broker
	tests/install/archive "$$(deploy/archive "" $(PROFILE))" $(DEMO)
	$(WITH_BROKER) tests/install/cargo $(PROFILE) $(DEMO)

# On amd64, with Go and what test-arm64 needs.
test-arm64-archive:
	tests/install/arm64.py "$$(deploy/archive amd64 $(PROFILE))" "$$(deploy/archive arm64 $(PROFILE))"

# Needs root, curl and iproute2.
test-tutorial: build
	tests/install/isolated tests/install/tutorial.py "$(BUILT)/garoa" "$(BROKER)"

# Builds and runs the last commit on a Docker engine of its own. Needs root, GAROA_DATA, iproute2, iptables, debootstrap,
# dockerd, docker, Compose with BuildKit, Jaeger, the nats CLI, grpcurl and curl.
test-compose: broker
	cargo fetch --locked
	$(WITH_DATA) tests/install/isolated tests/install/compose.py $(PROFILE) "$(BROKER)" "$$(tests/install/debian)"

lint: wasm-target $(ASSEMBLYSCRIPT)/node_modules $(DASHBOARD)/node_modules
	cargo fmt --all --check
	@# The shipped program links nothing from tests/.
	tree=$$(cargo tree -p garoa --edges normal,build --locked) && ! echo "$$tree" | grep -F "($(CURDIR)/tests/"
	cargo check --workspace --all-targets --features garoa-fuzz/guided --locked
	cargo clippy --workspace --all-targets --features garoa-fuzz/guided --locked -- -D warnings
	cd guest && cargo fmt --all --check
	cd guest && cargo clippy --workspace --all-targets --locked --target-dir "$(TARGET)/guest" -- -D warnings
	cd $(ASSEMBLYSCRIPT) && npm run --silent lint
	cd $(DASHBOARD) && npm run --silent lint

# Needs cargo-deny.
audit:
	cargo deny --locked check licenses bans sources
	if cargo deny fetch db; then cargo deny --locked check --disable-fetch advisories; \
	else echo "Advisories are not checked, since their database is out of reach." >&2; fi

modules: rust-modules $(ASSEMBLYSCRIPT)/node_modules
	cd $(ASSEMBLYSCRIPT) && npm run --silent build

rust-modules: wasm-target
	cd guest && cargo build --workspace --examples --release --locked --target-dir "$(TARGET)/guest"
	@mkdir -p $(MODULES)
	@for name in $(basename $(notdir $(wildcard guest/examples/*.rs examples/chat/examples/*.rs examples/wasm/rust/examples/*.rs))); do \
		cp "$(TARGET)/guest/wasm32-unknown-unknown/release/examples/$$(echo $$name | tr - _).wasm" \
			$(MODULES)/$$name.wasm || exit; \
	done

wasm-target:
	@test -d "$$(rustc --print target-libdir --target wasm32-unknown-unknown)" || rustup target add wasm32-unknown-unknown

%/node_modules: %/package-lock.json
	cd $* && npm ci --silent
	@touch $@

broker:
	@broker/install "$(BROKER)"

# Coverage-guided fuzzing, for SECONDS on each target, or on those in TARGETS. It needs a C++ compiler.
# It stops at the first fault, and leaves that input beside the corpora, in $(FUZZ).
.PHONY: fuzz
SECONDS := 60
FUZZ := $(TARGET)/fuzz
FUZZ_HOST = $(shell rustc --print host-tuple)
FUZZER = $(FUZZ)/$(FUZZ_HOST)/debug/garoa-fuzz
COVERAGE := level=3 inline-8bit-counters pc-table trace-compares

# With --target, build scripts are not instrumented. The dev profile checks for overflow.
fuzz:
	RUSTFLAGS="-Cpasses=sancov-module $(COVERAGE:%=-Cllvm-args=-sanitizer-coverage-%)" \
		cargo build -p garoa-fuzz --features guided --locked --config profile.dev.opt-level=1 \
		--target $(FUZZ_HOST) --target-dir "$(FUZZ)"
	for name in $(or $(TARGETS),$$("$(FUZZER)")); do \
		mkdir -p "$(FUZZ)/corpus/$$name" && FUZZ_TARGET=$$name "$(FUZZER)" -max_total_time=$(SECONDS) -max_len=16384 \
			-timeout=60 -artifact_prefix="$(FUZZ)/$$name-" "$(FUZZ)/corpus/$$name" || exit; \
	done
