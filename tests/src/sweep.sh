# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# sh -c SCRIPT CNUAS FOLDER
#
# Waits until its input is closed, then removes every lab in CNUAS_RUN_DIR, and FOLDER.
read -r _
for lab in "$CNUAS_RUN_DIR"/*; do
	[ ! -e "$lab" ] || timeout 60 "$0" --lab "${lab##*.}" lab down
done
rm -rf "$1"
