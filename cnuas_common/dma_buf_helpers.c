// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* The wrappers for dma_resv.rs. The helpers.c of a module that uses dma-bufs includes this file. */

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>

int rust_helper_dma_resv_lock(struct dma_resv *reservation, struct ww_acquire_ctx *context)
{
	return dma_resv_lock(reservation, context);
}

void rust_helper_dma_resv_unlock(struct dma_resv *reservation)
{
	dma_resv_unlock(reservation);
}
