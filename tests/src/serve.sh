# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# sh -c SCRIPT CONDITION COMMAND
#
# Execs COMMAND, and prints "ready to serve" once CONDITION succeeds. Both are shell commands.
{
	until eval "$0" >/dev/null; do
		[ -d /proc/$$ ] || exit
		sleep 0.03
	done
	echo "ready to serve" >&2
} &
eval "exec $1"
