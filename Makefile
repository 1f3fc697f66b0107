# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# The entry points. Every tool runs in the SDK (scripts/sdk), which sees this folder as /src.

SDK := scripts/sdk
CARGO := $(SDK) cargo
PYTHON := scripts/python-tools
WEB := scripts/web-tools
# With KERNEL=debug, all that depends on the guests' kernel is built in a folder of its own.
KERNEL :=
BUILD := build$(KERNEL:%=/%)
# The files that a guest lays over its root as it boots.
OVERLAY := $(BUILD)/guest

# The guest kernel's entry in the cache and its build tree, as the SDK sees them.
GUEST_KERNEL = /cache/$$(basename "$$(scripts/build-kernel $(KERNEL))")
GUEST_KDIR = $(GUEST_KERNEL)/build
GUEST_KBUILD = $(SDK) make --no-print-directory -j "$$(nproc)" -C $(GUEST_KDIR) M=/src
TESTS_MAKE = $(SDK) make --no-print-directory -C tests KDIR=$(GUEST_KDIR) OUT=/src/$(BUILD)/tests
# In the name of a guest test that only test-full runs.
SLOW := slow::
GUEST_TESTS = $(CARGO) test --locked --package cnuas-tests --lib --bins --test guest -- \
	$(or $(ONLY),--skip $(SLOW))

# What cargo builds. `demo` leaves out the GPU's runtime, the simulator, the API with its dashboard,
# the sink for simulated hosts, and what only a guest of your own needs.
CARGO_PARTS := tools simulator init provider sink runtime api
# `demo` sets this to n, which leaves out the GPU's module.
CNUAS_GPU := m
MODULE_FOLDERS := cnuas_common cnuas_ib cnuas_net cnuasgpu

# Each step uses every core by itself, so only `build` runs some side by side.
ifndef OVERLAP
.NOTPARALLEL:
endif
.PHONY: build help demo test test-host test-guest test-applications test-full test-debug fuzz bench plot \
	lint lint-host lint-modules fmt sdk kernel lab-tools tools init modules provider manifest test-programs \
	application-image bench-host debug-parts test-interrupts test-simulation test-packages deb clean \
	cargo-parts image test-needs test-foreign-host
.PHONY: wheel installed-wheel test-python test-python-slow lint-python
.PHONY: build-to-ship dist test-dist
.PHONY: test-upper-layers test-kernel-work
.PHONY: runtime test-runtime

# One step fills the time in which another downloads, unpacks or links on a single core.
build: sdk ## Build everything; the command is build/bin/cnuas
	@$(MAKE) --no-print-directory --jobs OVERLAP=y cargo-parts image modules manifest

# cargo locks its folder, so these would only wait for each other.
cargo-parts:
	@$(MAKE) --no-print-directory OVERLAP= $(CARGO_PARTS)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' Makefile

demo: ## Boot two guests and run perftest between them
	@$(MAKE) --no-print-directory build CARGO_PARTS='lab-tools init provider' CNUAS_GPU=n
	@scripts/demo

.PHONY: train
train: build ## Train a small network on two racks of GPUs
	$(SDK) sh -c 'PATH=/src/build/bin:/src/build/gpu/usr/bin:$$PATH make -s -C examples/train run OUT=/src/build/train'

test: test-host test-blas test-virtual-time test-guest test-python test-api test-dashboard ## Run the tests, except the slowest and those of other people's stacks

test-full: test test-simulation test-applications ## Run every test
	scripts/plant-bugs
	$(MAKE) test-guest ONLY=$(SLOW)
	$(MAKE) test-roots test-released
	$(MAKE) test-python-slow test-schema
	$(MAKE) test-upper-layers test-kernel-work
	$(MAKE) test-debug
	$(MAKE) test-libibverbs
	$(MAKE) test-foreign-host test-packages
	$(MAKE) test-dist

test-needs:
	@scripts/check-host tests

# test-runtime covers the runner. Here it would only cost another build of Wasmtime.
test-host: test-needs dashboard test-runtime ## Run the tests that need no guest
	$(CARGO) test --locked --workspace --exclude cnuas-tests --exclude cnuas-gpu-runner

test-runtime: runtime ## Test the GPU's libraries on the host, with GPUs inside the process
	$(SDK) make --no-print-directory -C tests -f gpu/host.mk

# The test of secrecy needs debug assertions, so only test-host runs it.
test-simulation: sdk ## Run the simulation's slow tests too: loom, every limit at once, large crowds
	$(CARGO) test --locked --release --package cnuas-simulation --features slow -- --nocapture \
		--skip secrecy:: $(ONLY)

.PHONY: test-virtual-time
test-virtual-time: build ## Check `cnuas sim` against arithmetic and measurements; takes ONLY
	$(CARGO) test --locked --package cnuas-tests --test virtual-time -- $(ONLY)

