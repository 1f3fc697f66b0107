// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Checked traffic in memory that another thread keeps unmapping, remapping, dropping and forking.
 *
 * Each end has one region of three parts. Those of the two kinds that keep their contents are
 * disturbed at any moment. The third gets new pages, and so is disturbed only between its transfers.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"
#include "support/paged.h"

#define PART_SIZE (128 << 10)
#define LENGTH 100001
#define ROUNDS 60

enum part { SHARED, PRIVATE, REPLACED, PARTS };

struct churn {
	uint8_t *start;
	int file;
	/* Held while the replaced part is in use. */
	pthread_mutex_t replacing;
	atomic_int passes;
	atomic_bool is_over;
};

static void disturb(struct churn *churn, int kind)
{
	uint8_t *shared = churn->start + SHARED * PART_SIZE;
	uint8_t *replaced = churn->start + REPLACED * PART_SIZE;
	pid_t child;

	switch (kind) {
	case 0:
		MUST(madvise(shared, PART_SIZE, MADV_DONTNEED));
		break;
	case 1:
		map_at(shared, PART_SIZE, MAP_SHARED, churn->file);
		break;
	case 2:
		/* The next write to a private page may move it, and the device must follow. */
		child = fork();
		CHECK(child >= 0);
		if (!child)
			_exit(0);
		for (size_t at = 0; at < PART_SIZE; at += 4096)
			MUST(madvise(churn->start + PRIVATE * PART_SIZE + at, 4096, MADV_POPULATE_WRITE));
		CHECK_EQ(waitpid(child, NULL, 0), child);
		break;
	default:
		if (pthread_mutex_trylock(&churn->replacing))
			break;
		MUST(munmap(replaced, PART_SIZE));
		map_at(replaced, PART_SIZE, MAP_PRIVATE, -1);
		MUST(pthread_mutex_unlock(&churn->replacing));
	}
}

static void *keep_disturbing(void *argument)
{
	struct churn *churn = argument;

	while (!churn->is_over) {
		disturb(churn, churn->passes++ % 4);
		/* Leaves the faults time to finish, on a guest with one CPU. */
		usleep(500);
	}
	return NULL;
}

/* The requester writes its part to the responder's, and reads it back. Both check what they have. */
static void round_trip(struct queues *queues, struct ibv_mr *region, enum part part, int seed)
{
	struct node *node = queues->node;
	struct ibv_mr piece = *region;

	piece.addr += part * PART_SIZE;
	piece.length = PART_SIZE;
	struct message message = message_place(&piece, LENGTH, 1, seed);
	struct target theirs = exchange_targets(node, &message, region->rkey);

	if (node->requester) {
		message_fill(&message, seed);
		complete(queues, request(IBV_WR_RDMA_WRITE, &message, theirs));
		message_blank(&message);
		complete(queues, request(IBV_WR_RDMA_READ, &message, theirs));
	}
	barrier(node);
	message_check(&message, seed);
}

SCENARIO(paging_churn)
{
	struct ibv_mr *region = paged_create(node, PARTS * PART_SIZE, MAP_PRIVATE);
	struct churn churn = {
		.start = region->addr,
		.file = memfd_create("churn", 0),
		.replacing = PTHREAD_MUTEX_INITIALIZER,
	};
	struct queues queues = queues_connect(node, defaults);
	pthread_t thread;

	MUST(ftruncate(churn.file, PART_SIZE));
	disturb(&churn, 1);
	MUST(pthread_create(&thread, NULL, keep_disturbing, &churn));
	for (int round = 0; round < ROUNDS; round++) {
		int passes = churn.passes;

		step("round %d", round);
		round_trip(&queues, region, SHARED, round);
		round_trip(&queues, region, PRIVATE, round);
		MUST(pthread_mutex_lock(&churn.replacing));
		round_trip(&queues, region, REPLACED, round);
		MUST(pthread_mutex_unlock(&churn.replacing));
		while (churn.passes < passes + 4)
			sched_yield();
	}
	churn.is_over = true;
	MUST(pthread_join(thread, NULL));
	queues_destroy(&queues);
	MUST(close(churn.file));
	paged_destroy(region);
}
