# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash
#
# What the build scripts share: where things are, and the cache.

set -euo pipefail
shopt -s inherit_errexit

# shellcheck disable=SC2034 # The scripts that source this use it.
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/cnuas

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

# Prints a short hash of standard input.
digest() {
	sha256sum | cut -c1-16
}

# Shows that the step which writes to the log $1 is alive, until it is killed.
heartbeat() {
	local start=$SECONDS
	while read -rt 30 <> <(:) || true; do
		printf '    %4d s  %.90s\n' $((SECONDS - start)) "$(tail -n 1 "$1")" >&2
	done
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
	exec 9>"$cache/locks/$1"
	if ! flock --nonblock 9; then
		echo "==> Waiting for another build of $2"
		flock 9
	fi
	[[ ! -d $entry ]] || exit 0

	echo "==> Building $2 (about $3); the log is $log"
	: >"$log"
	heartbeat "$log" 9>&- &
	trap 'kill $!; rm -rf "$partial"' EXIT
	rm -rf "$partial"
	mkdir "$partial"
	# As the operand of `if` or `||`, the step would run with errexit ignored.
	set +e
	(
		set -e
		"$4" "$partial"
	) >"$log" 2>&1 </dev/null
	status=$?
	set -e
	if ((status != 0)); then
		tail -n 25 "$log"
		die "could not build $2; the whole log is $log"
	fi
	mv "$partial" "$entry"
	echo "    done in $((SECONDS - start)) s"
)
