#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Unloads and loads cnuasgpu, which is loaded afterwards.
product=CnuasGPU pci_id=10F9
# shellcheck source=tests/kselftest/lib.sh
. ./lib.sh

node() {
	echo "/dev/$(names misc)"
}

an_open_file_keeps_the_module() {
	exec 3<"$(node)"
	! rmmod cnuasgpu 2>/dev/null
}

unloading_removes_the_node() {
	old=$(node)
	rmmod cnuasgpu
	[ ! -e "$function/driver" ]
	[ ! -e "$old" ]
}

loading_makes_a_node_for_everyone() {
	load cnuasgpu
	await has misc
	[ "$(stat --format=%a "$(node)")" = 666 ]
}

has misc || skip_all "cnuasgpu does not drive the GPU"
run_tests an_open_file_keeps_the_module unloading_removes_the_node loading_makes_a_node_for_everyone
