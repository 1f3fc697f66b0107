# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""GPUs, on a real lab."""

import pytest

import cnuas

pytestmark = pytest.mark.cnuas(nodes=1, gpus=2, gpu_memory="1G")


def test_gpus_are_listed_and_a_reset_notices_their_loss(lab):
    [guest] = lab.guests
    listed = [(gpu.guest, gpu.index, gpu.memory_bytes, gpu.processes) for gpu in guest.gpus()]
    assert listed == [("vm-a", 0, 1 << 30, ()), ("vm-a", 1, 1 << 30, ())]
    guest.run("rmmod", "cnuasgpu")
    with pytest.raises(cnuas.Error, match=r"devices have changed.*cnuasgpu0"):
        lab.reset()


@pytest.mark.slow
def test_a_guest_starts_with_other_gpus(lab):
    [guest] = lab.guests
    guest.down()
    assert lab.gpus() == []
    guest.up(gpus=1, gpu_memory=64, gpu_compat=["cuda"])
    assert [gpu.memory_bytes for gpu in lab.gpus()] == [64 << 20]
    assert guest.run("printenv", "LD_LIBRARY_PATH").stdout == "/usr/lib/cnuas/cuda\n"
