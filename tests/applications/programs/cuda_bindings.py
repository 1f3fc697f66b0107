# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""NVIDIA's cuda-bindings on a CnuasGPU.

cuda_bindings.py                 allocates and copies, and is refused a kernel
cuda_bindings.py receive         also receives into exported GPU memory, by RDMA
cuda_bindings.py send RECEIVER   also sends from exported GPU memory
"""

import os
import random
import subprocess
import sys
from pathlib import Path

from cuda.bindings import driver as cuda

NOT_SUPPORTED = cuda.CUresult.CUDA_ERROR_NOT_SUPPORTED
DMA_BUF = cuda.CUmemRangeHandleType.CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
# The message lies inside its allocation, between two margins.
MARGIN = 3 * 4096
SIZE = 4 << 20
TOTAL = MARGIN + SIZE + MARGIN
MESSAGE = random.Random(1).randbytes(SIZE)


def must(outcome):
    status, *results = outcome
    assert status == cuda.CUresult.CUDA_SUCCESS, status
    return results[0] if results else None


def read(address, size):
    contents = bytearray(size)
    must(cuda.cuMemcpyDtoH(contents, address, size))
    return contents


def allocate():
    base = int(must(cuda.cuMemAlloc(TOTAL)))
    must(cuda.cuMemsetD8(base, 0xEE, TOTAL))
    return base


def check_holds_message(base):
    assert read(base, TOTAL) == b"\xee" * MARGIN + MESSAGE + b"\xee" * MARGIN, "the data is wrong"


def copy_on_a_stream():
    first, second = allocate(), allocate()
    stream = must(cuda.cuStreamCreate(0))
    must(cuda.cuMemcpyHtoDAsync(first, MESSAGE, SIZE, stream))
    must(cuda.cuMemcpyDtoDAsync(second + MARGIN, first, SIZE, stream))
    must(cuda.cuStreamSynchronize(stream))
    check_holds_message(second)

    memory_type = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    found = must(cuda.cuPointerGetAttribute(memory_type, second + 1))
    assert found == cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE, found
    must(cuda.cuMemFree(first))
    must(cuda.cuMemFree(second))
    print("the copies are right")


def try_a_kernel():
    assert cuda.cuModuleLoadData(b".version 8.0\0")[0] == NOT_SUPPORTED
    assert cuda.cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)[0] == NOT_SUPPORTED
    print("a kernel gives:", must(cuda.cuGetErrorString(NOT_SUPPORTED)).decode())


def try_an_export(device):
    attribute = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED
    is_supported = must(cuda.cuDeviceGetAttribute(attribute, device))
    status, _ = cuda.cuMemGetHandleForAddressRange(allocate(), SIZE, DMA_BUF, 0)
    assert status == (cuda.CUresult.CUDA_SUCCESS if is_supported else NOT_SUPPORTED), status
    print("an export gives:", status.name)


def transfer(receiver):
    base = allocate()
    if receiver:
        must(cuda.cuMemcpyHtoD(base + MARGIN, MESSAGE, SIZE))
    fd = int(must(cuda.cuMemGetHandleForAddressRange(base + MARGIN, SIZE, DMA_BUF, 0)))
    program = Path(__file__).with_name("dmabuf_send")
    subprocess.run([program, str(fd), str(SIZE), *receiver], pass_fds=[fd], check=True)
    os.close(fd)
    check_holds_message(base)
    print("the exported memory holds the message")


def main():
    must(cuda.cuInit(0))
    device = must(cuda.cuDeviceGet(0))
    print("device 0 is", must(cuda.cuDeviceGetName(64, device)).split(b"\0")[0].decode())
    context = must(cuda.cuCtxCreate(None, 0, device))
    copy_on_a_stream()
    try_a_kernel()
    try_an_export(device)
    if len(sys.argv) > 1:
        transfer(sys.argv[2:])
    must(cuda.cuCtxDestroy(context))


main()
