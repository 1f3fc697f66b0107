// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Fast registration, invalidation, and the atomics that need a remote key. */
#include "scenario.h"

/* Registers the buffer's second half from `offset` on, under a new key, as storage drivers do. */
static int fast_register(u32 offset, int access)
{
	struct ib_reg_wr request = {
		.wr = { .wr_id = 5, .opcode = IB_WR_REG_MR, .send_flags = IB_SEND_SIGNALED },
		.mr = mr,
		.access = IB_ACCESS_LOCAL_WRITE | access,
	};
	struct scatterlist pages[2];

	/* Map the second page first, so that the device cannot treat the memory as contiguous. */
	sg_init_table(pages, 2);
	sg_dma_address(&pages[0]) = bus + HALF + PAGE_SIZE + offset;
	sg_dma_len(&pages[0]) = PAGE_SIZE - offset;
	sg_dma_address(&pages[1]) = bus + HALF;
	sg_dma_len(&pages[1]) = PAGE_SIZE;
	CHECK(ib_map_mr_sg(mr, pages, 2, NULL, PAGE_SIZE) == 2 && mr->length == HALF - offset);
	/* Change the iova's upper half, as NFS does: it puts its transaction id there. */
	mr->iova += 77ull << 32;
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	request.key = mr->rkey;
	CHECK(!ib_post_send(qp, &request.wr, NULL));
	CHECK(completes(5, IB_WC_SUCCESS) && wc.opcode == IB_WC_REG_MR);
	return 0;
}

/* Posts a request for the whole region, with the buffer's first half as its local memory. */
static int on_region(enum ib_wr_opcode opcode)
{
	struct ib_rdma_wr request = {
		.wr = {
			.wr_id = 6,
			.opcode = opcode,
			.ex.invalidate_rkey = mr->rkey,
			.send_flags = IB_SEND_SIGNALED,
			.sg_list = &(struct ib_sge){ bus, mr->length, pd->local_dma_lkey },
			.num_sge = opcode != IB_WR_LOCAL_INV,
		},
		.remote_addr = mr->iova,
		.rkey = mr->rkey,
	};

	return ib_post_send(qp, &request.wr, NULL);
}

static bool matches_region(u32 offset)
{
	return !memcmp(buffer, buffer + HALF + PAGE_SIZE + offset, PAGE_SIZE - offset) &&
	       !memcmp(buffer + PAGE_SIZE - offset, buffer + HALF, PAGE_SIZE);
}

/*
 * Checks that the region's key no longer works. The attempt fails the queue pair, so this restarts
 * it.
 */
static int is_invalid(void)
{
	memset(buffer + HALF, 0, HALF);
	CHECK(!on_region(IB_WR_RDMA_WRITE));
	CHECK(has_completion() && ib_poll_cq(cq, 1, &wc) == 1 && wc.status != IB_WC_SUCCESS);
	CHECK(!memchr_inv(buffer + HALF, 0, HALF));
	return move_to(IB_QPS_RESET) ?: start();
}

int fast_registration(void)
{
	u32 most = device->attrs.max_fast_reg_page_list_len;
	struct scatterlist too_long;

	CHECK(PTR_ERR(ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, most + 1)) == -EINVAL);
	CHECK(PTR_ERR(ib_alloc_mr(pd, IB_MR_TYPE_SG_GAPS, 1)) == -EOPNOTSUPP);
	MAKE(mr, ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, most));
	sg_init_table(&too_long, 1);
	sg_dma_address(&too_long) = bus;
	sg_dma_len(&too_long) = (most + 1) * PAGE_SIZE;
	CHECK(ib_map_mr_sg(mr, &too_long, 1, NULL, PAGE_SIZE) < 1);
	CHECK(!make_qp(IB_QPT_RC, cq));

	/* Enough rounds for the key's 8-bit tag to wrap. */
	for (u32 offset = 0; offset < 260; offset++) {
		CHECK(!fast_register(offset, REMOTE));
		get_random_bytes(buffer, 2 * HALF);
		CHECK(!on_region(offset % 2 ? IB_WR_RDMA_WRITE : IB_WR_RDMA_READ));
		CHECK(completes(6, IB_WC_SUCCESS) && matches_region(offset));
		CHECK(!on_region(IB_WR_LOCAL_INV));
		CHECK(completes(6, IB_WC_SUCCESS) && wc.opcode == IB_WC_LOCAL_INV);
	}
	CHECK(!is_invalid());

	CHECK(!fast_register(0, REMOTE) && !receive(1) && !on_region(IB_WR_SEND_WITH_INV));
	CHECK(completes(1, IB_WC_SUCCESS) && wc.wc_flags & IB_WC_WITH_INVALIDATE);
	CHECK(wc.ex.invalidate_rkey == mr->rkey && completes(6, IB_WC_SUCCESS));
	CHECK(!is_invalid());

	/* Leave the region registered, so that it is destroyed in that state. */
	return fast_register(0, IB_ACCESS_REMOTE_READ) ?: is_invalid();
}

