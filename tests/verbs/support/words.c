// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "words.h"

#include <string.h>

#include "check.h"

struct words words_create(struct node *node, size_t count)
{
	struct ibv_mr *region = region_create(node, count * sizeof(uint64_t));

	memset(region->addr, 0, region->length);
	return (struct words){ .values = region->addr, .region = region };
}

void words_destroy(struct words *words)
{
	region_destroy(words->region);
}

struct target word_at(const struct words *words, size_t index)
{
	return (struct target){ (uintptr_t)&words->values[index], words->region->rkey };
}

struct ibv_send_wr fetch_and_add(struct words *words, size_t result, struct target target,
				 uint64_t addend)
{
	words->piece = (struct ibv_sge){
		(uintptr_t)&words->values[result], sizeof(uint64_t), words->region->lkey
	};
	return (struct ibv_send_wr){
		.wr_id = result,
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &words->piece,
		.num_sge = 1,
		.wr.atomic = {
			.remote_addr = target.address,
			.compare_add = addend,
			.rkey = target.rkey,
		},
	};
}

struct ibv_send_wr compare_and_swap(struct words *words, size_t result, struct target target,
				    uint64_t expected, uint64_t replacement)
{
	struct ibv_send_wr wr = fetch_and_add(words, result, target, expected);

	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.wr.atomic.swap = replacement;
	return wr;
}
