// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* How a reliable connection behaves on a link into which the harness injects faults. */
#include <stdio.h>
#include <unistd.h>

#include "scenario.h"

/* Each slot has a write, a read, an atomic and a send under way. */
#define SLOTS 16
#define ROUNDS 24

static void make_requests(struct queues *queues, struct buffer *sources, const struct target *remote,
			  struct target counter)
{
	struct words counts = words_create(queues->node, SLOTS);
	struct buffer echoes[SLOTS];

	FOR_EACH(echo, echoes)
		*echo = buffer_create(queues->node, PAIR_LENGTH);
	for (int first = 0; first < ROUNDS * SLOTS; first += SLOTS) {
		step("the messages from %d", first);
		for (int slot = 0; slot < SLOTS; slot++) {
			struct message *source = &sources[slot].message;
			struct ibv_send_wr requests[] = {
				request(IBV_WR_RDMA_WRITE, source, remote[slot]),
				request(IBV_WR_RDMA_READ, &echoes[slot].message, remote[slot]),
				fetch_and_add(&counts, slot, counter, 1),
				request(IBV_WR_SEND, source, (struct target){}),
			};

			message_fill(source, first + slot);
			message_blank(&echoes[slot].message);
			FOR_EACH(one, requests) {
				one->wr_id = 4 * slot + (one - requests);
				post_send(queues, *one);
			}
		}
		for (int id = 0; id < 4 * SLOTS; id++)
			await(queues->send_cq, id, IBV_WC_SUCCESS);
		for (int slot = 0; slot < SLOTS; slot++) {
			message_check(&echoes[slot].message, first + slot);
			CHECK_EQ(counts.values[slot], first + slot);
		}
	}
	FOR_EACH(echo, echoes)
		region_destroy(echo->region);
	words_destroy(&counts);
}

static void take_sends(struct queues *queues)
{
	struct buffer sinks[SLOTS];

	for (int slot = 0; slot < SLOTS; slot++) {
		sinks[slot] = buffer_create(queues->node, PAIR_LENGTH);
		post_receive(queues, &sinks[slot].message, slot);
	}
	/*
	 * Keep receives posted until the end, so that a duplicated send would complete one and be
	 * noticed.
	 */
	for (int serial = 0; serial < ROUNDS * SLOTS; serial++) {
		struct message *sink = &sinks[serial % SLOTS].message;

		step("message %d", serial);
		CHECK_EQ(await(queues->recv_cq, serial, IBV_WC_SUCCESS).byte_len, PAIR_LENGTH);
		message_check(sink, serial);
		message_blank(sink);
		post_receive(queues, sink, serial + SLOTS);
	}
	barrier(queues->node);
	FOR_EACH(sink, sinks)
		region_destroy(sink->region);
}

/* Every byte arrives, and every request takes effect, once and in order. */
SCENARIO(exactly_once)
{
	struct words counter = words_create(node, 1);
	struct target own_counter = word_at(&counter, 0), remote_counter, own[SLOTS], remote[SLOTS];
	struct settings settings = defaults;
	struct buffer slots[SLOTS];

	for (int slot = 0; slot < SLOTS; slot++) {
		slots[slot] = buffer_create(node, PAIR_LENGTH);
		own[slot] = target_of(&slots[slot].message, slots[slot].region->rkey);
	}
	exchange(node, own, remote, sizeof(own));
	exchange(node, &own_counter, &remote_counter, sizeof(own_counter));
	settings.depth = 4 * SLOTS;
	/*
	 * A timeout of 17 ms is enough, because the adapter acknowledges without its guest's help.
	 * A busy guest causes no retry.
	 */
	settings.timeout = 12;

	struct queues queues = queues_connect(node, settings);

	if (node->requester) {
		make_requests(&queues, slots, remote, remote_counter);
		barrier(node);
	} else {
		take_sends(&queues);
		CHECK_EQ(counter.values[0], ROUNDS * SLOTS);
	}
	queues_destroy(&queues);
	FOR_EACH(slot, slots)
		region_destroy(slot->region);
	words_destroy(&counter);
}

/*
 * The harness takes the requester's link down once /run/connected exists, and brings it up again
 * after the queue pair has failed.
 */
SCENARIO(link_outage)
{
	struct settings settings = defaults;

	settings.timeout = 14;

	/* The first try and the seven retries each wait for 4.096 us * 2^timeout. */
	uint64_t implied = 8 * (4096ULL << settings.timeout);
	struct queues queues = queues_connect(node, settings);

	if (node->requester) {
		MUST(fclose(MADE(fopen("/run/connected", "w"))));
		step("the link goes down");
		await_port_event(node, IBV_EVENT_PORT_ERR);

		uint64_t start = now();

		post_send(&queues, empty_send(1));
		await(queues.send_cq, 1, IBV_WC_RETRY_EXC_ERR);

		uint64_t waited = now() - start;

		printf("retry exceeded after %.1f ms, of %.1f ms implied\n", waited / 1e6,
		       implied / 1e6);
		CHECK(waited >= implied);
		CHECK_EQ(state_of(&queues), IBV_QPS_ERR);
		step("the link comes back");
		await_port_event(node, IBV_EVENT_PORT_ACTIVE);
		MUST(remove("/run/connected"));
	}
	queues_destroy(&queues);
}

/* Holds more queue pairs than the switch lists in one response, until it is killed. Runs alone. */
SCENARIO(many_queue_pairs)
{
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, NULL, 0));

	for (int i = 0; i < 300; i++) {
		struct ibv_qp_init_attr init = {
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { .max_send_wr = 1, .max_recv_wr = 1 },
			.qp_type = IBV_QPT_RC,
		};

		CHECK(ibv_create_qp(node->pd, &init));
	}
	fputs("made\n", stderr);
	pause();
}
