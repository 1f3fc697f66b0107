# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash
#
# What the build scripts share: the paths of the checkout and the cache, and the making of cache
# entries.

set -euo pipefail
shopt -s inherit_errexit
# With CDPATH set, cd may go to another folder, and prints its path.
unset CDPATH

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# The XDG specification says to ignore a relative path.
[[ ${XDG_CACHE_HOME:-} == /* ]] || XDG_CACHE_HOME=${HOME:?set it, or XDG_CACHE_HOME}/.cache
cache=$XDG_CACHE_HOME/cnuas
# The manifest cannot hold a control character, and tar and mke2fs treat \ and ? in a path
# specially.
[[ $top$cache != *[[:cntrl:]]* ]] || die "the paths of the checkout and the cache may hold no control character"
[[ $cache != *[\\?]* ]] || die "the cache's path may hold no \\ or ?; set XDG_CACHE_HOME to another folder"

# Prints a short hash of standard input.
digest() {
	sha256sum | cut -c1-16
}

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# debian_root SUITE [OPTION...]
#
# Prints a new Debian root as a tarball. The keyring is given explicitly, because the host's apt may
# not trust Debian's keys; Ubuntu's does not.
debian_root() {
	mmdebstrap --variant=apt --format=tar --keyring=$debian_keyring --skip=check/signed-by "${@:2}" "$1" -
}

# defer SIGNAL...: on one of these signals, this shell waits for its running command to end, and
# only then dies of the signal.
defer() {
	local signal
	for signal; do
		# shellcheck disable=SC2064 # The signal's name is meant to be expanded now.
		trap "trap - $signal; kill -s $signal \$BASHPID" "$signal"
	done
}

# Copies a step's output to the log $1, and prints the latest line every 30 s to show that the step
# is alive.
#
# It ignores signals, so it ends only when all of the step's processes have closed their output.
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

# Prints the kernel's count of processes that the OOM killer has killed.
memory_kills() {
	grep -s '^oom_kill ' /proc/vmstat || true
}

# cached NAME DESCRIPTION DURATION FUNCTION
#
# Prints the path of the cache entry NAME, and builds it first if it is missing. FUNCTION gets an
# empty folder to fill. The folder is renamed to NAME only when FUNCTION has succeeded.
cached() {
	local entry=$cache/$1
	[[ -d $entry ]] || make_entry "$@" >&2
	printf '%s\n' "$entry"
}

make_entry() (
	entry=$cache/$1 partial=$cache/$1.partial log=$cache/logs/$1.log start=$SECONDS
	mkdir -p "$cache/logs" "$cache/locks"
	# Let bash pick a descriptor from 10 up. Debian 13's mmdebstrap fails unless enough below 10
	# are free.
	exec {lock}>"$cache/locks/$1"
	if ! flock --nonblock "$lock"; then
		echo "==> Waiting for another build of $2"
		flock "$lock"
	fi
	[[ ! -d $entry ]] || exit 0

	echo "==> Building $2 (about $3); the log is $log"
	# After a signal, wait for the step before removing its folder, since it may still write
	# there. Ignore signals during the removal, so that a second Ctrl-C leaves nothing behind.
	trap 'trap "" HUP INT TERM; rm -rf "$partial"' EXIT
	defer HUP INT TERM
	rm -rf "$partial"
	mkdir "$partial"
	kills=$(memory_kills)
	# Do not test the step with `if` or `||`: bash would then ignore errexit inside it.
	set +e
	(
		set -e
		"$4" "$partial"
	) 2>&1 </dev/null | follow "$log"
	work=${PIPESTATUS[0]} logging=${PIPESTATUS[1]}
	set -e
	if ((work != 0 || logging != 0)); then
		# Add the final newline ourselves, since a full disk cuts the log off in mid-line.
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
