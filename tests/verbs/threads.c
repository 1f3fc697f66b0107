// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Several threads use one context, one queue pair and one CQ at once. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "scenario.h"

#define THREADS 4
#define EACH 10000
#define TOTAL (THREADS * EACH)
#define DEPTH 1024

static struct queues queues;
static atomic_uint started;
/*
 * How many entries of the send and receive queues have been claimed, and how many have completed.
 */
static atomic_uint sends_taken, receives_taken, sends_done, receives_done;
/* How often each send and each receive has completed, and each message has arrived. */
static atomic_uchar sent[TOTAL], received[TOTAL], arrived[TOTAL];
/* Receive N stores the number that its message carries in slots[N]. */
static uint32_t slots[TOTAL];
static struct ibv_mr *slot_region;

static void in_threads(void *(*work)(void *), void *argument)
{
	pthread_t threads[THREADS];

	FOR_EACH(thread, threads)
		MUST(pthread_create(thread, NULL, work, argument));
	FOR_EACH(thread, threads)
		MUST(pthread_join(*thread, NULL));
}

/* Claims an entry of a queue, if one is free. */
static bool take_entry(atomic_uint *taken, atomic_uint *done)
{
	unsigned int seen = *taken;

	return seen - *done < DEPTH && atomic_compare_exchange_strong(taken, &seen, seen + 1);
}

static void send_number(uint32_t number)
{
	struct ibv_send_wr wr = empty_send(number);

	wr.sg_list = &(struct ibv_sge){ (uintptr_t)&number, sizeof(number), 0 };
	wr.num_sge = 1;
	wr.send_flags |= IBV_SEND_INLINE;
	post_send(&queues, wr);
}

static void offer_slot(uint32_t slot)
{
	struct message room = {
		.pieces = { { (uintptr_t)&slots[slot], sizeof(*slots), slot_region->lkey } },
		.count = 1,
	};

	post_receive(&queues, &room, slot);
}

/* Polls for completions, whichever thread posted them, and counts each under its id. */
static int reap(struct ibv_cq *cq, atomic_uchar *tally, atomic_uint *done)
{
	struct ibv_wc completions[3];
	int count = ibv_poll_cq(cq, ARRAY_SIZE(completions), completions);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++) {
		CHECK_EQ(completions[i].status, IBV_WC_SUCCESS);
		CHECK(completions[i].wr_id < TOTAL);
		tally[completions[i].wr_id]++;
	}
	*done += count;
	return count;
}

static void *post_and_poll(void *unused)
{
	uint32_t next_send = started++ * EACH, next_receive = next_send, end = next_send + EACH;

	while (sends_done < TOTAL || receives_done < TOTAL) {
		bool posted = false;

		if (next_receive < end && take_entry(&receives_taken, &receives_done)) {
			offer_slot(next_receive++);
			posted = true;
		}
		if (next_send < end && take_entry(&sends_taken, &sends_done)) {
			send_number(next_send++);
			posted = true;
		}
		if (!(reap(queues.send_cq, sent, &sends_done) +
		      reap(queues.recv_cq, received, &receives_done) + posted))
			sched_yield();
	}
	return unused;
}

/* Runs alone, on a queue pair that is connected to itself. */
SCENARIO(shared_queues)
{
	struct settings settings = defaults;

	settings.depth = DEPTH;
	queues = queues_create(node, settings);
	queues_start(&queues);
	slot_region = MADE(ibv_reg_mr(node->pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE));
	in_threads(post_and_poll, NULL);

	FOR_EACH(number, slots) {
		CHECK(*number < TOTAL);
		arrived[*number]++;
	}
	for (int i = 0; i < TOTAL; i++)
		if (sent[i] != 1 || received[i] != 1 || arrived[i] != 1)
			FAIL("number %d: sent %d times, received %d, arrived %d", i, sent[i],
			     received[i], arrived[i]);
	queues_destroy(&queues);
	MUST(ibv_dereg_mr(slot_region));
}

static void *create_use_and_destroy(void *node)
{
	for (uint64_t round = 0; round < 25; round++) {
		struct queues own = queues_create(node, defaults);
		struct ibv_mr *region = region_create(node, 100);
		struct message message = message_place(region, 100, 1, round);

		queues_start(&own);
		post_receive(&own, &message, round);
		complete(&own, request(IBV_WR_SEND, &message, (struct target){}));
		CHECK_EQ(await(own.recv_cq, round, IBV_WC_SUCCESS).qp_num, own.qp->qp_num);
		queues_destroy(&own);
		region_destroy(region);
	}
	return NULL;
}

/* Runs alone. */
SCENARIO(shared_context)
{
	in_threads(create_use_and_destroy, node);
}