test-guest: build test-programs ## Run the tests in guests; ONLY=word picks some by name
	$(GUEST_TESTS)

test-debug: build debug-parts ## Run them on a kernel with KASAN, lockdep and more; takes ONLY
	CNUAS_TEST_KERNEL=debug $(GUEST_TESTS)

PYTEST = CNUAS=/src/build/bin/cnuas PYTHONPATH=/src/build/python $(PYTHON) pytest -p no:cacheprovider \
	-c lab/python/pyproject.toml --cnuas-artifacts=build/python-artifacts lab/python/tests examples/pytest

test-python: build installed-wheel ## Test the Python package and its example; ONLY=word picks tests, slow ones too
	$(PYTEST) $(if $(ONLY),-k '$(ONLY)',-m 'not slow')

test-python-slow: build installed-wheel
	$(PYTEST) -m slow

.PHONY: test-api test-schema test-dashboard bench-dashboard screenshot
test-api: build ## Test `cnuas api` over HTTP; ONLY=word picks tests
	CNUAS=/src/build/bin/cnuas $(PYTHON) pytest -p no:cacheprovider tests/api $(if $(ONLY),-k '$(ONLY)')

test-schema: build ## Have schemathesis try every operation against real labs; ONLY=word picks some
	CNUAS=/src/build/bin/cnuas HYPOTHESIS_STORAGE_DIRECTORY=build/hypothesis $(PYTHON) --requirements tests/api/schemathesis.txt \
		--no-network pytest -p no:cacheprovider --capture=no tests/api/check_schema.py $(if $(ONLY),-k '$(ONLY)')

test-dashboard: build ## Test the dashboard in Chromium, with screenshots in build/screenshots; ONLY=incast picks a file
	$(WEB) --browser sh -c 'node --test --test-concurrency=1 --test-reporter=spec tests/$(or $(ONLY),*).test.js'

bench-dashboard: build ## Measure what the open dashboard costs, and its speed on 128 hosts; ARGS is the number of rounds
	$(WEB) --browser node tests/bench.js $(ARGS)

screenshot: build ## Take the README's picture of the dashboard again
	$(WEB) --browser node tests/screenshot.js

.PHONY: test-perfetto
test-perfetto: build ## Have Perfetto's trace processor read a trace; it is downloaded from Google
	CNUAS=/src/build/bin/cnuas $(PYTHON) pytest -p no:cacheprovider tests/perfetto

installed-wheel: wheel
	@rm -rf build/python
	@$(PYTHON) pip install --quiet --root-user-action=ignore --no-index --no-cache-dir --target build/python $(WHEEL)

test-interrupts: sdk ## Press Ctrl-C in each step of a real build, and check what is left
	tests/interrupt-builds

test-foreign-host: sdk ## Make the SDK on a host whose apt does not trust Debian, as on Ubuntu
	tests/foreign-host

# The SDK cannot build an image, so the one with the stacks is made out here.
application-image: kernel runtime
	image=$$(xargs scripts/build-image <tests/applications/packages) && \
		$(TESTS_MAKE) IMAGE="/cache/$$(basename "$${image%/*}")/$${image##*/}" applications

test-applications: build application-image ## Run UCX, MPI, NCCL, libfabric, Gloo, NVMe-oF and NFS in guests; takes ONLY
	$(TESTS_MAKE) cuda-applications
	$(CARGO) test --locked --package cnuas-tests --test applications -- $(ONLY)

.PHONY: test-blas bench-blas
test-blas: ## Test libcnuasblas on the host, with Netlib's programs too
	@$(MAKE) --no-print-directory runtime PARTS='dev rt blas'
	$(SDK) make --no-print-directory -C tests/blas test

bench-blas: ## Measure libcnuasblas on the host
	@$(MAKE) --no-print-directory runtime PARTS='dev rt blas'
	$(SDK) make --no-print-directory -C tests/blas speed

.PHONY: test-released
test-released: build ## Run the last release's provider and data tests with today's modules and device
	tests/released-provider

.PHONY: test-roots
test-roots: build ## Run programs on the host's own root, and from OCI images of other Debian releases
	tests/roots/host
	tests/roots/images $(ARGS)

.PHONY: test-libibverbs
test-libibverbs: build test-programs ## Run other releases of libibverbs, and wheels, in guests; takes ONLY
	downloads=$$(tests/libibverbs/fetch $(ARGS)) && ln -sfn "$$downloads" build/tests/libibverbs
	$(CARGO) test --locked --package cnuas-tests --test libibverbs -- $(ONLY)

