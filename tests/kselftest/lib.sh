# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# What the scripts share. Sourcing this file starts the TAP output, and skips all tests if there is
# no adapter or the user is not root. To test another PCI function, first set product and pci_id.

# shellcheck source=/dev/null
. ../kselftest/ktap_helpers.sh

skip_all() {
	ktap_skip_all "$1"
	exit 4
}

# Repeats a command until it succeeds. Fails after a minute.
await() {
	tries=1200
	until "$@"; do
		[ $((tries -= 1)) -gt 0 ] || return
		sleep 0.05
	done
}

# Prints the names of the function's devices in one class, such as net.
names() {
	ls "$function/$1" 2>/dev/null
}

# If modprobe does not know the modules, set CNUAS_MODULES to their folder.
load() {
	for module; do
		if [ -n "${CNUAS_MODULES:-}" ]; then insmod "$CNUAS_MODULES/$module.ko"; else modprobe "$module"; fi
	done
}

has() {
	[ -n "$(names "$1")" ]
}

# Runs each of the named functions as a test. A test stops at its first failing command.
run_tests() {
	ktap_set_plan $#
	for test; do
		(set -e && "$test")
		ktap_test_result "$test" [ $? = 0 ]
	done
	ktap_finished
}

ktap_print_header
[ "$(id -u)" = 0 ] || skip_all "this needs root"
function=$(grep -l "^pci:v00001AF4d0000${pci_id:-10F8}" /sys/bus/pci/devices/*/modalias | head -n 1)
function=${function%/*}
[ -n "$function" ] || skip_all "there is no ${product:-CnuasNIC}"
