/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * libcnuaspeermem: lets an RDMA adapter read and write a CnuasGPU's memory
 * directly (GPUDirect RDMA).
 *
 * ibv_reg_mr() refuses a device pointer, as it does with a real GPU that has no
 * peer-memory module. The way in is a dma-buf, which this library makes and
 * registers in one call.
 *
 * The library is not linked with libibverbs. It calls the copy that made the
 * protection domain, which must be a shared library of rdma-core 34 or later.
 *
 * Errors are errno values, as in the verbs. Those of the verbs can occur too.
 *
 *   EINVAL      A size is zero, or an argument is NULL.
 *   EFAULT      The range does not lie within one allocation of device memory.
 *   EOPNOTSUPP  The GPU is held inside the process (see <cnuasdev.h>), or the
 *               adapter or its libibverbs takes no dma-buf.
 *   ENODEV      There is no such GPU, or it was removed or reset.
 */
#ifndef CNUASPEERMEM_H
#define CNUASPEERMEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_mr;
struct ibv_pd;

/*
 * Like ibv_reg_mr(), for `size` bytes of device memory at any alignment. It
 * returns NULL and sets errno if it fails. Work requests, local and remote,
 * name the memory by its device pointers, and mr->addr is `pointer`.
 *
 * The adapter knows nothing of streams. Wait for a kernel before posting a
 * request for its result, and for a completion before launching one on its data.
 *
 * If the allocation is freed first, its memory is not reused until the region
 * has been deregistered.
 */
struct ibv_mr *cnuaspeermem_reg_mr(struct ibv_pd *pd, void *pointer, size_t size, int access);

/* Returns 0 or an error. It does the same as ibv_dereg_mr(), which may be used instead. */
int cnuaspeermem_dereg_mr(struct ibv_mr *mr);

/*
 * For a library that takes a dma-buf, such as libfabric. Makes one that holds
 * the range, which starts *offset bytes into it. Returns 0 or an error. The
 * caller closes *fd.
 */
int cnuaspeermem_get_dmabuf(void *pointer, size_t size, int *fd, uint64_t *offset);

/*
 * Returns 0 if the adapter of `pd` can reach the memory of GPU `device`, or else
 * the error that says why not. If `pd` is NULL, it only asks whether the GPU has
 * dma-bufs. It tries with a page, so it waits for the process's work on that GPU.
 */
int cnuaspeermem_probe(struct ibv_pd *pd, int device);

#ifdef __cplusplus
}
#endif

#endif