# The SDK can build neither an image nor a kernel, so both are made out here.
test-upper-layers: build ## Run SRP, iSER, SMB Direct, RDS, SMC-R and RNBD on the full kernel; takes ONLY
	@scripts/prepare-kernel full >/dev/null
	@tr , ' ' <tests/upper-layers/packages | xargs scripts/build-image >/dev/null
	$(TESTS_MAKE) upper-layers
	$(CARGO) test --locked --package cnuas-tests --test upper-layers -- $(ONLY)

test-kernel-work: build ## Patch a copy of Linux, build a module, and boot both; ONLY=patch times a patch
	tests/kernel-work $(ONLY)

test-packages: deb ## Install the packages in clean Debian roots, and use them there
	tests/packages/guest-system
	tests/packages/host
	tests/packages/debian-testing $(ARGS)

fuzz: sdk ## Fuzz each parser for DURATION seconds of CPU time (600); ONLY=target picks some
	@$(SDK) scripts/fuzz $(or $(DURATION),600) $(ONLY)

bench: build test-programs application-image ## Measure CnuasNIC and CnuasGPU against their peers; ARGS=--help lists options
	$(CARGO) build --locked --release --package cnuas-wire --example limit
	$(CARGO) run --locked --quiet --package cnuas-tests --bin bench -- $(ARGS)

.PHONY: bench-simulation
bench-simulation: build ## Measure `cnuas sim` against ns-3; ARGS is the number of rounds (5)
	tests/bench-simulation/run $(ARGS)

bench-host: sdk ## Measure the transport and the switch with no guest; takes ARGS
	$(CARGO) run --locked --quiet --release --package cnuas-simulation --example speed -- $(ARGS)

# An earlier build may have left files in the overlay that this one does not make.
build-to-ship:
	rm -rf $(OVERLAY) build/gpu
	@$(MAKE) --no-print-directory build

deb: build-to-ship ## Build the Debian packages into build/deb, and check them with lintian
	rm -rf build/deb && mkdir build/deb
	$(SDK) env KERNEL_ENTRY=$(GUEST_KERNEL) dpkg-buildpackage --build=binary --no-sign --post-clean \
		--ignore-builtin-builddeps \
		--buildinfo-file=build/deb/cnuas.buildinfo --buildinfo-option=-ubuild/deb \
		--changes-file=build/deb/cnuas.changes --changes-option=-ubuild/deb
	$(SDK) lintian --allow-root --fail-on error build/deb/cnuas.changes

WHEEL = build/wheel/cnuas-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-py3-none-any.whl

wheel: sdk ## Build the Python package into build/wheel
	@rm -rf build/wheel
	@$(PYTHON) flit_core.wheel --outdir build/wheel lab/python
	@test -f $(WHEEL) || { echo "error: give lab/python/pyproject.toml the version in Cargo.toml" >&2; exit 1; }

dist: build-to-ship wheel ## Pack the prebuilt archive into build/dist
	@scripts/dist

test-dist: dist ## Use the archive and the GitHub Action in clean Debian 12 roots; takes ONLY
	tests/dist/archive
	tests/dist/action

plot: build ## Draw the pictures of docs/lessons.md again
	build/bin/cnuas lab graph examples/ecmp.toml -o docs/ecmp.svg
	build/bin/cnuas sim run examples/dcqcn.toml -o build/plot
	cp build/plot/rates.svg docs/dcqcn.svg

lint: lint-host lint-python lint-web lint-modules ## Run rustfmt, Clippy, shellcheck, ruff, mypy, Prettier, ESLint and tsc

.PHONY: lint-web
lint-web: api-types
	$(WEB) prettier --check --log-level warn .
	$(WEB) eslint --max-warnings 0 .
	$(WEB) tsc

lint-host: dashboard
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- --deny warnings
	$(CARGO) check --locked --package cnuas-provider --config 'build.rustc="/usr/bin/rustc"'
	$(SDK) sh -c 'grep -rlE "^(#!/bin/(ba)?sh|# shellcheck shell=)" \
		.ci cnuas_common debian examples scripts tests | xargs shellcheck --external-sources'

lint-python: sdk
	$(PYTHON) ruff format --check
	$(PYTHON) ruff check
	$(PYTHON) mypy --strict --cache-dir=build/mypy lab/python/src

lint-modules: kernel
	$(SDK) sh -c 'find $(MODULE_FOLDERS) tests/drills -name "*.rs" | xargs rustfmt --check'
	$(GUEST_KBUILD) MO=/src/$(BUILD)/clippy CLIPPY=1 CNUAS_KUNIT=y KRUSTFLAGS=-Dwarnings modules

fmt: sdk ## Format all Rust, Python and TypeScript
	$(WEB) prettier --write --log-level warn .
	$(PYTHON) ruff format
	$(CARGO) fmt --all
	$(SDK) sh -c 'find $(MODULE_FOLDERS) tests/drills -name "*.rs" | xargs rustfmt'

sdk:
	@scripts/check-host
	@scripts/build-sdk >/dev/null

