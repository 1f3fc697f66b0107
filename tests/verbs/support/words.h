/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Registered 64-bit words, for the targets and the results of atomics. */
#ifndef WORDS_H
#define WORDS_H

#include "message.h"

struct words {
	uint64_t *values;
	struct ibv_mr *region;
	/*
	 * The scatter/gather entry of the latest request. Post that request before making the next.
	 */
	struct ibv_sge piece;
};

/* Makes `count` words that are all zero. */
struct words words_create(struct node *node, size_t count);
void words_destroy(struct words *words);

struct target word_at(const struct words *words, size_t index);

/* Signalled requests, with the id `result`, that leave the old value in words->values[result]. */
struct ibv_send_wr fetch_and_add(struct words *words, size_t result, struct target target,
				 uint64_t addend);
struct ibv_send_wr compare_and_swap(struct words *words, size_t result, struct target target,
				    uint64_t expected, uint64_t replacement);

#endif
