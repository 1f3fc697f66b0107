# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# Prints the faults that the debug kernel knows of but does not log by itself: leaked memory, and
# checks that have turned themselves off. Prints nothing if all is well.
cd /sys/kernel/debug || exit

# Unbind the drivers first. Memory that they have leaked then becomes unreachable, and DMA debugging
# warns of each mapping that is left. The modules stay loaded, so that reports can name their
# functions.
for function in /sys/bus/pci/drivers/cnuasgpu/0* /sys/bus/pci/drivers/cnuas_net/0*; do
	[ ! -e "$function" ] || echo "${function##*/}" >"$function/driver/unbind"
done

# Scans twice, because kmemleak reports an object only if it is 5 s old and an earlier scan found it
# with the same content.
find_leaks() {
	sleep 5.1 &
	echo scan >kmemleak
	wait
	echo scan >kmemleak
	head -n 60 kmemleak
}
# A scan can miss a pointer that moves while it runs, and report a false leak. A real leak shows
# again, so only a second finding counts.
leaks=$(find_leaks)
[ -z "$leaks" ] || find_leaks

grep -q 'debug_locks: *1$' /proc/lockdep_stats || echo "lockdep is off"
grep -qx N dma-api/disabled || echo "DMA debugging is off"
grep -qx 0 dma-api/error_count || echo "DMA debugging has counted errors"
