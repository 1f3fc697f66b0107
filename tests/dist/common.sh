# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash
#
# What the tests of the prebuilt archive share. They run on the host, not in the SDK, because they
# make Debian roots.
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

archive=$(echo "$top"/build/dist/cnuas-*.tar.zst)
[[ -f $archive ]] || die "there is no archive; run: make dist"
# shellcheck disable=SC2034 # The tests use it.
name=$(basename "$archive" .tar.zst)

# Work in /tmp, which the SDK and the user `nobody` can reach too.
work=$(mktemp --directory /tmp/cnuas-dist.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"
umask 022
chmod 755 .
# Every sandbox has these two as /home/user and /tmp. The home starts with the archive in it.
mkdir --mode=777 home tmp
install --mode=644 "$archive"{,.sha256} home

# What a root needs to run perftest in a lab, and to act as a runner of GitHub's with its server.
# shellcheck disable=SC2034 # The tests use it.
runner_packages=busybox,curl,perftest,zstd

# debian_12 [PACKAGE,...]: prints the path of a tarball of a minimal Debian 12 with these PACKAGEs.
debian_12() {
	local packages=${1:-} entry
	# shellcheck disable=SC2317 # `cached` calls it.
	make_root() {
		debian_root bookworm --verbose ${packages:+--include="$packages"} >"$1/root.tar"
	}
	entry=$(cached "debian-12-$(digest <<<"$packages")" "a Debian 12 root" "a minute" make_root)
	echo "$entry/root.tar"
}

# unpack_root FOLDER TARBALL: makes FOLDER a root for `sandbox`, with an account called `user`.
unpack_root() {
	mkdir -p "$1"/{dev,home/user}
	tar --extract --no-same-owner --no-same-permissions --exclude=./dev --file "$2" --directory "$1"
	echo user:x:1000:1000::/home/user:/bin/sh >>"$1/etc/passwd"
	echo user:x:1000: >>"$1/etc/group"
}

# sandbox ROOT [OPTION...] -- COMMAND...
#
# Runs COMMAND as an ordinary user in the read-only folder ROOT, with no network but its own loopback
# and no way to make a user namespace. OPTIONs are bwrap's. Whatever COMMAND leaves running is ended.
sandbox() {
	local ordinary=()
	# A sandbox that root makes would still own root's files.
	((EUID != 0)) || ordinary=(setpriv --reuid=65534 --regid=65534 --clear-groups)
	"${ordinary[@]}" bwrap --unshare-all --unshare-user --disable-userns --die-with-parent --uid 1000 --gid 1000 \
		--ro-bind "$1" / --proc /proc --ro-bind /sys /sys --dev /dev --dev-bind-try /dev/kvm /dev/kvm \
		--bind "$work/home" /home/user --bind "$work/tmp" /tmp --chdir /home/user \
		--clearenv --setenv HOME /home/user --setenv PATH /usr/bin:/bin "${@:2}" </dev/null
}

# expect PATTERN COMMAND...: COMMAND must succeed, and print a line that matches PATTERN.
expect() {
	"${@:2}" &>"$work/output" || die "this has failed: ${*:2}"$'\n'"$(<"$work/output")"
	grep -qE -- "$1" "$work/output" || die "expected \"$1\" in:"$'\n'"$(<"$work/output")"
}

# refused PATTERN COMMAND...: COMMAND must fail, and print a line that matches PATTERN.
refused() {
	expect "$1" fails "${@:2}"
}

fails() {
	! "$@"
}

# run_tests TEST...: runs each of these functions whose name holds $ONLY.
run_tests() {
	local test
	for test; do
		[[ $test == *"${ONLY:-}"* ]] || continue
		echo "==> ${test//_/ }"
		"$test"
	done
}
