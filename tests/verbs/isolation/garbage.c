// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The intruder writes random values into its rings, their control words and its doorbell page. */
#include <stdio.h>

#include "victim.h"

#define SEEDS (300 / SLOWNESS)
#define FAULTS_IN_A_SEED 12

static uint64_t random_bits(void)
{
	return (uint64_t)mrand48() << 32 | (uint32_t)mrand48();
}

static uint32_t below(uint32_t limit)
{
	return lrand48() % limit;
}

/*
 * What the intruder damages: two queue pairs. The responder has a shared receive queue, and the
 * requester has a send CQ whose ring is exposed.
 */
struct wreck {
	struct pair pair;
	struct ibv_srq *srq;
	struct ring shared, cq, sends, receives;
	uint8_t *doorbell;
};

static struct wreck wreck_create(struct node *node, enum ibv_qp_type type, uint8_t *doorbell)
{
	struct settings requester = settings_for(type), responder = requester;
	struct ibv_srq_init_attr init = { .attr = { .max_wr = defaults.depth, .max_sge = 1 } };
	struct wreck wreck = { .doorbell = doorbell };

	responder.srq = wreck.srq = MADE(ibv_create_srq(node->pd, &init));
	requester.send_cq = exposed_cq(node, defaults.depth);
	wreck.pair = pair_create(node, requester, responder);
	wreck.shared = recent_ring(4);
	wreck.cq = recent_ring(3);
	wreck.sends = recent_ring(2);
	wreck.receives = recent_ring(1);
	pair_start(&wreck.pair);
	return wreck;
}

static void wreck_destroy(struct wreck *wreck)
{
	set_state(&wreck->pair.requester, IBV_QPS_RESET);
	set_state(&wreck->pair.responder, IBV_QPS_RESET);
	/* Polling must come to an end, whatever the CQ's ring claims to hold. */
	while (ibv_poll_cq(wreck->pair.requester.send_cq, 1, &(struct ibv_wc){}))
		;
	pair_destroy(&wreck->pair);
	MUST(ibv_destroy_srq(wreck->srq));
}

/*
 * Picks a plausible value, such as a real key or queue pair number. Random bits would rarely get
 * past the device's first check.
 */
static uint64_t tempting_value(const struct wreck *wreck)
{
	const struct ibv_sge *own = wreck->pair.sink.message.pieces;
	const uint64_t values[] = {
		victim->address, victim->region_key, victim->window1_key, victim->window2_key,
		victim->ah, victim->srqn, victim->busy_qpn, victim->datagram_qpn,
		victim->dormant_qpn, own->addr, own->lkey, wreck->pair.requester.qp->qp_num,
		wreck->pair.responder.qp->qp_num, below(4), below(18), below(0x101), -below(18),
		UINT64_C(1) << below(64), random_bits(), random_bits(),
	};

	return values[below(ARRAY_SIZE(values))];
}

/*
 * Stores `value`, or loads if that is NULL, with a size of 1, 2, 4 or 8 bytes. The device's
 * registers treat each size differently.
 */
static uint64_t touch(void *place, size_t size, const uint64_t *value)
{
#define TOUCH(type) (value ? *(volatile type *)place = *value : *(volatile type *)place)
	return size == 1 ? TOUCH(uint8_t) : size == 2 ? TOUCH(uint16_t) :
	       size == 4 ? TOUCH(uint32_t) : TOUCH(uint64_t);
}

static void scribble(const struct wreck *wreck, volatile void *start, size_t length)
{
	size_t size = 1 << below(4);
	uint64_t value = tempting_value(wreck);

	touch((uint8_t *)start + below(length / size) * size, size, &value);
}

static void do_harm(struct wreck *wreck, unsigned int posted)
{
	struct ring ring = (struct ring[]){ wreck->shared, wreck->cq, wreck->sends,
					    wreck->receives }[below(4)];
	size_t offset = below(PAGE - sizeof(uint64_t)), size = 1 << below(4);
	uint64_t value = tempting_value(wreck);

	switch (below(16)) {
	case 0:
		for (size_t i = below(2) * sizeof(*ring.control); i < ring.length; i += 8)
			*(volatile uint64_t *)((uint8_t *)ring.control + i) = random_bits();
		break;
	case 1 ... 2:
		scribble(wreck, ring.control, sizeof(*ring.control));
		break;
	case 3:
		ring.control->driver_index = value;
		break;
	case 4 ... 5:
		scribble(wreck, entries_of(ring), 2 * sizeof(struct cnuas_cqe));
		break;
	case 6 ... 7:
		touch(wreck->doorbell + offset, size, &value);
		break;
	case 8 ... 9:
		doorbell_ring(wreck->doorbell,
			      below(2) ? CNUAS_DOORBELL_SEND : CNUAS_DOORBELL_RECEIVE, value);
		break;
	case 10:
		/* Apart from the clock, the doorbell page must read as zero. */
		if (offset / 16 != CNUAS_DOORBELL_CLOCK / 16 &&
		    (offset + 7) / 16 != CNUAS_DOORBELL_CLOCK / 16)
			CHECK_EQ(touch(wreck->doorbell + offset, size, NULL), 0);
		break;
	default:
		scribble(wreck, (struct send_entry *)entries_of(wreck->sends) + below(posted),
			 sizeof(struct cnuas_send_wqe) + sizeof(struct cnuas_sge));
	}
}

