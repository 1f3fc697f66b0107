# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""two_libraries.py LIBRARY...

Loads several copies of libibverbs, and then makes and destroys objects through each.
"""

import sys
from ctypes import CDLL, POINTER, c_void_p


def make(function, *arguments):
    function.restype = c_void_p
    address = function(*arguments)
    assert address, function.__name__
    return c_void_p(address)


libraries = [CDLL(path) for path in sys.argv[1:]]
contexts = []
for verbs in libraries:
    verbs.ibv_get_device_list.restype = POINTER(c_void_p)
    device = verbs.ibv_get_device_list(None)[0]
    assert device, f"{verbs} lists no device"
    contexts.append(make(verbs.ibv_open_device, c_void_p(device)))
for verbs, context in zip(libraries, contexts):
    pd = make(verbs.ibv_alloc_pd, context)
    cq = make(verbs.ibv_create_cq, context, 8, None, None, 0)
    assert verbs.ibv_resize_cq(cq, 100) == 0
    assert verbs.ibv_destroy_cq(cq) == 0
    assert verbs.ibv_dealloc_pd(pd) == 0
    assert verbs.ibv_close_device(context) == 0
print(len(libraries), "libraries work")
