// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* CQ timestamps, resizing, overrun and completion vectors. Each scenario runs alone. */
#include "scenario.h"

/* A queue pair that is connected to itself, and whose sends complete on the CQ. */
static struct queues looped_on(struct node *node, struct ibv_cq *cq)
{
	struct settings settings = defaults;

	settings.depth = 256;
	settings.send_cq = cq;

	struct queues queues = queues_create(node, settings);

	queues_start(&queues);
	return queues;
}

/* Adds `count` completions to the send CQ, with ids from `first` on, and leaves them unpolled. */
static void fill(struct queues *queues, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++) {
		post_receive(queues, NULL, id);
		post_send(queues, empty_send(id));
		await(queues->recv_cq, id, IBV_WC_SUCCESS);
	}
	settle(queues->node);
}

static void drain(struct ibv_cq *cq, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++)
		await(cq, id, IBV_WC_SUCCESS);
}

static uint64_t device_clock(struct node *node)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	MUST(ibv_query_rt_values_ex(node->context, &values));
	CHECK_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return nanoseconds(values.raw_clock);
}

SCENARIO(timestamps)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = 16,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_QP_NUM,
	};
	struct ibv_cq_ex *cq = MADE(ibv_create_cq_ex(node->context, &init));
	struct queues queues = looped_on(node, ibv_cq_ex_to_cq(cq));
	struct ibv_poll_cq_attr poll = {};
	uint64_t readings[5];

	CHECK_EQ(ibv_start_poll(cq, &poll), ENOENT);
	step("each stamp is between the readings around its request, though it is polled later");
	for (size_t id = 0; id < ARRAY_SIZE(readings); id++) {
		if (id)
			fill(&queues, id, 1);
		readings[id] = device_clock(node);
	}
	MUST(ibv_start_poll(cq, &poll));
	for (size_t id = 1; id < ARRAY_SIZE(readings); id++) {
		uint64_t stamp = ibv_wc_read_completion_ts(cq);

		CHECK_EQ(cq->wr_id, id);
		CHECK_EQ(cq->status, IBV_WC_SUCCESS);
		CHECK_EQ(ibv_wc_read_opcode(cq), IBV_WC_SEND);
		CHECK_EQ(ibv_wc_read_qp_num(cq), queues.qp->qp_num);
		if (stamp < readings[id - 1] || stamp > readings[id])
			FAIL("%lu is not between %lu and %lu", stamp, readings[id - 1],
			     readings[id]);
		CHECK_EQ(ibv_next_poll(cq), id + 1 < ARRAY_SIZE(readings) ? 0 : ENOENT);
	}
	ibv_end_poll(cq);
	queues_destroy(&queues);
}

/*
 * The device's clock must tick once a nanosecond. An interval on that clock must lie between two
 * intervals on the guest's clock: one measured inside it, and one around it.
 */
SCENARIO(clock_rate)
{
	struct ibv_device_attr_ex device;

	MUST(ibv_query_device_ex(node->context, NULL, &device));
	CHECK_EQ(device.hca_core_clock, 1000000);
	CHECK_EQ(device.completion_timestamp_mask, UINT64_MAX);

	uint64_t outer = now(), ticks = device_clock(node), inner = now();

	while (now() - inner < 50000000)
		;
	inner = now() - inner;
	ticks = device_clock(node) - ticks;
	outer = now() - outer;
	if (ticks < inner * 0.95 || ticks > outer * 1.05)
		FAIL("%lu ticks took between %lu and %lu ns", ticks, inner, outer);
}

SCENARIO(resize_with_entries_waiting)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(node->context));
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 16, NULL, channel, 0));
	struct queues queues = looped_on(node, cq);

	step("larger, while the entries wrap around the ring's end");
	fill(&queues, 0, 11);
	drain(cq, 0, 11);
	fill(&queues, 11, 14);
	MUST(ibv_req_notify_cq(cq, 0));
	MUST(ibv_resize_cq(cq, 200));
	CHECK(cq->cqe >= 200);

	step("it is still armed");
	fill(&queues, 25, 186);
	await_event(channel, cq);

	step("too small for what is waiting");
	CHECK_EQ(ibv_resize_cq(cq, 100), EINVAL);
	drain(cq, 11, 195);

	step("smaller");
	MUST(ibv_resize_cq(cq, 8));
	CHECK(cq->cqe >= 8 && cq->cqe < 200);
	fill(&queues, 211, 3);
	drain(cq, 206, 8);

	step("while completions are arriving");
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };

	for (int round = 0; round < 20; round++) {
		MUST(ibv_resize_cq(cq, 128));
		for (write.wr_id = 0; write.wr_id < 100; write.wr_id++)
			post_send(&queues, write);
		MUST(ibv_resize_cq(cq, 1000));
		drain(cq, 0, 100);
	}
	check_no_async(node);
	queues_destroy(&queues);
	MUST(ibv_destroy_comp_channel(channel));
}

/* After an overrun the CQ keeps the entries that fitted, and the queue pair fails. */
SCENARIO(overrun)
{
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 8, NULL, NULL, 0));
	struct queues queues = looped_on(node, cq);

	fill(&queues, 0, cq->cqe);
	check_no_async(node);
	fill(&queues, cq->cqe, 1);
	await_async(node, IBV_EVENT_CQ_ERR, cq);
	await_async(node, IBV_EVENT_QP_FATAL, queues.qp);
	CHECK_EQ(state_of(&queues), IBV_QPS_ERR);
	drain(cq, 0, cq->cqe);
	queues_destroy(&queues);
}

/* Raises 100 events on each vector. */
SCENARIO(vectors)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(node->context));
	int count = node->context->num_comp_vectors;

	CHECK(count >= 2);
	CHECK_REFUSED(ibv_create_cq(node->context, 1, NULL, channel, count), EINVAL);
	for (int vector = 0; vector < count; vector++) {
		struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, channel, vector));
		struct queues queues = looped_on(node, cq);

		step("vector %d", vector);
		for (int i = 0; i < 100; i++) {
			MUST(ibv_req_notify_cq(cq, 0));
			complete(&queues, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
								.send_flags = IBV_SEND_SIGNALED });
			await_event(channel, cq);
		}
		queues_destroy(&queues);
	}
	MUST(ibv_destroy_comp_channel(channel));
}
