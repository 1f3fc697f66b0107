# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# The guest's half of unwinding.rs. A walk starts no process, which would be slow.

controls=/sys/kernel/debug

# set_all FILE VALUE: for each kind of point.
set_all() {
	for kind in failslab fail_page_alloc fail_usercopy fail_cnuas_command; do
		echo "$2" >"$controls/$kind/$1"
	done
}

# Lets every kind of allocation fail, except those with which kmemleak and DMA debugging keep their
# books: both would turn themselves off.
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

# reject KIND FUNCTION: leaves out the points of that kind beneath a function of the kernel.
reject() {
	# shellcheck disable=SC2046 # Its line, and that of the next function.
	set -- "$1" $(grep -m 1 -A 1 " $2\$" /proc/kallsyms)
	echo "0x$2" >"$controls/$1/reject-start"
	echo "0x$5" >"$controls/$1/reject-end"
}

# Counts all commands, what a module allocates itself, and the first allocations inside each function
# of Linux that it calls. Deeper down are thousands that only test Linux.
near_modules() {
	set_all require-start 0xffffffffa0000000
	set_all stacktrace-depth 12
	echo 8 >$controls/failslab/stacktrace-depth
	# Whether a slab cache needs a new page is a matter of chance, and would shift the count.
	reject fail_page_alloc allocate_slab
}

# Counts Linux's own objects and copies too, except in page faults, which are retried with a warning.
everywhere() {
	near_modules
	for kind in failslab fail_usercopy; do
		echo 0 >$controls/$kind/require-start
	done
	echo 32 >$controls/failslab/stacktrace-depth
	reject failslab exc_page_fault
}

# walk [FROM TO]: fails each point of `make` in turn, but for those between FROM and TO. `unmake` undoes
# it, and `is_made` tells. A try that reaches its point shows that the last one left nothing in its way.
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

# Has the $1th command from now on refused, whichever task runs it.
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