static void post_honest_work(struct wreck *wreck, struct ibv_ah *ah, unsigned int count)
{
	const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ,
	};
	struct pair *pair = &wreck->pair;
	enum ibv_qp_type type = pair->requester.settings.type;

	while (count--) {
		size_t choice = below(type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : 5);
		struct ibv_send_wr work = pair_request(pair, opcodes[choice]);

		if (type == IBV_QPT_UD) {
			pair->source.message.pieces[0].length = 100;
			work = addressed(work, ah, pair->responder.qp->qp_num);
		}
		post_send(&pair->requester, work);
		post_receive(&pair->requester, &pair->source.message, 0);
		post_shared_receive(wreck->srq, &pair->sink.message, 0);
	}
}

INTRUSION(garbage)
{
	const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct ibv_ah *ah = address_of_peer(node);
	uint8_t *doorbell = doorbell_map(node);
	int failed = 0;

	for (int seed = 0; seed < SEEDS; seed++) {
		step("seed %d", seed);
		srand48(seed);

		struct wreck wreck = wreck_create(node, types[seed % ARRAY_SIZE(types)], doorbell);
		struct queues *queues = &wreck.pair.requester;
		unsigned int posted = 1 + below(8), before = below(FAULTS_IN_A_SEED);

		/*
		 * Do some of the harm while the send queue is stopped, and the rest while the
		 * device is reading it.
		 */
		set_state(queues, IBV_QPS_SQD);
		post_honest_work(&wreck, ah, posted);
		for (unsigned int i = 0; i < FAULTS_IN_A_SEED; i++) {
			if (i == before)
				set_state(queues, IBV_QPS_RTS);
			do_harm(&wreck, posted);
		}

		int outcome = ibv_resize_cq(queues->send_cq, 2 * defaults.depth);

		CHECK(outcome == 0 || outcome == EINVAL);
		failed += state_of(queues) != IBV_QPS_RTS;
		wreck_destroy(&wreck);
	}
	printf("garbage failed the intruder's queue pair in %d of %d seeds\n", failed, SEEDS);
	CHECK(failed > SEEDS / 10 && failed < SEEDS);
}

/* A ring index that is out of range fails the queue that it belongs to. */
INTRUSION(impossible_indexes)
{
	const uint32_t index = defaults.depth + 1;
	struct wreck wreck = wreck_create(node, IBV_QPT_RC, doorbell_map(node));
	struct queues *requester = &wreck.pair.requester, *responder = &wreck.pair.responder;

	step("a send queue");
	wreck.sends.control->driver_index = index;
	doorbell_ring(wreck.doorbell, CNUAS_DOORBELL_SEND, requester->qp->qp_num);
	await_async(node, IBV_EVENT_QP_FATAL, requester->qp);
	CHECK_EQ(state_of(requester), IBV_QPS_ERR);
	pair_restart(&wreck.pair);

	step("a receive queue");
	wreck.receives.control->driver_index = index;
	post_send(responder, empty_send(0));
	await_async(node, IBV_EVENT_QP_FATAL, requester->qp);
	pair_restart(&wreck.pair);

	step("a shared receive queue");
	wreck.shared.control->driver_index = index;
	post_send(requester, empty_send(0));
	await_async(node, IBV_EVENT_SRQ_ERR, wreck.srq);
	pair_restart(&wreck.pair);

	step("a CQ, whose index the device reads once it seems full");
	for (uint32_t i = 0; i < defaults.depth; i++)
		complete(requester, pair_request(&wreck.pair, IBV_WR_RDMA_WRITE));
	wreck.cq.control->driver_index = 3 * index;
	post_send(requester, pair_request(&wreck.pair, IBV_WR_RDMA_WRITE));
	await_async(node, IBV_EVENT_CQ_ERR, requester->send_cq);
	await_async(node, IBV_EVENT_QP_FATAL, requester->qp);
	wreck_destroy(&wreck);
}
