# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# What the scripts share. Sourcing it starts the TAP output, and skips all if there is no adapter.

# shellcheck source=/dev/null
. ../kselftest/ktap_helpers.sh

skip_all() {
	ktap_skip_all "$1"
	exit 4
}

# Succeeds once the command does, within a minute.
await() {
	tries=1200
	until "$@"; do
		[ $((tries -= 1)) -gt 0 ] || return
		sleep 0.05
	done
}

# The names of the adapter's devices of a class, such as net.
names() {
	ls "$adapter/$1" 2>/dev/null
}

# Runs each of these functions as a test, which ends at its first failure.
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
