#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Runs in vm-a: sends a message to vm-b, and fails unless vm-b prints it.
set -eu
hello=$(dirname "$0")/hello

ssh -n vm-b timeout 60 "$hello" >/tmp/heard &
ssh -n vm-b 'timeout 60 sh -c "until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done"'
"$hello" vm-b 'Hello over RDMA'
wait $!
grep -x 'Hello over RDMA' /tmp/heard
