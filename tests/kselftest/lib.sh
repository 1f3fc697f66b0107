# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# What the scripts share. Sourcing this file starts the TAP output, and skips all tests if there is
# no adapter or the user is not root.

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

# Prints the names of the adapter's devices in one class, such as net.
names() {
	ls "$adapter/$1" 2>/dev/null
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
adapter=$(grep -l '^pci:v00001AF4d000010F8' /sys/bus/pci/devices/*/modalias | head -n 1)
adapter=${adapter%/*}
[ -n "$adapter" ] || skip_all "there is no CnuasNIC"
