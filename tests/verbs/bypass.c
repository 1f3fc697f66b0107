// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Runs the data path between two markers, so that the harness can count its system calls in
 * strace's output.
 */
#include <unistd.h>

#include "scenario.h"

#define REQUESTS 100000
#define DEPTH 2048

/* A system call that does nothing but show its text in the trace. */
static void mark(const char *text)
{
	CHECK_EQ(access(text, F_OK), -1);
}

/* Keeps the queue full until REQUESTS have completed. Two of every four consume a receive. */
static void make_requests(struct queues *queues, struct message *message, struct target target)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
	};

	for (uint64_t posted = 0, done = 0; done < REQUESTS; done++) {
		for (; posted < REQUESTS && posted - done < DEPTH; posted++) {
			struct ibv_send_wr wr = request(opcodes[posted % 4], message, target);

			wr.wr_id = posted;
			post_send(queues, wr);
		}
		await(queues->send_cq, done, IBV_WC_SUCCESS);
	}
}

static void take_messages(struct queues *queues, struct message *message)
{
	for (uint64_t posted = 0, done = 0; done < REQUESTS / 2; done++) {
		for (; posted < REQUESTS / 2 && posted - done < DEPTH; posted++)
			post_receive(queues, message, posted);
		await(queues->recv_cq, done, IBV_WC_SUCCESS);
	}
}

SCENARIO(marked_data_path)
{
	struct settings settings = defaults;

	settings.depth = DEPTH;

	struct ibv_mr *region = region_create(node, 64);
	struct message message = message_place(region, 64, 1, 0);
	struct queues queues = queues_connect(node, settings);
	struct target target = exchange_targets(node, &message, region->rkey);

	mark("begin data path");
	MUST(ibv_req_notify_cq(queues.send_cq, 1));
	if (node->requester)
		make_requests(&queues, &message, target);
	else
		take_messages(&queues, &message);
	mark("end data path");

	/*
	 * As a control, call a verb that does need the kernel. The count must see its system call.
	 */
	mark("begin control");
	CHECK_EQ(state_of(&queues), IBV_QPS_RTS);
	mark("end control");

	queues_destroy(&queues);
	region_destroy(region);
}
