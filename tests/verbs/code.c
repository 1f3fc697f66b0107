// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Code that arrives by RDMA must be the code that runs, even if the emulator has translated older
 * code at that address.
 */
#define _GNU_SOURCE
#include <cpuid.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

#define PAGE 4096
#define AREA (2 * PAGE)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define READ_EXECUTE (PROT_READ | PROT_EXEC)
#define ROUNDS 200

/*
 * A function of eight bytes, so that an atomic can swap it: `mov $value, %eax; ret`, and a last
 * byte that a program can poll.
 */
union function {
	struct __attribute__((packed)) {
		uint8_t move;
		uint32_t value;
		uint8_t ret;
		uint8_t padding;
		uint8_t round;
	};
	uint64_t word;
};

static union function returning(uint32_t value)
{
	return (union function){ .move = 0xb8, .value = value, .ret = 0xc3, .round = value };
}

static uint32_t call(void *code)
{
	unsigned int a, b, c, d;

	/*
	 * x86 requires a serialising instruction before running code that another agent has
	 * written.
	 */
	__cpuid(0, a, b, c, d);
	return ((uint32_t (*)(void))code)();
}

static uint8_t *map(int protection, int file)
{
	int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	uint8_t *area = mmap(NULL, AREA, protection, flags, file, 0);

	CHECK(area != MAP_FAILED);
	return area;
}

static struct ibv_mr *register_area(struct node *node, void *area)
{
	return MADE(ibv_reg_mr(node->pd, area, AREA, FULL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC));
}

static struct pair connect_pair(struct node *node)
{
	struct settings settings = defaults;

	settings.access |= IBV_ACCESS_REMOTE_ATOMIC;
	return pair_connect(node, settings);
}

/* Posts the request that puts `length` bytes of `data` at `to`, which is in `region`. */
static void post_delivery(struct pair *pair, enum ibv_wr_opcode opcode, struct ibv_mr *region,
			  uint8_t *to, const void *data, uint32_t length)
{
	struct ibv_mr *staging = pair->source.region;
	struct message source = { .pieces = { { (uintptr_t)staging->addr, length, staging->lkey } },
				  .count = 1, .length = length };
	struct message sink = { .pieces = { { (uintptr_t)to, length, region->lkey } },
				.count = 1, .length = length };
	struct ibv_send_wr wr = request(opcode, &source,
					(struct target){ (uintptr_t)to, region->rkey });

	memcpy(staging->addr, data, length);
	if (opcode == IBV_WR_SEND) {
		post_receive(&pair->responder, &sink, 0);
	} else if (opcode == IBV_WR_RDMA_READ) {
		wr = request(opcode, &sink,
			     (struct target){ (uintptr_t)staging->addr, staging->rkey });
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = (uintptr_t)to;
		wr.wr.atomic.rkey = region->rkey;
		memcpy(&wr.wr.atomic.compare_add, to, length);
		memcpy(&wr.wr.atomic.swap, data, length);
	}
	wr.wr_id = 0;
	post_send(&pair->requester, wr);
}

static void write_function(struct pair *pair, struct ibv_mr *region, uint32_t value)
{
	union function code = returning(value);

	post_delivery(pair, IBV_WR_RDMA_WRITE, region, region->addr, &code, sizeof(code));
	await(pair->requester.send_cq, 0, IBV_WC_SUCCESS);
}

SCENARIO(code_by_each_operation)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND, IBV_WR_ATOMIC_CMP_AND_SWP };
	struct pair pair = connect_pair(node);
	uint8_t *area = map(READ_WRITE | PROT_EXEC, -1);
	struct ibv_mr *region = register_area(node, area);
	uint32_t value = 0;

	FOR_EACH(opcode, opcodes) {
		step("delivering code by opcode %d", *opcode);
		for (int round = 0; round < ROUNDS; round++) {
			union function code = returning(++value);

			post_delivery(&pair, *opcode, region, area, &code, sizeof(code));
			if (*opcode == IBV_WR_SEND) {
				await(pair.responder.recv_cq, 0, IBV_WC_SUCCESS);
				CHECK_EQ(call(area), value);
			}
			await(pair.requester.send_cq, 0, IBV_WC_SUCCESS);
			CHECK_EQ(call(area), value);
		}
	}

	step("polling the last byte of a write");
	for (int round = 0; round < ROUNDS; round++) {
		union function code = returning(++value);

		post_delivery(&pair, IBV_WR_RDMA_WRITE, region, area, &code, sizeof(code));
		while (__atomic_load_n(&area[sizeof(code) - 1], __ATOMIC_ACQUIRE) != code.round)
			;
		CHECK_EQ(call(area), value);
		await(pair.requester.send_cq, 0, IBV_WC_SUCCESS);
	}
	MUST(ibv_dereg_mr(region));
	pair_destroy(&pair);
}

/*
 * The memory is never writable and executable at once. In the second half, it is not executable
 * while it is registered either.
 */
SCENARIO(code_behind_mprotect)
{
	struct pair pair = connect_pair(node);
	uint8_t *area = map(READ_WRITE, -1);
	struct ibv_mr *region = register_area(node, area);

	MUST(mprotect(area, AREA, READ_EXECUTE));
	for (uint32_t value = 1; value < 4; value++) {
		write_function(&pair, region, value);
		CHECK_EQ(call(area), value);
	}
	MUST(ibv_dereg_mr(region));

	for (uint32_t value = 4; value < 8; value++) {
		MUST(mprotect(area, AREA, READ_WRITE));
		region = register_area(node, area);
		write_function(&pair, region, value);
		MUST(ibv_dereg_mr(region));
		MUST(mprotect(area, AREA, READ_EXECUTE));
		CHECK_EQ(call(area), value);
	}
	pair_destroy(&pair);
}

/* The memory is executable only in another process's mapping. */
SCENARIO(code_in_a_second_mapping)
{
	struct pair pair = connect_pair(node);
	int file = memfd_create("code", 0), status;

	MUST(ftruncate(file, AREA));

	struct ibv_mr *region = register_area(node, map(READ_WRITE, file));

	for (uint32_t value = 1; value < 4; value++) {
		write_function(&pair, region, value);
		if (!fork())
			_exit(call(map(READ_EXECUTE, file)));
		CHECK(wait(&status) > 0 && WIFEXITED(status));
		CHECK_EQ(WEXITSTATUS(status), value);
	}
	MUST(ibv_dereg_mr(region));
	pair_destroy(&pair);
}

/*
 * A jump instruction starts in the last byte of a page. RDMA rewrites only its displacement, which
 * is in the next page.
 */
SCENARIO(code_across_a_page_boundary)
{
	struct pair pair = connect_pair(node);
	uint8_t *area = map(READ_WRITE | PROT_EXEC, -1);
	union function *functions = (union function *)area;

	/*
	 * Touch the second page first, so that the two are unlikely to be neighbours in physical
	 * memory.
	 */
	area[PAGE] = 0;
	area[PAGE - 1] = 0xe9;

	struct ibv_mr *region = register_area(node, area);

	for (uint32_t value = 0; value < 4; value++) {
		int32_t distance = (uint8_t *)&functions[value] - (area + PAGE + sizeof(distance));

		functions[value] = returning(value);
		post_delivery(&pair, IBV_WR_RDMA_WRITE, region, area + PAGE, &distance,
			      sizeof(distance));
		await(pair.requester.send_cq, 0, IBV_WC_SUCCESS);
		CHECK_EQ(call(area + PAGE - 1), value);
	}
	MUST(ibv_dereg_mr(region));
	pair_destroy(&pair);
}
