// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The intruder raises as many events as it can, on the event queues that the victim uses too. */
#include <stdio.h>

#include "victim.h"

#define DEPTH 256
/* Twice what an event queue holds. */
#define FAILURES 512
#define VICTIM_ROUNDS (200 / SLOWNESS)

static struct cnuas_send_wqe adding(struct node *node, struct ring ring, uint64_t addend)
{
	struct ibv_mr *region = MADE(ibv_reg_mr(node->pd, (void *)ring.control, PAGE,
						IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC));

	return (struct cnuas_send_wqe){
		.opcode = CNUAS_WR_FETCH_ADD,
		.flags = CNUAS_SEND_FENCE,
		.num_sge = 1,
		.remote_address = (uintptr_t)ring.control,
		.rkey = region->rkey,
		.swap_add = addend,
	};
}

/*
 * Starts a queue pair that raises completion events for ever, with no help from a CPU. Its atomics
 * act on its own control words: they consume its completions, arm its CQ and post its requests
 * again. Returns the CQ's ring.
 */
static struct ring start_perpetual_motion(struct node *node, uint8_t *doorbell)
{
	struct settings settings = defaults;

	settings.depth = DEPTH;
	settings.send_cq = exposed_cq(node, DEPTH);

	struct queues queues = queues_create(node, settings);
	struct ring cq = recent_ring(2), sends = recent_ring(1);
	/* driver_index and arm_next share a 64-bit word, so one addition raises both. */
	struct cnuas_send_wqe consume_and_arm = adding(node, cq, 1 + (UINT64_C(1) << 32));
	struct cnuas_send_wqe post_again = adding(node, sends, DEPTH / 8);
	struct send_entry *entries = entries_of(sends);
	struct words result = words_create(node, 1);

	consume_and_arm.flags |= CNUAS_SEND_SIGNALED;
	for (int i = 0; i < DEPTH; i++) {
		entries[i].wqe = (i + 1) % (DEPTH / 8) ? consume_and_arm : post_again;
		entries[i].sges[0] = (struct cnuas_sge){ (uintptr_t)result.values, 8,
							 result.region->lkey };
	}
	queues_start(&queues);
	/*
	 * Start the CQ's index behind, because each atomic consumes a completion before its own is
	 * written.
	 */
	cq.control->driver_index = -DEPTH / 2;
	sends.control->driver_index = DEPTH / 2;
	doorbell_ring(doorbell, CNUAS_DOORBELL_SEND, queues.qp->qp_num);
	return cq;
}

INTRUSION(completion_storm)
{
	uint8_t *doorbell = doorbell_map(node);
	struct ring cqs[16];
	uint64_t start, events = 0;

	FOR_EACH(cq, cqs)
		*cq = start_perpetual_motion(node, doorbell);
	FOR_EACH(cq, cqs)
		events -= cq->control->device_index;
	start = now();
	for (int round = 0; round < VICTIM_ROUNDS; round++) {
		step("the victim's round %d in the storm", round);
		await_rounds(1);
	}
	step("the storm has not ended");
	FOR_EACH(cq, cqs) {
		uint32_t index = cq->control->device_index;

		events += index;
		while (cq->control->device_index == index)
			await_rounds(1);
	}
	printf("%d rounds of the victim took %lu ms, beside %lu completions that were armed for\n",
	       VICTIM_ROUNDS, (now() - start) / 1000000, events);
	check_no_async(node);
}

/* Many queue pairs fail at once. No event may be lost, not even the intruder's. */
INTRUSION(failure_storm)
{
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq };
	uint8_t *doorbell = doorbell_map(node);
	struct ibv_qp *qps[FAILURES];

	FOR_EACH(qp, qps) {
		struct queues queues = {
			.node = node,
			.settings = settings_for(IBV_QPT_UD),
			.qp = MADE(ibv_create_qp(node->pd, &init)),
		};

		step("queue pair %td", qp - qps);
		queues_start(&queues);
		*qp = queues.qp;
		recent_ring(1).control->driver_index = UINT32_MAX;
	}
	FOR_EACH(qp, qps)
		doorbell_ring(doorbell, CNUAS_DOORBELL_SEND, (*qp)->qp_num);
	for (int count = 0; count < FAILURES; count++) {
		struct ibv_async_event event;

		step("event %d", count);
		MUST(ibv_get_async_event(node->context, &event));
		CHECK_EQ(event.event_type, IBV_EVENT_QP_FATAL);
		CHECK(!event.element.qp->qp_context);
		event.element.qp->qp_context = qps;
		ibv_ack_async_event(&event);
	}
	check_no_async(node);
}
