// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Posting, completing and draining. */
#include "scenario.h"

int connected(void)
{
	struct ib_rdma_wr write = {
		.wr = { .wr_id = 4, .opcode = IB_WR_RDMA_WRITE, .num_sge = 1 },
		.remote_addr = bus + HALF,
		.rkey = pd->local_dma_lkey,
	};
	const struct ib_send_wr *refused;

	CHECK(!make_qp(IB_QPT_RC, cq));
	/* Enough rounds for every ring to wrap. */
	for (u32 round = 0; round < 20 * DEPTH; round++) {
		u32 length = round % 2 ? round % 65 : HALF - round;

		get_random_bytes(buffer, HALF);
		CHECK(!receive(1));
		CHECK(!send(2, length, IB_SEND_SIGNALED | (round % 2 ? IB_SEND_INLINE : 0)));
		CHECK(arrives(1, length, 0));
		CHECK(completes(2, IB_WC_SUCCESS) && wc.opcode == IB_WC_SEND);
	}
	CHECK(send(3, 65, IB_SEND_INLINE) == -EINVAL);
	write.wr.opcode = IB_WR_MASKED_ATOMIC_FETCH_AND_ADD;
	write.wr.sg_list = &(struct ib_sge){ bus, 8, pd->local_dma_lkey };
	CHECK(ib_post_send(qp, &write.wr, &refused) == -EOPNOTSUPP && refused == &write.wr);

	/* The DMA key covers all memory, so it must not work as an R_Key. */
	memset(buffer + HALF, 0, HALF);
	write.wr.opcode = IB_WR_RDMA_WRITE;
	CHECK(!ib_post_send(qp, &write.wr, NULL));
	CHECK(has_completion() && ib_poll_cq(cq, 1, &wc) == 1 && wc.status != IB_WC_SUCCESS);
	CHECK(!memchr_inv(buffer + HALF, 0, HALF));
	CHECK(PTR_ERR(device->ops.get_dma_mr(pd, IB_ACCESS_REMOTE_READ)) == -EOPNOTSUPP);
	CHECK(ib_resize_cq(cq, 4 * DEPTH) == -EOPNOTSUPP);
	return 0;
}

int datagrams(void)
{
	CHECK(!make_qp(IB_QPT_UD, cq));
	MAKE(ah, rdma_create_ah(pd, &path, 0));
	get_random_bytes(buffer, HALF);
	CHECK(!receive(1) && !send(2, 1000, 0));
	CHECK(arrives(1, 1000, GRH));
	CHECK(wc.src_qp == qp->qp_num && wc.wc_flags & IB_WC_GRH);
	CHECK(wc.wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE && wc.network_hdr_type == RDMA_NETWORK_IPV4);
	CHECK(wc.wc_flags & IB_WC_WITH_SMAC && ether_addr_equal_unaligned(wc.smac, path.roce.dmac));
	return 0;
}

/* Resetting or destroying a queue pair removes its completions from the CQ. */
int stale_completions(void)
{
	CHECK(!make_qp(IB_QPT_RC, cq));
	for (int i = 0; i < DEPTH; i++)
		CHECK(!receive(1));
	CHECK(receive(1) == -ENOMEM);
	CHECK(!move_to(IB_QPS_ERR) && has_completion() && !move_to(IB_QPS_RESET));
	CHECK(!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS));
	CHECK(receive(2) == -EINVAL && send(2, 0, 0) == -EINVAL);

	CHECK(!start() && !receive(3) && !send(4, 1, IB_SEND_SIGNALED));
	CHECK(arrives(3, 1, 0) && has_completion());
	destroy_qp();
	CHECK(!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS));
	return 0;
}

