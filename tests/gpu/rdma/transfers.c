// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * RDMA from one guest's GPU memory into another's. While a request is under way, neither guest's
 * GPUs may copy a byte from or to its RAM.
 */
#include "mirror.h"

/* guest/gpu/rdma.rs expects at least the last of these in the adapters' counters. */
static const size_t lengths[] = { 1, 61, PAGE, 70001, MIB + 3 };

/* The requester uses its GPU 0 and the responder its GPU 1, so that a mixed-up BAR would show. */
static int gpu_of(const struct node *node)
{
	return !node->requester;
}

/*
 * The requester posts `wr`, whose target is already set, and both ends wait until it has completed.
 * `before` is this end's count from before it told the other end that it was ready.
 */
static void complete_directly(struct queues *queues, struct ibv_send_wr wr, uint64_t before)
{
	if (queues->node->requester)
		complete(queues, wr);
	barrier(queues->node);
	CHECK_EQ(bytes_through_ram(), before);
}

static void move_messages(struct node *node, enum ibv_wr_opcode opcode)
{
	struct queues queues = queues_connect(node, defaults);
	bool is_source = node->requester != (opcode == IBV_WR_RDMA_READ);
	bool receives = opcode == IBV_WR_SEND && !node->requester;

	FOR_EACH(length, lengths) {
		unsigned int seed = length - lengths + 1;
		struct mirrored message;
		struct target target;
		uint64_t before;

		step("%zu bytes", *length);
		message = mirrored_create(node, gpu_of(node), *length,
					  node->requester ? 3 : receives ? 2 : 1,
					  2 * seed + node->requester);
		if (is_source)
			mirrored_fill(&message, seed);
		if (receives)
			post_receive(&queues, &message.on_gpu, seed);
		before = bytes_through_ram();
		target = exchange_targets(node, &message.on_gpu, message.region->rkey);
		complete_directly(&queues, request(opcode, &message.on_gpu, target), before);
		if (receives)
			CHECK_EQ(await(queues.recv_cq, seed, IBV_WC_SUCCESS).byte_len, *length);
		mirrored_check(&message, seed);
		mirrored_destroy(&message);
	}
	queues_destroy(&queues);
}

SCENARIO(writes)
{
	move_messages(node, IBV_WR_RDMA_WRITE);
}

SCENARIO(reads)
{
	move_messages(node, IBV_WR_RDMA_READ);
}

SCENARIO(sends)
{
	move_messages(node, IBV_WR_SEND);
}

/* Registers memory on this end's GPU, which holds `bytes` and starts within its second page. */
static struct ibv_mr *register_copy(struct node *node, const void *bytes, size_t size)
{
	size_t offset = PAGE + 1000;
	char *memory = (char *)device_memory(gpu_of(node), offset + size) + offset;

	transfer(memory, bytes, size);
	return MADE(cnuaspeermem_reg_mr(node->pd, memory, size, ALL_ACCESS));
}

static struct target exchange_regions(struct node *node, struct ibv_mr *region)
{
	struct target mine = { (uintptr_t)region->addr, region->rkey }, theirs;

	exchange(node, &mine, &theirs, sizeof(mine));
	return theirs;
}

/* The middle word of the responder is the target. The old values land in the requester's GPU. */
SCENARIO(atomics)
{
	const uint64_t first = 0x11223344ffffffff, second = first + 2, third = 0xfedcba9876543210;
	uint64_t start[] = { 7, 7, first, 7, 7 };
	struct queues queues = queues_connect(node, defaults);
	struct ibv_mr *region = register_copy(node, start, sizeof(start));
	struct words words = { .values = region->addr, .region = region };
	uint64_t before = bytes_through_ram();
	struct target target = exchange_regions(node, region);

	target.address += 2 * sizeof(uint64_t);
	complete_directly(&queues, fetch_and_add(&words, 1, target, 2), before);
	complete_directly(&queues, compare_and_swap(&words, 2, target, second, third), before);
	complete_directly(&queues, compare_and_swap(&words, 3, target, second, 0), before);
	if (node->requester)
		check_same(words.values, (uint64_t[]){ 7, first, second, third, 7 }, sizeof(start));
	else
		check_same(words.values, (uint64_t[]){ 7, 7, third, 7, 7 }, sizeof(start));
	queues_destroy(&queues);
	MUST(cnuaspeermem_dereg_mr(region));
}

/*
 * The requester's GPU computes a product, the adapter writes it, and the responder's GPU doubles it
 * and takes its dot product with itself. Only that one number ever reaches the responder's CPU.
 */
SCENARIO(a_kernels_result)
{
	enum { N = 256, COUNT = N * N, SIZE = COUNT * sizeof(float) };
	float *column = small_numbers(N, 1), *row = small_numbers(N, 2), dot;
	struct queues queues = queues_connect(node, defaults);
	struct ibv_mr *region = register_copy(node, small_numbers(COUNT, 3), SIZE);
	struct message product = {
		.pieces = { { (uintptr_t)region->addr, SIZE, region->lkey } }, .count = 1,
	};
	float *a = uploaded(column, N * sizeof(float)), *b = uploaded(row, N * sizeof(float));
	uint64_t before = bytes_through_ram();
	double column_squares = 0, row_squares = 0;

	MUST(cnuasSetDevice(gpu_of(node)));
	if (node->requester) {
		MUST(cnuasSgemm(N, N, 1, 1, a, b, 0, region->addr, NULL));
		MUST(cnuasDeviceSynchronize());
	}
	complete_directly(&queues, request(IBV_WR_RDMA_WRITE, &product,
					   exchange_regions(node, region)), before);
	if (!node->requester) {
		MUST(cnuasVectorScaleF32(region->addr, 2, COUNT, NULL));
		MUST(cnuasVectorDotF32(region->addr, region->addr, &dot, COUNT, NULL));
		CHECK_EQ(bytes_through_ram(), before);
		for (int i = 0; i < N; i++) {
			column_squares += column[i] * column[i];
			row_squares += row[i] * row[i];
		}
		CHECK(dot == (float)(4 * column_squares * row_squares));
	}
	queues_destroy(&queues);
	MUST(cnuaspeermem_dereg_mr(region));
}
