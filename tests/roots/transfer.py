# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What transfer.c does, with pyverbs. It refuses to run outside a virtual environment."""

import errno
import socket
import sys
import time

from pyverbs.cmid import CMID, AddrInfo
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QPCap, QPInitAttr

# The module that names these two differs between releases of pyverbs.
RDMA_PS_TCP = 0x106
RAI_PASSIVE = 1

SIZE = 1 << 20
DATA = (bytes(range(251)) * (SIZE // 251 + 1))[:SIZE]


def endpoint(**address):
    queues = QPInitAttr(cap=QPCap(max_send_wr=1, max_recv_wr=1), sq_sig_all=1)
    return CMID(creator=AddrInfo(port_space=RDMA_PS_TCP, **address), qp_init_attr=queues)


def send_to(host):
    while True:
        connection = endpoint(dst=socket.gethostbyname(host), dst_service="7471")
        try:
            connection.connect()
            break
        except PyverbsRDMAError as error:
            if error.error_code != errno.ECONNREFUSED:
                raise
            time.sleep(0.1)
    region = connection.reg_msgs(SIZE)
    region.write(DATA, SIZE)
    connection.post_send(region, flags=0)
    assert connection.get_send_comp().status == 0
    print("sent")


def receive():
    listener = endpoint(src="0.0.0.0", src_service="7471", flags=RAI_PASSIVE)
    listener.listen()
    connection = listener.get_request()
    region = connection.reg_msgs(SIZE)
    connection.post_recv(region)
    connection.accept()
    assert connection.get_recv_comp().status == 0
    assert region.read(SIZE, 0) == DATA
    print("intact")


assert sys.prefix != sys.base_prefix
if len(sys.argv) > 1:
    send_to(sys.argv[1])
else:
    receive()
