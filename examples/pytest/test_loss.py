# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Moves checked data by RDMA over a lossy link. docs/python.md says how to run it."""

ROUNDS = 50
SIZE = 60_000


def test_data_arrives_intact_over_a_lossy_link(lab):
    client, server = lab.guests
    server.start("rping", "-s", "-S", SIZE).wait_for_rdma_cm(7174)
    lab.fault(server, loss="1%", seed=7)

    # In each round the server reads the client's buffer and writes it back, both by RDMA. With -V,
    # the client fails if what comes back differs.
    client.run("rping", "-c", "-a", server.address, "-V", "-S", SIZE, "-C", ROUNDS)

    assert server.rdma_bytes().received >= ROUNDS * SIZE
    assert client.rdma_bytes().received >= ROUNDS * SIZE
    assert lab.counters(server).drops["fault_loss"] > 0
    assert server.counters()["retransmissions"] > 0
