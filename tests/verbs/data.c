// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Every byte of a send, a write and a read arrives in its place, and no other byte changes. */
#include "scenario.h"

#define MIB (1 << 20)

struct operation {
	const char *name;
	enum ibv_wr_opcode opcode;
	enum ibv_wc_opcode completion;
};

static const struct operation sending = { "send", IBV_WR_SEND, IBV_WC_SEND };
static const struct operation writing = { "write", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE };
static const struct operation reading = { "read", IBV_WR_RDMA_READ, IBV_WC_RDMA_READ };

static int bytes_in(enum ibv_mtu mtu)
{
	return 128 << mtu;
}

static void transfer(struct queues *queues, struct ibv_mr *region, struct operation operation,
		     size_t length)
{
	/*
	 * Five piece counts cycle against the seven sizes around each multiple of the MTU, so that
	 * their combinations vary.
	 */
	static const int piece_counts[] = { 1, 2, 3, 7, MAX_PIECES };
	static unsigned int seed;

	struct node *node = queues->node;
	bool receives = !node->requester && operation.opcode == IBV_WR_SEND;
	bool is_source = node->requester != (operation.opcode == IBV_WR_RDMA_READ);
	int pieces = 1;

	seed++;
	if (node->requester)
		pieces = piece_counts[seed % ARRAY_SIZE(piece_counts)];
	if (receives)
		pieces = piece_counts[seed / 3 % ARRAY_SIZE(piece_counts)];
	step("%s %u, of %zu bytes in %d pieces at MTU %d", operation.name, seed, length, pieces,
	     bytes_in(queues->settings.mtu));

	struct message message = message_place(region, length, pieces, 2 * seed + node->requester);

	if (is_source)
		message_fill(&message, seed);
	if (receives) {
		struct message room = message;

		/*
		 * Make every other receive longer than the message, by extending it over its last
		 * guard.
		 */
		if (room.count && seed % 2)
			room.pieces[room.count - 1].length += GUARD_LENGTH;
		post_receive(queues, &room, seed);
	}

	struct target target = exchange_targets(node, &message, region->rkey);

	if (node->requester) {
		struct ibv_wc done = complete(queues, request(operation.opcode, &message, target));

		CHECK_EQ(done.opcode, operation.completion);
		if (!is_source) {
			CHECK_EQ(done.byte_len, length);
			/*
			 * Check at once, because the data must be in place before the completion
			 * appears.
			 */
			message_check(&message, seed);
		}
	}
	barrier(node);
	if (receives) {
		struct ibv_wc done = await(queues->recv_cq, seed, IBV_WC_SUCCESS);

		CHECK_EQ(done.opcode, IBV_WC_RECV);
		CHECK_EQ(done.byte_len, length);
		CHECK_EQ(done.wc_flags & IBV_WC_WITH_IMM, 0);
	}
	if (is_source || !node->requester)
		message_check(&message, seed);
}

/*
 * Tries each size within 3 bytes of several multiples of the MTU, so that every amount of padding
 * occurs on both sides of a packet boundary.
 */
static void around_mtu_multiples(struct node *node, struct operation operation)
{
	static const int multiples[] = { 0, 1, 2, 3, 4, 16, 33, 64 };
	struct ibv_mr *region = region_create(node, MIB);
	struct settings settings = defaults;

	for (settings.mtu = IBV_MTU_256; settings.mtu <= IBV_MTU_4096; settings.mtu++) {
		struct queues queues = queues_connect(node, settings);

		FOR_EACH(multiple, multiples) {
			int middle = *multiple * bytes_in(settings.mtu);

			for (int length = middle ? middle - 3 : 0; length <= middle + 3; length++)
				transfer(&queues, region, operation, length);
		}
		queues_destroy(&queues);
	}
	region_destroy(region);
}

static void large(struct node *node, struct operation operation)
{
	static const struct {
		enum ibv_mtu mtu;
		size_t length;
	} cases[] = {
		{ IBV_MTU_512, MIB },
		{ IBV_MTU_1024, 4 * MIB + 1 },
		{ IBV_MTU_2048, 16 * MIB + 2 },
		{ IBV_MTU_256, 64 * MIB - 1 },
		{ IBV_MTU_4096, 64 * MIB },
	};
	struct ibv_mr *region = region_create(node, 64 * MIB);
	struct settings settings = defaults;

	FOR_EACH(one, cases) {
		settings.mtu = one->mtu;

		struct queues queues = queues_connect(node, settings);

		transfer(&queues, region, operation, one->length);
		queues_destroy(&queues);
	}
	region_destroy(region);
}

SCENARIO(send_sizes)
{
	around_mtu_multiples(node, sending);
}

SCENARIO(write_sizes)
{
	around_mtu_multiples(node, writing);
}

SCENARIO(read_sizes)
{
	around_mtu_multiples(node, reading);
}

SCENARIO(send_large)
{
	large(node, sending);
}

SCENARIO(write_large)
{
	large(node, writing);
}

SCENARIO(read_large)
{
	large(node, reading);
}

/* A few sends, writes and reads, to show that a path works. */
SCENARIO(traffic)
{
	const struct operation operations[] = { sending, writing, reading };
	struct ibv_mr *region = region_create(node, MIB);
	struct queues queues = queues_connect(node, defaults);

	FOR_EACH(operation, operations)
		for (size_t length = 1; length < MIB; length *= 7)
			transfer(&queues, region, *operation, length);
	queues_destroy(&queues);
	region_destroy(region);
}