int shared_receives(void)
{
	struct ib_srq_attr attr = { .srq_limit = DEPTH };

	CHECK(!make_srq() && !make_qp(IB_QPT_RC, cq));
	for (int i = 0; i < DEPTH; i++)
		CHECK(!receive(i));
	CHECK(receive(0) == -ENOMEM);
	CHECK(ib_post_recv(qp, &(struct ib_recv_wr){}, NULL) == -EINVAL);
	CHECK(ib_modify_srq(srq, &attr, IB_SRQ_MAX_WR) == -EOPNOTSUPP);
	CHECK(!ib_modify_srq(srq, &attr, IB_SRQ_LIMIT));
	for (int i = 0; i < 5 * DEPTH; i++) {
		get_random_bytes(buffer, HALF);
		CHECK(!send(0, 100 + i, IB_SEND_SIGNALED) && arrives(i, 100 + i, 0));
		CHECK(completes(0, IB_WC_SUCCESS) && !receive(DEPTH + i));
	}
	CHECK(wait_for_completion_timeout(&ran_low, PATIENCE) && !completion_done(&ran_low));
	CHECK(!ib_query_srq(srq, &attr) && attr.max_wr == DEPTH && attr.srq_limit == 0);

	/*
	 * A completion that is removed with its queue pair frees its SRQ entry, as if it had been
	 * polled.
	 */
	CHECK(!send(0, 1, 0) && has_completion() && receive(0) == -ENOMEM);
	CHECK(!move_to(IB_QPS_RESET) && !receive(0) && !start());
	CHECK(!send(0, 1, 0) && has_completion() && !move_to(IB_QPS_ERR));
	CHECK(wait_for_completion_timeout(&last_wqe, PATIENCE));
	destroy_qp();
	CHECK(!receive(0) && receive(0) == -ENOMEM);
	return 0;
}

/*
 * The RDMA core treats one group with two LIDs as two attachments, and the driver must cope with
 * that.
 */
int multicast(void)
{
	union ib_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

	CHECK(!make_qp(IB_QPT_UD, cq));
	CHECK(ib_detach_mcast(qp, &group, 0) == -EINVAL);
	CHECK(!ib_attach_mcast(qp, &group, 0) && !ib_attach_mcast(qp, &group, 1));
	CHECK(!ib_detach_mcast(qp, &group, 0) && !ib_detach_mcast(qp, &group, 1));
	CHECK(ib_detach_mcast(qp, &group, 0) == -EINVAL);
	return 0;
}

static void count_flush(struct ib_cq *queue, struct ib_wc *completion)
{
	atomic_add(completion->status == IB_WC_WR_FLUSH_ERR, queue->cq_context);
}

/*
 * Makes a queue pair with one receive posted, calls `meanwhile`, and then drains the queue pair as
 * storage drivers do.
 */
static int drain(enum ib_qp_type type, enum ib_poll_context poller, int (*meanwhile)(void))
{
	struct ib_cqe counted = { .done = count_flush };
	atomic_t flushed = ATOMIC_INIT(0);
	struct ib_cq *polled;
	int error;

	MAKE(polled, ib_alloc_cq(device, &flushed, 2 * DEPTH, 0, poller));
	error = make_qp(type, polled) ?: receive((uintptr_t)&counted) ?: meanwhile ? meanwhile() : 0;
	if (qp)
		ib_drain_qp(qp);
	destroy_qp();
	ib_free_cq(polled);
	CHECK(!error && atomic_read(&flushed) == 1);
	return 0;
}

int draining(void)
{
	return drain(IB_QPT_RC, IB_POLL_SOFTIRQ, NULL) ?: drain(IB_QPT_RC, IB_POLL_DIRECT, NULL) ?:
	       drain(IB_QPT_UD, IB_POLL_WORKQUEUE, NULL);
}

/* Leaks the CQ, as a faulty consumer would. */
int leaking(void)
{
	cq = NULL;
	return 0;
}

static int await_death(void)
{
	pr_info("waiting for the device to die\n");
	CHECK(wait_for_completion_timeout(&died, PATIENCE));
	return 0;
}

int dead_device(void)
{
	CHECK(!drain(IB_QPT_RC, IB_POLL_WORKQUEUE, await_death));
	CHECK(PTR_ERR(ib_alloc_cq(device, NULL, 1, 0, IB_POLL_DIRECT)) == -ENODEV);
	return 0;
}

int dead_device_with_srq(void)
{
	CHECK(!make_srq() && !make_qp(IB_QPT_RC, cq) && !await_death());
	CHECK(wait_for_completion_timeout(&last_wqe, PATIENCE));
	return 0;
}
