# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# sh -c SCRIPT CNUAS FOLDER
#
# Waits until standard input is closed. Then takes down every lab in CNUAS_RUN_DIR with the command
# CNUAS, and removes FOLDER.
read -r _
for lab in "$CNUAS_RUN_DIR"/*; do
	[ ! -e "$lab" ] || timeout 60 "$0" --lab "${lab##*.}" lab down
done
rm -rf "$1"
