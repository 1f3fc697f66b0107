# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash
#
# What the build scripts share: where things are, and the cache.

set -euo pipefail
shopt -s inherit_errexit
# With it, cd may go elsewhere, and prints where.
unset CDPATH

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# The XDG specification has a relative path ignored.
[[ ${XDG_CACHE_HOME:-} == /* ]] || XDG_CACHE_HOME=${HOME:?set it, or XDG_CACHE_HOME}/.cache
cache=$XDG_CACHE_HOME/cnuas
# The manifest cannot hold a control character, and tar and mke2fs give the other two a meaning.
[[ $top$cache != *[[:cntrl:]]* ]] || die "the paths of the checkout and the cache may hold no control character"
[[ $cache != *[\\?]* ]] || die "the cache's path may hold no \\ or ?; set XDG_CACHE_HOME to another folder"

# Prints a short hash of standard input.
digest() {
	sha256sum | cut -c1-16
}

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# debian_root SUITE [OPTION...]
#
# Prints a new Debian root as a tarball. The keyring is named because the host's own apt need not
# trust Debian, as Ubuntu's does not.
debian_root() {
	mmdebstrap --variant=apt --format=tar --keyring=$debian_keyring --skip=check/signed-by "${@:2}" "$1" -
}

# Makes this shell wait for the command that it runs, before it dies of one of these signals.
defer() {
	local signal
	for signal; do
		# shellcheck disable=SC2064 # The signal's name is meant to be expanded now.
		trap "trap - $signal; kill -s $signal \$BASHPID" "$signal"
	done
}

# Copies a step's output to the log $1, and shows now and then that the step is alive.
#
# It ignores signals, and so ends only when the last of the step's processes has.
follow() {
	trap '' HUP INT TERM
	tee --output-error=warn-nopipe "$1" | {
		local line last='' start=$SECONDS due=$((SECONDS + 30))
		while { read -rt 30 line && last=$line; } || (($? > 128)); do
			((SECONDS >= due)) || continue
			due=$((SECONDS + 30))
			printf '    %4d s  %.90s\n' $((SECONDS - start)) "$last" >&2
		done
	}
}

# How many processes the kernel has killed for want of memory.
memory_kills() {
	grep -s '^oom_kill ' /proc/vmstat || true
}

# cached NAME DESCRIPTION DURATION FUNCTION
#
# Prints the path of the cache entry NAME, after making it if it is missing. FUNCTION fills the
# empty folder that it is given, which gets its final name only once it is whole.
cached() {
	local entry=$cache/$1
	[[ -d $entry ]] || make_entry "$@" >&2
	printf '%s\n' "$entry"
}

make_entry() (
	entry=$cache/$1 partial=$cache/$1.partial log=$cache/logs/$1.log start=$SECONDS
	mkdir -p "$cache/logs" "$cache/locks"
	# Debian 13's mmdebstrap fails unless it finds enough descriptors below 10 free.
	exec {lock}>"$cache/locks/$1"
	if ! flock --nonblock "$lock"; then
		echo "==> Waiting for another build of $2"
		flock "$lock"
	fi
	[[ ! -d $entry ]] || exit 0

	echo "==> Building $2 (about $3); the log is $log"
	# Nothing is removed while the step may still write, and a second Ctrl-C leaves no remains.
	trap 'trap "" HUP INT TERM; rm -rf "$partial"' EXIT
	defer HUP INT TERM
	rm -rf "$partial"
	mkdir "$partial"
	kills=$(memory_kills)
	# As the operand of `if` or `||`, the step would run with errexit ignored.
	set +e
	(
		set -e
		"$4" "$partial"
	) 2>&1 </dev/null | follow "$log"
	work=${PIPESTATUS[0]} logging=${PIPESTATUS[1]}
	set -e
	if ((work != 0 || logging != 0)); then
		# A full disk ends the log in mid-line.
		printf '%s\n' "$(tail -n 25 "$log")"
		if ((logging != 0)) || grep -qE 'No space left|quota exceeded|enough free space|Wrote only' "$log"; then
			cause="a disk is full, and it needs a few GB in $cache and in ${TMPDIR:-/tmp}; "
		elif [[ $(memory_kills) != "$kills" ]]; then
			cause="the host ran out of memory, and killed a process; "
		elif grep -qE 'NO_PUBKEY|Missing key' "$log" && grep -q 'is not signed' "$log"; then
			cause="the host's debian-archive-keyring is too old, and must be 2023.3 or later; "
		fi
		die "could not build $2: ${cause:-}the whole log is $log"
	fi
	mv "$partial" "$entry"
	echo "    done in $((SECONDS - start)) s"
)
