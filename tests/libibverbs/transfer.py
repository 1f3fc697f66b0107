# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""transfer.py mooncake|nixl ADDRESS [TARGET]

Without TARGET, offers a buffer. With it, reads that buffer and then overwrites it. Each side checks
the bytes that it has received.
"""

import ctypes
import random
import sys
import time
from multiprocessing.connection import Client, Listener

PORT = 18700
LENGTH = 8 << 20


class Mooncake:
    def __init__(self, host, address):
        from mooncake.engine import TransferEngine

        self.engine, self.address = TransferEngine(), address
        assert self.engine.initialize(host, "P2PHANDSHAKE", "rdma", "") == 0
        assert self.engine.register_memory(address, LENGTH) == 0
        self.card = f"{host}:{self.engine.get_rpc_port()}"

    def meet(self, card):
        self.peer = card

    def transfer(self, operation, remote):
        move = getattr(self.engine, f"transfer_sync_{operation}")
        assert move(self.peer, self.address, remote, LENGTH) == 0


class Nixl:
    def __init__(self, host, address):
        from nixl_cu12 import nixl_agent

        self.agent, self.address = nixl_agent(host), address
        assert self.agent.register_memory([(address, LENGTH, 0, "")], "DRAM")
        self.card = self.agent.get_agent_metadata()

    def meet(self, card):
        self.peer = self.agent.add_remote_agent(card)

    def transfer(self, operation, remote):
        ends = [
            self.agent.get_xfer_descs([(it, LENGTH, 0)], "DRAM") for it in (self.address, remote)
        ]
        request = self.agent.initialize_xfer(operation.upper(), *ends, self.peer)
        state = self.agent.transfer(request)
        while state == "PROC":
            time.sleep(0.01)
            state = self.agent.check_xfer_state(request)
        assert state == "DONE", state


def main(name, host, target=None):
    offered, written = (random.Random(seed).randbytes(LENGTH) for seed in (1, 2))
    buffer = ctypes.create_string_buffer(LENGTH)
    address = ctypes.addressof(buffer)
    engine = {"mooncake": Mooncake, "nixl": Nixl}[name](host, address)
    if target is None:
        buffer.raw = offered
        peer = Listener(("", PORT)).accept()
        peer.send((engine.card, address))
        assert peer.recv() == "written"
        assert buffer.raw == written
        peer.send("checked")
    else:
        peer = Client((target, PORT))
        card, remote = peer.recv()
        engine.meet(card)
        engine.transfer("read", remote)
        assert buffer.raw == offered
        buffer.raw = written
        engine.transfer("write", remote)
        peer.send("written")
        assert peer.recv() == "checked"
    print("the data is right")


main(*sys.argv[1:])