kernel: sdk
	@scripts/build-kernel $(KERNEL) >/dev/null

# $(call tool,PACKAGE,PROGRAM,PROFILE,FOLDER) links statically, because the SDK's libc may be newer
# than the host's.
tool = $(CARGO) rustc --locked --package $(1) --bin $(2) --profile $(3) -- \
	-C target-feature=+crt-static && ln -f build/target/$(4)/$(2) build/bin/$(2)

# The command only waits for other programs, and optimising it would take minutes.
lab-tools: sdk
	@mkdir -p build/bin
	@$(call tool,cnuas,cnuas,dev,debug)
	@$(call tool,cnuas-daemons,cnuas-vswitchd,release,release)
	@$(CARGO) build --locked --release --package cnuas-qemu-plugin
	@mkdir -p build/lib/cnuas && ln -f build/target/release/libcnuas_qemu_plugin.so build/lib/cnuas

tools: lab-tools ## Build cnuas, cnuas-vswitchd, cnuas-vnic and QEMU's plugin
	@$(call tool,cnuas-daemons,cnuas-vnic,release,release)

.PHONY: api dashboard api-types
dashboard: sdk
	@$(WEB) node build.js

api: dashboard ## Build the server behind `cnuas api`, with the dashboard in it
	@$(CARGO) rustc --locked --package cnuas-api --bin cnuas-api -- -C target-feature=+crt-static
	@mkdir -p build/lib/cnuas && ln -f build/target/debug/cnuas-api build/lib/cnuas

# The dashboard's types of the API, from its OpenAPI document.
api-types: sdk
	@mkdir -p build/dashboard
	@$(CARGO) run --locked --quiet --package cnuas-api --example openapi >build/dashboard/openapi.json
	@$(WEB) openapi-typescript /src/build/dashboard/openapi.json --default-non-nullable=false \
		--output /src/build/dashboard/api.d.ts >/dev/null

.PHONY: simulator sink
simulator: sdk ## Build the program behind `cnuas sim`
	@$(CARGO) rustc --locked --package cnuas-simulator --bin cnuas-simulator --release -- -C target-feature=+crt-static
	@mkdir -p build/lib/cnuas && ln -f build/target/release/cnuas-simulator build/lib/cnuas

sink: sdk ## Build the program with which a guest receives simulated hosts' flows
	@$(CARGO) build --locked --package cnuas-sink --release
	@$(SDK) install -D --strip build/target/release/cnuas-sink $(OVERLAY)/usr/lib/cnuas/cnuas-sink

# It is static because a guest's root may have any libc, or none. It knows a command by its name.
init: sdk ## Build the guests' init and command agent
	@$(CARGO) rustc --locked --package cnuas-guest-init --bin cnuas-init --release -- \
		-C target-feature=+crt-static -C strip=symbols
	@install -D --compare build/target/release/cnuas-init $(OVERLAY)/usr/lib/cnuas/init
	@mkdir -p $(OVERLAY)/usr/sbin
	@for name in cnuas-load poweroff reboot; do ln -sf ../lib/cnuas/init $(OVERLAY)/usr/sbin/$$name; done

ifdef KDIR
modules:
	@cnuas_common/check-kernel "$(KDIR)"
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)" modules
else
modules: kernel ## Build the modules for the guests, or with KDIR=... for that kernel
	$(GUEST_KBUILD) MO=/src/$(BUILD)/modules CNUAS_GPU=$(CNUAS_GPU) modules
	@install -D --compare --mode=644 --target-directory=$(OVERLAY)/usr/lib/cnuas \
		$(BUILD)/modules/cnuas*/*.ko
endif

provider: sdk ## Build the rdma-core provider
	$(SDK) make --no-print-directory -C provider install DESTDIR=/src/$(OVERLAY)

runtime: sdk ## Build the GPU's libraries and tools into build/gpu; PARTS=... picks folders of runtime/
	$(SDK) make --no-print-directory -C runtime $(or $(PARTS:%=install-%),install) DESTDIR=/src/build/gpu
	$(if $(PARTS),,@mkdir -p build/lib/cnuas && ln -f build/gpu/usr/lib/cnuas/cnuas-gpu-runner build/lib/cnuas)

image: sdk
	@scripts/build-image >/dev/null

manifest: kernel image
	@scripts/write-manifest $(KERNEL)

test-programs: kernel runtime
	@scripts/build-image python3-pyverbs >/dev/null
	$(TESTS_MAKE)

# The command finds its manifest from its own path, which a symbolic link would not change.
debug-parts:
	$(MAKE) --no-print-directory KERNEL=debug init modules provider sink manifest test-programs
	@mkdir -p build/debug/bin && ln -f build/bin/* build/debug/bin && ln -sfn ../lib build/debug/lib

clean: ## Remove build/; the cache stays
	rm -rf build
