#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Unloads and loads both modules, in either order. Afterwards they are loaded, but the netdev has
# lost its addresses.
# shellcheck source=tests/kselftest/lib.sh
. ./lib.sh

unloading_removes_the_devices() {
	rmmod cnuas_ib
	[ -z "$(names infiniband)" ]
	has net
	rmmod cnuas_net
	[ ! -e "$function/driver" ]
	! has net
}

loading_makes_them_again() {
	load cnuas_net cnuas_ib
	await has net
	await has infiniband
}

the_pci_driver_may_go_first() {
	rmmod cnuas_net
	[ -z "$(names infiniband)" ]
	load cnuas_net
	await has infiniband
}

has infiniband || skip_all "the modules do not drive the adapter"
run_tests unloading_removes_the_devices loading_makes_them_again the_pci_driver_may_go_first
