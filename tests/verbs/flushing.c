// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The error state flushes all work requests, old and new, in order. The reset state discards them.
 */
#include "scenario.h"

/* Posts `count` receives and `count` sends. Every other send is unsignalled. */
static void post_both(struct queues *queues, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++) {
		struct ibv_send_wr wr = empty_send(id);

		if (id % 2)
			wr.send_flags = 0;
		post_send(queues, wr);
		post_receive(queues, NULL, id);
	}
}

static void await_flushes(struct queues *queues, uint64_t first, uint64_t count)
{
	uint32_t qpn = queues->qp->qp_num;

	for (uint64_t id = first; id < first + count; id++) {
		CHECK_EQ(await(queues->send_cq, id, IBV_WC_WR_FLUSH_ERR).qp_num, qpn);
		CHECK_EQ(await(queues->recv_cq, id, IBV_WC_WR_FLUSH_ERR).qp_num, qpn);
	}
}

/* The responder posts no receive, so the requester's sends stay outstanding. */
SCENARIO(error_state)
{
	struct queues queues = queues_connect(node, defaults);

	if (node->requester) {
		step("work posted before the error");
		post_both(&queues, 0, defaults.depth);
		set_state(&queues, IBV_QPS_ERR);
		await_flushes(&queues, 0, defaults.depth);

		step("work posted after the error");
		for (uint64_t id = 100; id < 100 + 3 * defaults.depth; id++) {
			post_both(&queues, id, 1);
			await_flushes(&queues, id, 1);
		}
	}
	queues_destroy(&queues);
}

SCENARIO(behind_a_failed_request)
{
	struct queues queues = queues_connect(node, defaults);

	if (node->requester) {
		struct message unregistered = { .pieces = { { .length = 1 } }, .count = 1 };

		post_send(&queues, request(IBV_WR_SEND, &unregistered, (struct target){}));
		post_both(&queues, 1, 5);
		await(queues.send_cq, 0, IBV_WC_LOC_PROT_ERR);
		await_flushes(&queues, 1, 5);
	}
	queues_destroy(&queues);
}

SCENARIO(reset_and_reuse)
{
	struct queues queues = queues_connect(node, defaults);

	for (uint64_t round = 1; round <= 3; round++) {
		step("round %lu", round);
		/*
		 * The flush completions of these requests are never polled. The reset must remove
		 * them.
		 */
		set_state(&queues, IBV_QPS_ERR);
		post_both(&queues, 100, 3);
		set_state(&queues, IBV_QPS_RESET);
		barrier(node);
		queues_start(&queues);
		post_receive(&queues, NULL, round);
		barrier(node);
		complete(&queues, empty_send(round));
		await(queues.recv_cq, round, IBV_WC_SUCCESS);
		barrier(node);
	}
	queues_destroy(&queues);
}
