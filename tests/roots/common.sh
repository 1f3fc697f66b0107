# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash
#
# What the tests of real roots share. They run on the host, because the SDK hides the host's root and
# cannot make a Debian root. CNUAS names another installation's command to test.
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

cnuas=${CNUAS:-$top/build/bin/cnuas}
work=$(mktemp --directory /tmp/cnuas-roots.XXXXXX)
export CNUAS_RUN_DIR=$work CNUAS_LAB=roots
trap '"$cnuas" lab down 2>/dev/null; rm -rf "$work"' EXIT
mkdir "$work/project"
cd "$work/project"

# counter GUEST NAME
counter() {
	"$cnuas" vm counters "$1" | awk -v name="$2" '$3 == name { count = $4 } END { print count + 0 }'
}

# check_transfer COMMAND...
#
# Runs a program like transfer.c in both guests. The adapters must count its data.
check_transfer() {
	local sent received
	sent=$(counter vm-a rdma_bytes_sent) received=$(counter vm-b rdma_bytes_received)
	timeout 200 "$cnuas" vm exec vm-b -- "$@" </dev/null >"$work/verdict" &
	timeout 200 "$cnuas" vm exec vm-a -- "$@" vm-b </dev/null >/dev/null
	wait $!
	[[ $(<"$work/verdict") == intact ]] || die "$* did not check its data"
	sent=$(($(counter vm-a rdma_bytes_sent) - sent)) received=$(($(counter vm-b rdma_bytes_received) - received))
	((sent >= 1 << 20 && received >= 1 << 20)) || die "RDMA sent $sent bytes, and received $received"
	echo "ok: $* moved its data intact; RDMA sent $sent bytes, and received $received"
}
