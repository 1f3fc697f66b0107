# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# Prints what the debug kernel knows to be wrong, and nothing if all is well.
cd /sys/kernel/debug || exit

# What the driver has forgotten is unreachable once it is unbound, and DMA debugging then warns of
# each mapping that is left. The modules stay, so that reports can name their functions.
for adapter in /sys/bus/pci/drivers/cnuas_net/0*; do
	[ ! -e "$adapter" ] || echo "${adapter##*/}" >"$adapter/driver/unbind"
done

# kmemleak reports an object that is 5 s old, and that an earlier scan found with the same content.
find_leaks() {
	sleep 5.1 &
	echo scan >kmemleak
	wait
	echo scan >kmemleak
	head -n 60 kmemleak
}
# A scan can miss a pointer that moves meanwhile, but a leak stays.
leaks=$(find_leaks)
[ -z "$leaks" ] || find_leaks

grep -q 'debug_locks: *1$' /proc/lockdep_stats || echo "lockdep is off"
grep -qx N dma-api/disabled || echo "DMA debugging is off"
grep -qx 0 dma-api/error_count || echo "DMA debugging has counted errors"
