// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* For the benchmark: the same stream of RDMA writes between GPUs, and between RAM. */
#include <stdio.h>

#include "mirror.h"

#define LENGTH 65536
#define DEPTH 128
#define NANOSECONDS 2000000000

/* The requester prints the MiB/s of its writes from `message`. */
static void time_writes(struct node *node, struct message *message, uint32_t rkey)
{
	struct settings settings = defaults;
	uint64_t posted = 0, completed = 0;

	settings.depth = DEPTH;
	settings.mtu = IBV_MTU_4096;

	struct queues queues = queues_connect(node, settings);
	struct target target = exchange_targets(node, message, rkey);
	uint64_t start = now();

	if (node->requester) {
		for (bool goes_on = true; completed < posted || goes_on; completed++) {
			for (; goes_on && posted - completed < DEPTH; posted++)
				post_send(&queues, request(IBV_WR_RDMA_WRITE, message, target));
			await(queues.send_cq, 0, IBV_WC_SUCCESS);
			if (completed % DEPTH == 0)
				goes_on = now() - start < NANOSECONDS;
		}
		printf("%f\n", 1e9 * completed * LENGTH / MIB / (now() - start));
	}
	queues_destroy(&queues);
}

SCENARIO(time_writes_between_gpus)
{
	struct mirrored message = mirrored_create(node, 0, LENGTH, 1, 1);

	if (node->requester)
		mirrored_fill(&message, 1);
	time_writes(node, &message.on_gpu, message.region->rkey);
	mirrored_check(&message, 1);
	mirrored_destroy(&message);
}

SCENARIO(time_writes_between_ram)
{
	struct buffer buffer = buffer_create(node, LENGTH);

	if (node->requester)
		message_fill(&buffer.message, 1);
	time_writes(node, &buffer.message, buffer.region->rkey);
	message_check(&buffer.message, 1);
	region_destroy(buffer.region);
}
