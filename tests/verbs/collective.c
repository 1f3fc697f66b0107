// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A stand-in for NCCL, which needs a GPU: a ring all-reduce that uses the verbs as NCCL's transport
 * does.
 *
 * A receiver posts a receive with no scatter/gather entries, and offers its buffer by an inline
 * write into the sender's memory. The sender polls that memory, and then writes the data, with the
 * size as immediate data. The receiver finally flushes with a read on a queue pair that is
 * connected to itself.
 *
 * The even ranks are at one end and the odd ranks at the other, so each link crosses the switch.
 */
#include "scenario.h"

#define RANKS 4
#define CHUNK 30011
#define CHUNK_BYTES (CHUNK * sizeof(uint32_t))
#define SLOTS 8

struct offer {
	struct target buffer;
	uint64_t size;
	/*
	 * The sender polls this field. It comes last so that it does not arrive before the others.
	 */
	uint64_t sequence;
};

struct memory {
	uint32_t chunks[RANKS][CHUNK];
	uint32_t incoming[CHUNK];
	struct offer offers[SLOTS];
	uint32_t flushed;
};

struct rank {
	int number;
	struct queues to_next, from_previous, flush;
	struct memory *memory;
	struct ibv_mr *region;
	/* Where in the previous rank's memory this rank writes its offers. */
	struct target offers;
};

static struct message view(struct rank *rank, void *bytes, size_t length)
{
	return (struct message){
		.pieces = { { (uintptr_t)bytes, length, rank->region->lkey } },
		.count = 1,
	};
}

static struct target place(struct rank *rank, void *bytes)
{
	return (struct target){ (uintptr_t)bytes, rank->region->rkey };
}

static struct rank rank_create(struct node *self, int number)
{
	struct rank rank = { .number = number, .memory = MADE(calloc(1, sizeof(struct memory))) };

	rank.region = MADE(ibv_reg_mr_iova2(self->pd, rank.memory, sizeof(struct memory),
					    (uintptr_t)rank.memory,
					    FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
	rank.flush = queues_create(self, defaults);
	queues_start(&rank.flush);
	return rank;
}

/* Connects a rank of this end to its neighbour at the other. */
static void link_up(struct node *node, struct rank *rank, bool sends)
{
	struct queues *queues = sends ? &rank->to_next : &rank->from_previous;
	struct target mine = place(rank, rank->memory->offers), theirs;

	*queues = queues_connect(node, defaults);
	CHECK_EQ(ibv_query_ece(queues->qp, &(struct ibv_ece){}), EOPNOTSUPP);
	CHECK_EQ(state_of(queues), IBV_QPS_RTS);
	exchange(node, &mine, &theirs, sizeof(mine));
	if (!sends)
		rank->offers = theirs;
}

static void offer_buffer(struct rank *rank, uint64_t sequence)
{
	struct offer offer = { place(rank, rank->memory->incoming), CHUNK_BYTES, sequence };
	struct message message = view(rank, &offer, sizeof(offer));
	struct target slot = rank->offers;

	slot.address += sequence % SLOTS * sizeof(offer);

	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &message, slot);

	post_receive(&rank->from_previous, NULL, sequence);
	/*
	 * Signal only one offer in every SLOTS, which is enough to free the send queue's entries.
	 */
	wr.send_flags = IBV_SEND_INLINE | (sequence % SLOTS ? 0 : IBV_SEND_SIGNALED);
	post_send(&rank->from_previous, wr);
	if (wr.send_flags & IBV_SEND_SIGNALED)
		await(rank->from_previous.send_cq, 0, IBV_WC_SUCCESS);
}

static void send_chunk(struct rank *rank, uint64_t sequence, uint32_t *chunk)
{
	struct offer *offer = &rank->memory->offers[sequence % SLOTS];
	struct message message = view(rank, chunk, CHUNK_BYTES);

	while (__atomic_load_n(&offer->sequence, __ATOMIC_ACQUIRE) != sequence)
		;
	CHECK_EQ(offer->size, CHUNK_BYTES);

	struct ibv_send_wr data = request(IBV_WR_RDMA_WRITE, &message, offer->buffer), end = data;

	/*
	 * Alternate between NCCL's two forms. With adaptive routing, it sends the data in a plain
	 * write, and the immediate data in an empty write after that.
	 */
	end.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
	end.imm_data = CHUNK_BYTES;
	if (sequence % 2) {
		data.send_flags = 0;
		data.next = &end;
		end.num_sge = 0;
	}
	complete(&rank->to_next, sequence % 2 ? data : end);
}

static void receive_chunk(struct rank *rank, uint64_t sequence, uint32_t *chunk, bool adds)
{
	struct memory *memory = rank->memory;
	struct message flushed = view(rank, &memory->flushed, sizeof(memory->flushed));
	struct ibv_wc done = await(rank->from_previous.recv_cq, sequence, IBV_WC_SUCCESS);

	CHECK_EQ(done.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK_EQ(done.imm_data, CHUNK_BYTES);
	complete(&rank->flush, request(IBV_WR_RDMA_READ, &flushed, place(rank, memory->incoming)));
	CHECK_EQ(memory->flushed, memory->incoming[0]);
	for (int i = 0; i < CHUNK; i++)
		chunk[i] = memory->incoming[i] + (adds ? chunk[i] : 0);
}

static uint32_t *chunk_behind(struct rank *rank, int steps)
{
	return rank->memory->chunks[(rank->number + 2 * RANKS - steps) % RANKS];
}

static uint32_t *element(struct rank *rank, int index)
{
	return &rank->memory->chunks[index / CHUNK][index % CHUNK];
}

static uint32_t input(int round, int rank, uint32_t index)
{
	return (index + 1) * 2654435761u >> (rank + round);
}

SCENARIO(ring_all_reduce)
{
	struct node self = node_alone(node);
	struct rank ranks[RANKS / 2];
	uint64_t sequence = 0;

	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, 0, 0, 0, -1, 0), EBADF);
	for (int i = 0; i < RANKS / 2; i++)
		ranks[i] = rank_create(&self, 2 * i + node->requester);
	for (int from = 0; from < RANKS; from++) {
		bool sends = from % 2 == node->requester;

		link_up(node, &ranks[(sends ? from : (from + 1) % RANKS) / 2], sends);
	}

	for (int round = 0; round < 8; round++) {
		FOR_EACH(rank, ranks)
			for (int i = 0; i < RANKS * CHUNK; i++)
				*element(rank, i) = input(round, rank->number, i);

		/*
		 * The first half of the hops sums each chunk at one rank. The second half passes
		 * the sums round the ring.
		 */
		for (int hop = 0; hop < 2 * (RANKS - 1); hop++) {
			step("round %d, hop %d", round, hop);
			sequence++;
			FOR_EACH(rank, ranks)
				offer_buffer(rank, sequence);
			FOR_EACH(rank, ranks)
				send_chunk(rank, sequence, chunk_behind(rank, hop));
			FOR_EACH(rank, ranks)
				receive_chunk(rank, sequence, chunk_behind(rank, hop + 1),
					      hop < RANKS - 1);
		}

		for (int i = 0; i < RANKS * CHUNK; i++) {
			uint32_t sum = 0;

			for (int number = 0; number < RANKS; number++)
				sum += input(round, number, i);
			FOR_EACH(rank, ranks)
				CHECK_EQ(*element(rank, i), sum);
		}
	}

	FOR_EACH(rank, ranks) {
		queues_destroy(&rank->to_next);
		queues_destroy(&rank->from_previous);
		queues_destroy(&rank->flush);
		MUST(ibv_dereg_mr(rank->region));
		free(rank->memory);
	}
}