/* Runs an atomic on the region's first word. Returns whether it found `before` and left `after`. */
static bool changes(enum ib_wr_opcode opcode, u64 operand, u64 swap, u64 before, u64 after)
{
	struct ib_atomic_wr request = {
		.wr = {
			.wr_id = 7,
			.opcode = opcode,
			.send_flags = IB_SEND_SIGNALED,
			.sg_list = &(struct ib_sge){ bus, sizeof(u64), pd->local_dma_lkey },
			.num_sge = 1,
		},
		.remote_addr = mr->iova,
		.rkey = mr->rkey,
		.compare_add = operand,
		.swap = swap,
	};

	return !ib_post_send(qp, &request.wr, NULL) && completes(7, IB_WC_SUCCESS) &&
	       *(u64 *)buffer == before && *(u64 *)(buffer + HALF + PAGE_SIZE) == after;
}

int atomics(void)
{
	MAKE(mr, ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 2));
	CHECK(!make_qp(IB_QPT_RC, cq) && !fast_register(0, REMOTE));
	CHECK(changes(IB_WR_ATOMIC_FETCH_AND_ADD, 5, 0, 0, 5) && wc.opcode == IB_WC_FETCH_ADD);
	CHECK(changes(IB_WR_ATOMIC_CMP_AND_SWP, 4, 9, 5, 5) && wc.opcode == IB_WC_COMP_SWAP);
	CHECK(changes(IB_WR_ATOMIC_CMP_AND_SWP, 5, U64_MAX, 5, U64_MAX));
	CHECK(changes(IB_WR_ATOMIC_FETCH_AND_ADD, 3, 0, U64_MAX, 2));
	return 0;
}

/* Posts a flush or an atomic write for the region's first `length` bytes. */
static int place(enum ib_wr_opcode opcode, u64 value, u32 length, int flags)
{
	struct ib_rdma_wr request = {
		.wr = {
			.wr_id = 8,
			.opcode = opcode,
			.send_flags = IB_SEND_SIGNALED | flags,
			.sg_list = &(struct ib_sge){ (uintptr_t)&value, length },
			.num_sge = 1,
		},
		.remote_addr = mr->iova,
		.rkey = mr->rkey,
	};

	return ib_post_send(qp, &request.wr, NULL);
}

/* The device advertises flush and atomic write, so kernel consumers must be able to post them. */
int placement(void)
{
	const u64 both = IB_DEVICE_ATOMIC_WRITE | IB_DEVICE_FLUSH_GLOBAL, value = 0x1122334455667788;

	CHECK((device->attrs.device_cap_flags & both) == both);
	MAKE(mr, ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 2));
	CHECK(!make_qp(IB_QPT_RC, cq) && !fast_register(0, REMOTE));
	CHECK(place(IB_WR_ATOMIC_WRITE, value, 8, 0) == -EINVAL);
	CHECK(place(IB_WR_ATOMIC_WRITE, value, 7, IB_SEND_INLINE) == -EINVAL);
	CHECK(!place(IB_WR_ATOMIC_WRITE, value, 8, IB_SEND_INLINE));
	CHECK(completes(8, IB_WC_SUCCESS) && wc.opcode == IB_WC_ATOMIC_WRITE);
	CHECK(*(u64 *)(buffer + HALF + PAGE_SIZE) == value);

	CHECK(!place(IB_WR_FLUSH, 0, HALF, 0));
	CHECK(completes(8, IB_WC_SUCCESS) && wc.opcode == IB_WC_FLUSH);
	CHECK(!place(IB_WR_FLUSH, 0, HALF + 1, 0));
	CHECK(has_completion() && ib_poll_cq(cq, 1, &wc) == 1 && wc.status != IB_WC_SUCCESS);
	return 0;
}
