# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Builds and installs the GPU's libraries and tools. `make install-NAME` does so for one folder.
#
# Cargo makes a static library of each crate, and the C compiler links that into the shared one.
# Cargo cannot link one of our shared libraries to another, nor give a symbol a version.

LIBDIR ?= /usr/lib
CARGO_TARGET_DIR ?= ../build/target

BUILT := $(CARGO_TARGET_DIR)/release
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
OWN := dev rt peermem blas ccl
TOOLS := smi cc run
COMPATIBLE := cuda hsa hip

.NOTPARALLEL:
.DELETE_ON_ERROR:
.PHONY: install install-runner install-ccl-perf FORCE $(addprefix install-,$(TOOLS) $(OWN) $(COMPATIBLE))

install: install-runner install-ccl-perf $(addprefix install-,$(TOOLS) $(OWN) $(COMPATIBLE))

$(BUILT)/libcnuas%.a: FORCE
	cargo rustc --locked --release --target-dir "$(CARGO_TARGET_DIR)" --package cnuas$(subst _,-,$*) --lib \
		--crate-type staticlib

# Each folder's exports.map lists what its library exports, and library.mk may set these.
SONAME = libcnuas$*.so.1
SEARCH_PATH = $$ORIGIN
NEEDS = dev
SYSTEM_LIBRARIES =
include $(wildcard */library.mk)

# Rust's standard library has weak references to pidfd_spawnp and pidfd_getpid. The linker would give
# them the symbol version GLIBC_2.39, and no older glibc would load the library. --wrap renames the
# references, so they stay undefined and have no version.
WITHOUT_PIDFDS := -Wl,--wrap=pidfd_spawnp,--wrap=pidfd_getpid

.SECONDEXPANSION:
.PRECIOUS: $(BUILT)/libcnuas%.a
$(patsubst %,$(BUILT)/libcnuas%.so,$(OWN) $(COMPATIBLE)): $(BUILT)/libcnuas%.so: \
		$(BUILT)/libcnuas%.a %/exports.map Makefile $$(foreach name,$$(NEEDS),$(BUILT)/libcnuas$$(name).so)
	$(CC) -shared -o $@ -Wl,-soname,$(SONAME),--version-script,$*/exports.map $(WITHOUT_PIDFDS) \
		-Wl,--gc-sections,--no-undefined,-z,now,-z,nodelete,-rpath,'$(SEARCH_PATH)' $(LDFLAGS) \
		-Wl,--whole-archive $< -Wl,--no-whole-archive $(filter %.so,$^) $(SYSTEM_LIBRARIES) -lm

$(addprefix install-,$(OWN)): install-%: $(BUILT)/libcnuas%.so
	install -D --strip --mode=644 $< "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libcnuas$*.so"
	install -D --mode=644 --target-directory="$(DESTDIR)/usr/include" include/cnuas$*.h $(HEADERS)
	install -d "$(DESTDIR)$(LIBDIR)/pkgconfig"
	sed -e 's|@VERSION@|$(VERSION)|' -e "s|@UP@|$$(realpath -ms --relative-to=$(LIBDIR) /usr)|" \
		$*/cnuas$*.pc.in >"$(DESTDIR)$(LIBDIR)/pkgconfig/cnuas$*.pc"

# These take the names of other vendors' libraries, so they stay off the loader's usual path.
$(addprefix install-,$(COMPATIBLE)): install-%: $(BUILT)/libcnuas%.so
	install -D --strip --mode=644 $< "$(DESTDIR)/usr/lib/cnuas/$(PLATFORM)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)/usr/lib/cnuas/$(PLATFORM)/$(basename $(SONAME))"

# They are static because a guest's root may have any libc.
$(addprefix install-,$(TOOLS)): install-%:
	cargo rustc --locked --release --target-dir "$(CARGO_TARGET_DIR)" --package cnuas$* \
		--bin cnuas$* -- -C target-feature=+crt-static -C strip=symbols
	install -D --compare --target-directory="$(DESTDIR)/usr/bin" "$(BUILT)/cnuas$*"

install-ccl-perf: $(BUILT)/libcnuasccl_perf.a $(patsubst %,$(BUILT)/libcnuas%.so,dev rt peermem)
	$(CC) -o $(BUILT)/cnuasccl-perf -Wl,--gc-sections,-z,now,-rpath,'$$ORIGIN/..$(LIBDIR:/usr%=%)' $(LDFLAGS) \
		$^ -Wl,--as-needed -libverbs -lm
	install -D --strip --target-directory="$(DESTDIR)/usr/bin" $(BUILT)/cnuasccl-perf

# libcnuasdev looks for it here, for a GPU inside the process.
install-runner:
	cargo rustc --locked --profile runner --target-dir "$(CARGO_TARGET_DIR)" \
		--package cnuas-gpu-runner -- -C target-feature=+crt-static
	install -D --compare --target-directory="$(DESTDIR)$(LIBDIR)/cnuas" "$(CARGO_TARGET_DIR)/runner/cnuas-gpu-runner"
