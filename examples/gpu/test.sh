#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Runs in vm-a: writes a text from its GPU into vm-b's, and fails unless vm-b finds it there.
set -eu
gpudirect=$(dirname "$0")/gpudirect

ssh -n vm-b timeout 60 "$gpudirect" >/tmp/found &
ssh -n vm-b 'timeout 60 sh -c "until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done"'
"$gpudirect" vm-b 'Hello from GPU to GPU'
wait $!
grep -x 'Hello from GPU to GPU' /tmp/found
