# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# The part of unwinding.rs that runs in the guest. A "point" is an allocation, a copy from or to
# user space, or a device command that fault injection can fail. `walk` uses only shell built-ins,
# because starting a process for each point would be slow.

controls=/sys/kernel/debug

# set_all FILE VALUE: writes VALUE to the control FILE of each kind of point.
set_all() {
	for kind in "$controls"/failslab "$controls"/fail_page_alloc "$controls"/fail_usercopy \
		"$controls"/fail_cnuas*_command; do
		echo "$2" >"$kind/$1"
	done
}

# Lets every kind of allocation fail, except in the caches where kmemleak and DMA debugging keep
# their records. Either would turn itself off after a failure.
prepare() {
	set_all verbose 0
	echo N >$controls/failslab/ignore-gfp-wait
	echo N >$controls/fail_page_alloc/ignore-gfp-wait
	echo 0 >$controls/fail_page_alloc/min-order
	echo Y >$controls/failslab/cache-filter
	for cache in /sys/kernel/slab/*; do
		case ${cache##*/} in
		kmemleak_* | radix_tree_node) ;;
		*) echo 1 >"$cache/failslab" ;;
		esac
	done
}

# reject KIND FUNCTION: skips the points of that kind that have this kernel function in their call
# stack.
reject() {
	# shellcheck disable=SC2046 # Its line, and that of the next function.
	set -- "$1" $(grep -m 1 -A 1 " $2\$" /proc/kallsyms)
	echo "0x$2" >"$controls/$1/reject-start"
	echo "0x$5" >"$controls/$1/reject-end"
}

# Selects all device commands, a module's own allocations, and the allocations within a few calls
# below a module. The thousands of points deeper down would only test Linux.
near_modules() {
	set_all require-start 0xffffffffa0000000
	set_all stacktrace-depth 12
	echo 8 >$controls/failslab/stacktrace-depth
	# Skip the pages that slab caches allocate. Whether a cache needs one is chance, and would
	# shift the numbers of later points.
	reject fail_page_alloc allocate_slab
	# Linux leaks if it fails this late in making a work queue.
	reject failslab apply_wqattrs_prepare
}

# Also selects Linux's own slab allocations and user copies. Those in page faults are skipped,
# because Linux retries a failed fault with a warning.
everywhere() {
	near_modules
	for kind in failslab fail_usercopy; do
		echo 0 >$controls/$kind/require-start
	done
	echo 32 >$controls/failslab/stacktrace-depth
	reject failslab exc_page_fault
}

# walk [FROM TO]: runs `make` again and again, failing its first point, then its second, and so on.
# The points between FROM and TO are skipped. The caller defines `make`, `unmake` to undo it, and
# `is_made` to test for its result. If a try gets as far as its point, the previous failure has left
# nothing in its way.
walk() {
	point=1 points=0 refusals=0
	while :; do
		status=0
		echo "$point" >/proc/self/fail-nth
		make 2>/dev/null || status=$?
		read -r left </proc/self/fail-nth
		echo 0 >/proc/self/fail-nth
		if [ $status = 0 ]; then
			is_made || fail "it succeeded, and made nothing"
			unmake
		else
			[ "$left" = 0 ] || fail "it failed by itself"
			! is_made || fail "it failed, and left something"
			refusals=$((refusals + 1))
		fi
		[ "$left" = 0 ] || break
		points=$((points + 1))
		[ "$point" = "${1:-}" ] && point=$2 || point=$((point + 1))
	done
	echo "$points points, $refusals refusals"
	[ "$point" -gt "${2:-1}" ] || fail "there are too few points"
}

fail() {
	echo "at point $point: $1" >&2
	exit 1
}

# refuse_command N: makes the device refuse the Nth command from now, whichever task issues it.
refuse_command() {
	set_all verbose 0
	echo "$1" >$controls/fail_cnuas_command/space
	echo 1 >$controls/fail_cnuas_command/times
	echo 100 >$controls/fail_cnuas_command/probability
}

await_refusal() {
	until grep -qx 0 $controls/fail_cnuas_command/times; do sleep 0.03; done
	echo 0 >$controls/fail_cnuas_command/probability
	echo N >$controls/fail_cnuas_command/task-filter
}
