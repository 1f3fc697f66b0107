#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Tests the adapter's Ethernet device, as far as that is possible with no peer. Its settings are
# restored afterwards.
# shellcheck source=tests/kselftest/lib.sh
. ./lib.sh

netdev=$(names net | grep -v '^ib')
[ -n "$netdev" ] || skip_all "cnuas_net does not drive the adapter"

attribute() {
	cat "/sys/class/net/$netdev/$1"
}

counter() {
	ethtool --statistics "$netdev" | awk -v name="$1:" '$1 == name { print $2 }'
}

names_its_driver() {
	ethtool --driver "$netdev" | grep -qx 'driver: cnuas_net'
}

takes_each_mtu_in_its_range() {
	trap 'ip link set "$netdev" mtu "$old"' EXIT
	old=$(attribute mtu)
	for mtu in 1280 9198; do
		ip link set "$netdev" mtu $mtu
		[ "$(attribute mtu)" = $mtu ]
	done
	! ip link set "$netdev" mtu 9199 2>/dev/null
}

takes_only_a_unicast_address() {
	trap 'ip link set "$netdev" address "$old"' EXIT
	old=$(attribute address)
	ip link set "$netdev" address 02:00:00:00:00:99
	[ "$(attribute address)" = 02:00:00:00:00:99 ]
	! ip link set "$netdev" address 03:00:00:00:00:99 2>/dev/null
}

turns_offloads_off_and_on() {
	for state in off on; do
		ethtool --features "$netdev" rx $state tx $state sg $state tso $state >/dev/null
		[ "$(ethtool --show-features "$netdev" |
			grep -cEx "([rt]x-checksumming|scatter-gather|tcp-segmentation-offload): $state")" = 4 ]
	done
}

has_sent_more_than() {
	[ "$(counter port_tx_packets)" -gt "$1" ]
}

hands_frames_to_the_device() {
	before=$(counter port_tx_packets)
	ping -6 -c 1 -W 0.1 -I "$netdev" ff02::1 >/dev/null 2>&1 || true
	await has_sent_more_than "$before"
	[ "$(counter bad_descriptors)" = 0 ]
}

[ "$(attribute carrier 2>/dev/null)" = 1 ] || skip_all "$netdev has no carrier"
run_tests names_its_driver takes_each_mtu_in_its_range takes_only_a_unicast_address \
	turns_offloads_off_and_on hands_frames_to_the_device
