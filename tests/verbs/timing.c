// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * For the benchmark: each scenario prints how long some calls take. Each makes those calls first
 * without counting them, because the emulator translates code when it first runs it.
 */
#include <stdio.h>

#include "scenario.h"

#define REPEATS 500

static uint64_t register_once(struct node *node, void *bytes, size_t length)
{
	uint64_t start = now();
	struct ibv_mr *region = MADE(ibv_reg_mr(node->pd, bytes, length, IBV_ACCESS_LOCAL_WRITE));
	uint64_t time = now() - start;

	MUST(ibv_dereg_mr(region));
	return time;
}

static uint64_t register_a_page(struct node *node)
{
	static _Alignas(4096) char page[4096];

	return register_once(node, page, sizeof(page));
}

static uint64_t create_queues(struct node *node)
{
	uint64_t start = now();
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 256, NULL, NULL, 0));
	struct ibv_qp_init_attr wanted = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 128, .max_recv_wr = 128, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ibv_qp *qp = MADE(ibv_create_qp(node->pd, &wanted));
	uint64_t time = now() - start;

	MUST(ibv_destroy_qp(qp));
	MUST(ibv_destroy_cq(cq));
	return time;
}

static void print_mean_microseconds(struct node *node, uint64_t (*call)(struct node *))
{
	uint64_t total = 0;

	call(node);
	for (int i = 0; i < REPEATS; i++)
		total += call(node);
	printf("%.3f\n", total / 1e3 / REPEATS);
}

/* In milliseconds, for 256 MiB of resident memory. */
SCENARIO(time_a_registration)
{
	const size_t length = 256 << 20;
	uint8_t *bytes = memset(MADE(malloc(length)), 1, length);

	register_once(node, bytes, length / 64);
	printf("%.3f\n", register_once(node, bytes, length) / 1e6);
	free(bytes);
}

SCENARIO(time_a_small_registration)
{
	print_mean_microseconds(node, register_a_page);
}

SCENARIO(time_creating_queues)
{
	print_mean_microseconds(node, create_queues);
}
