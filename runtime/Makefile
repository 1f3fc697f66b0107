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
OWN := dev rt peermem blas
COMPATIBLE := cuda hsa hip

.NOTPARALLEL:
.DELETE_ON_ERROR:
.PHONY: install install-smi FORCE $(addprefix install-,$(OWN) $(COMPATIBLE))

install: install-smi $(addprefix install-,$(OWN) $(COMPATIBLE))

$(BUILT)/libcnuas%.a: FORCE
	cargo rustc --locked --release --target-dir "$(CARGO_TARGET_DIR)" --package cnuas$* --lib \
		--crate-type staticlib

# Each folder's exports.map lists what its library exports, and library.mk may set these.
SONAME = libcnuas$*.so.1
SEARCH_PATH = $$ORIGIN
NEEDS = dev
include $(wildcard */library.mk)

.SECONDEXPANSION:
.PRECIOUS: $(BUILT)/libcnuas%.a
$(patsubst %,$(BUILT)/libcnuas%.so,$(OWN) $(COMPATIBLE)): $(BUILT)/libcnuas%.so: \
		$(BUILT)/libcnuas%.a %/exports.map $$(foreach name,$$(NEEDS),$(BUILT)/libcnuas$$(name).so)
	$(CC) -shared -o $@ -Wl,-soname,$(SONAME),--version-script,$*/exports.map \
		-Wl,--gc-sections,--no-undefined,-z,now,-z,nodelete,-rpath,'$(SEARCH_PATH)' $(LDFLAGS) \
		-Wl,--whole-archive $< -Wl,--no-whole-archive $(filter %.so,$^) -lm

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

# It is static because a guest's root may have any libc.
install-smi:
	cargo rustc --locked --release --target-dir "$(CARGO_TARGET_DIR)" --package cnuassmi \
		--bin cnuassmi -- -C target-feature=+crt-static
	install -D --strip --target-directory="$(DESTDIR)/usr/bin" "$(BUILT)/cnuassmi"
