# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# The Kbuild rules of a module. Its Kbuild file sets cnuas-module and cnuas-abstractions, and then
# includes this file. The module is built from these files of its folder:
#
#   $(cnuas-module)_main.rs
#       the crate's root
#   common.rs
#       the list of the files of cnuas_common that the module compiles
#   $(cnuas-abstractions)/helpers.c
#       the kernel's headers, and wrappers of their inlines and macros
#   $(cnuas-abstractions)/bindgen_parameters
#       the other functions, types and constants of those headers that Rust uses
#
# As in the kernel's own bindings, rust_helper_NAME and RUST_CONST_HELPER_NAME become NAME.

# The files of uapi/ with the device's contract, and with the record of its ABI.
cnuas-header ?= cnuas-hw.h
cnuas-record ?= abi-1.record

obj-m := $(cnuas-module).o
$(cnuas-module)-y := $(cnuas-module)_main.o $(cnuas-abstractions)/helpers.o

# Only Rust calls the wrappers, so they have no prototypes.
ccflags-remove-y := -Wmissing-prototypes -Wmissing-declarations

# With CNUAS_KUNIT=y the module holds its KUnit suites, and runs them as it loads.
rustflags-$(CNUAS_KUNIT) += --cfg CNUAS_KUNIT

export CNUAS_GENERATED := $(abspath $(obj))
export CNUAS_RECORD := $(cnuas-record)
targets += abi_generated.rs bindings_generated.rs
$(obj)/$(cnuas-module)_main.o: $(obj)/abi_generated.rs $(obj)/bindings_generated.rs

# Linux overruns its stack if a backtrace meets a module's symbol of KSYM_NAME_LEN (512) bytes, and
# the names of Rust's generics have no bound. So the longest are cut, and numbered to stay apart.
$(obj)/$(cnuas-module)_main.o: private cmd_rustc_o_rs += ; $(NM) --defined-only $@ | \
	awk 'length($$3) > 400 { print "--redefine-sym", $$3 "=" substr($$3, 1, 390) "." NR }' | \
	xargs --no-run-if-empty $(OBJCOPY) $@

# libclang does not know all of GCC's options, so it gets only those that shape declarations.
bindgen-cflags = -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -I% -std=% -fms-extensions -fshort-wchar -funsigned-char, $(_c_flags)) \
	-DMODULE -D__BINDGEN__ $(basename_flags) $(modname_flags) -fno-builtin -w

# The edits need formatted code, and rustfmt may not be installed.
quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< -o $@ --rust-target 1.68 --use-core --ctypes-prefix kernel::ffi \
	--with-derive-default --no-layout-tests --formatter prettyplease $(bindgen-flags) \
	-- $(bindgen-cflags); sed -Ei $(bindgen-edits) $@

$(obj)/abi_generated.rs: private bindgen-flags = --allowlist-item '(cnuas(gpu)?|CNUAS(GPU)?)_.*'
# Implements the traits of kernel::transmute for each structure. plain.rs says why that is sound.
$(obj)/abi_generated.rs: private bindgen-edits = \
	'/^pub struct/H; $${p; g; s/pub struct (\w+) \{/unsafe impl AsBytes for \1 {} unsafe impl FromBytes for \1 {}/g}'
$(obj)/abi_generated.rs: $(src)/../uapi/$(cnuas-header) FORCE
	$(call if_changed_dep,bindgen)

$(obj)/bindings_generated.rs: private bindgen-flags = --no-debug '.*' \
	--allowlist-function 'rust_helper_.*' --allowlist-var 'RUST_CONST_HELPER_.*' \
	$(shell grep -hEv '^$(pound)|^$$|MaybeZeroable' \
		$(srctree)/rust/bindgen_parameters $(src)/../cnuas_common/bindgen_parameters \
		$(src)/$(cnuas-abstractions)/bindgen_parameters)
$(obj)/bindings_generated.rs: private bindgen-edits = \
	's/pub fn rust_helper_(\w+)/$(pound)[link_name = "rust_helper_\1"] pub fn \1/; s/RUST_CONST_HELPER_//'
$(obj)/bindings_generated.rs: $(src)/$(cnuas-abstractions)/helpers.c FORCE
	$(call if_changed_dep,bindgen)
