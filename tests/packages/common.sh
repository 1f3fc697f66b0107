# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash
#
# What the tests of the packages share. They run on the host, not in the SDK, because they make
# Debian roots.
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

# Work in /tmp, which the SDK can see too.
work=$(mktemp --directory /tmp/cnuas-packages.XXXXXX)
export CNUAS_RUN_DIR=$work CNUAS_LAB=packages
cnuas=$top/build/bin/cnuas

clean_up() {
	# shellcheck disable=SC2046 # There may be any number of jobs.
	kill $(jobs -p) 2>/dev/null || true
	[[ ! -e $cnuas ]] || "$cnuas" lab down 2>/dev/null
	rm -rf "$work"
}
trap clean_up EXIT
cd "$work"

# Each new root gets a copy of this folder as /tmp/given.
mkdir given
cp "$top"/tests/packages/inside/* given

give_source() {
	tar --create --file given/source.tar --directory "$top" --exclude=./build --exclude=./.git .
}

# in_new_root SUITE SCRIPT [OPTION...]
#
# Makes a Debian root with mmdebstrap's OPTIONs, runs inside/SCRIPT in it, and prints the root as a
# tarball.
in_new_root() {
	debian_root "$1" "${@:3}" --customize-hook='copy-in given /tmp' \
		--customize-hook="chroot \"\$1\" env --chdir=/tmp/given HOME=/root XDG_CACHE_HOME= ./$2 >&2"
}
