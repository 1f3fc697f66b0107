// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Compare-and-swap and fetch-and-add. */
#include "scenario.h"

/* All bytes of these values differ, so a wrong byte order shows. */
#define FIRST 0x0123456789abcdef
#define SECOND 0xf1e2d3c4b5a69788

SCENARIO(atomic_values)
{
	static const struct {
		bool swaps;
		uint64_t operand, swap, after;
	} rows[] = {
		{ true, 0, FIRST, FIRST },
		{ true, FIRST ^ 1ull << 63, SECOND, FIRST },
		{ true, FIRST ^ 1, SECOND, FIRST },
		{ false, 0, 0, FIRST },
		{ false, SECOND, 0, FIRST + SECOND },
		{ true, FIRST + SECOND, UINT32_MAX, UINT32_MAX },
		{ false, 1, 0, 1ull << 32 },
		{ false, UINT64_MAX, 0, UINT32_MAX },
	};
	struct queues queues = queues_connect(node, defaults);
	struct words words = words_create(node, 3);
	struct target mine = word_at(&words, 1), target;
	uint64_t before = 0;

	exchange(node, &mine, &target, sizeof(mine));
	FOR_EACH(row, rows) {
		step("row %td", row - rows);
		if (node->requester) {
			struct ibv_wc done = complete(&queues, row->swaps ?
				compare_and_swap(&words, 1, target, row->operand, row->swap) :
				fetch_and_add(&words, 1, target, row->operand));

			CHECK_EQ(done.opcode, row->swaps ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
			CHECK_EQ(done.byte_len, sizeof(uint64_t));
		}
		barrier(node);
		CHECK_EQ(words.values[1], node->requester ? before : row->after);
		CHECK_EQ(words.values[0] | words.values[2], 0);
		barrier(node);
		before = row->after;
	}
	queues_destroy(&queues);
	words_destroy(&words);
}

#define TAKERS 4
#define TICKETS 2048

/*
 * Both ends draw tickets from one word with fetch-and-add, each over several queue pairs. No ticket
 * may be drawn twice.
 */
SCENARIO(atomic_across_queue_pairs)
{
	struct words counter = words_create(node, 1), tickets = words_create(node, TICKETS);
	struct target target = word_at(&counter, 0), theirs;
	struct queues across[TAKERS], looped[TAKERS];
	struct queues *takers = node->requester ? across : looped;
	struct node self = node_alone(node);

	exchange(node, &target, &theirs, sizeof(target));
	if (node->requester)
		target = theirs;
	for (int i = 0; i < TAKERS; i++) {
		looped[i] = queues_create(&self, defaults);
		queues_start(&looped[i]);
		across[i] = queues_connect(node, defaults);
	}

	size_t batch = TAKERS * defaults.depth;

	for (size_t first = 0; first < TICKETS; first += batch) {
		barrier(node);
		for (size_t i = first; i < first + batch; i++)
			post_send(&takers[i % TAKERS], fetch_and_add(&tickets, i, target, 1));
		for (size_t i = first; i < first + batch; i++)
			await(takers[i % TAKERS].send_cq, i, IBV_WC_SUCCESS);
	}

	uint64_t all[2 * TICKETS];
	bool drawn[2 * TICKETS] = {};

	memcpy(all, tickets.values, sizeof(all) / 2);
	exchange(node, all, all + TICKETS, sizeof(all) / 2);
	FOR_EACH(ticket, all) {
		CHECK(*ticket < ARRAY_SIZE(drawn) && !drawn[*ticket]);
		drawn[*ticket] = true;
	}
	CHECK_EQ(counter.values[0], node->requester ? 0 : ARRAY_SIZE(all));

	for (int i = 0; i < TAKERS; i++) {
		queues_destroy(&across[i]);
		queues_destroy(&looped[i]);
	}
	words_destroy(&counter);
	words_destroy(&tickets);
}

/*
 * A repeated atomic returns its first result and is not executed again. To repeat one, the
 * requester restarts with the same PSN, which looks to the responder as if the response was lost.
 */
SCENARIO(duplicate_executes_once)
{
	struct pair pair = pair_connect(node, defaults);
	struct words words = words_create(node, 3);

	words.values[0] = FIRST;
	for (size_t result = 1; result <= 2; result++) {
		complete(&pair.requester, fetch_and_add(&words, result, word_at(&words, 0), 5));
		CHECK_EQ(words.values[result], FIRST);
		CHECK_EQ(words.values[0], FIRST + 5);
		set_state(&pair.requester, IBV_QPS_RESET);
		queues_start(&pair.requester);
	}
	words_destroy(&words);
	pair_destroy(&pair);
}

SCENARIO(atomic_errors)
{
	struct pair pair = pair_connect(node, defaults);
	struct words words = words_create(node, 3);
	struct ibv_mr *plain = MADE(ibv_reg_mr(node->pd, words.values, 8, FULL_ACCESS));
	struct target sound = word_at(&words, 0);
	struct target misaligned = { sound.address + 4, sound.rkey };
	struct target forbidden = { sound.address, plain->rkey };

	step("an address that is not a word's");
	pair_fail(&pair, fetch_and_add(&words, 2, misaligned, 1), IBV_WC_REM_INV_REQ_ERR);
	step("a region without the right");
	pair_fail(&pair, compare_and_swap(&words, 2, forbidden, 0, 1), IBV_WC_REM_ACCESS_ERR);
	step("a queue pair without the right");
	pair.responder.settings.access &= ~IBV_ACCESS_REMOTE_ATOMIC;
	pair_restart(&pair);
	pair_fail(&pair, fetch_and_add(&words, 2, sound, 1), IBV_WC_REM_INV_REQ_ERR);
	CHECK_EQ(words.values[0] | words.values[1], 0);

	MUST(ibv_dereg_mr(plain));
	words_destroy(&words);
	pair_destroy(&pair);
}
