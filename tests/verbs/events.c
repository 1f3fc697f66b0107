// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Completion channels: an event comes exactly when the CQ was armed for it. */
#include "scenario.h"

enum arming { ANY, SOLICITED_ONLY };

/*
 * Checks that the receive CQ has no event on its way, without a timed wait. It raises an event on
 * the send CQ. Events stay in order, so any event of the receive CQ would arrive first.
 */
static void check_no_event(struct queues *queues)
{
	struct ibv_send_wr empty_write = empty_send(0);

	empty_write.opcode = IBV_WR_RDMA_WRITE;
	MUST(ibv_req_notify_cq(queues->send_cq, ANY));
	complete(queues, empty_write);
	await_event(queues->channel, queues->send_cq);
}

/* Sends a message, and checks whether it raises an event at the responder. */
static void deliver(struct queues *queues, unsigned int flags, bool raises_event)
{
	struct node *node = queues->node;
	struct ibv_send_wr wr = empty_send(0);

	if (node->requester) {
		wr.send_flags |= flags;
		barrier(node);
		complete(queues, wr);
		return;
	}
	post_receive(queues, NULL, 0);
	barrier(node);
	if (raises_event)
		await_event(queues->channel, queues->recv_cq);
	await(queues->recv_cq, 0, IBV_WC_SUCCESS);
	check_no_event(queues);
}

static void arm(struct queues *queues, enum arming arming)
{
	if (!queues->node->requester)
		MUST(ibv_req_notify_cq(queues->recv_cq, arming));
}

SCENARIO(one_event_for_each_arming)
{
	struct queues queues = queues_connect(node, defaults);

	step("never armed");
	deliver(&queues, IBV_SEND_SOLICITED, false);
	for (int armings = 1; armings <= 3; armings++) {
		step("armed %d times", armings);
		for (int i = 0; i < armings; i++)
			arm(&queues, ANY);
		deliver(&queues, 0, true);
		deliver(&queues, 0, false);
	}
	queues_destroy(&queues);
}

SCENARIO(solicited_only)
{
	struct queues queues = queues_connect(node, defaults);

	step("an ordinary message leaves the CQ armed");
	arm(&queues, SOLICITED_ONLY);
	deliver(&queues, 0, false);
	deliver(&queues, IBV_SEND_SOLICITED, true);
	deliver(&queues, IBV_SEND_SOLICITED, false);

	step("the wider arming wins, in either order");
	for (int first = ANY; first <= SOLICITED_ONLY; first++) {
		arm(&queues, first);
		arm(&queues, !first);
		deliver(&queues, 0, true);
		deliver(&queues, IBV_SEND_SOLICITED, false);
	}

	step("a failure counts as solicited");
	barrier(node);
	post_receive(&queues, NULL, 0);
	MUST(ibv_req_notify_cq(queues.recv_cq, SOLICITED_ONLY));
	set_state(&queues, IBV_QPS_ERR);
	await_event(queues.channel, queues.recv_cq);
	await(queues.recv_cq, 0, IBV_WC_WR_FLUSH_ERR);
	queues_destroy(&queues);
}
