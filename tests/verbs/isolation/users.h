/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Unprivileged users, and access to the rings that such a user can write to. */
#ifndef USERS_H
#define USERS_H

#include <sys/types.h>

#include "../scenario.h"
#include "../support/domains.h"
#include "../support/uverbs.h"

#define VICTIM_UID 60001
#define INTRUDER_UID 60002

/* Where a context's pages are in the device's file. */
#define DOORBELL_OFFSET 0
#define STATUS_OFFSET PAGE

/* Like FOR_EACH, over the values that are listed. */
#define FOR_VALUES(item, ...)							\
	for (uint32_t item##s_[] = { __VA_ARGS__ }, *item = item##s_;		\
	     item < item##s_ + ARRAY_SIZE(item##s_); item++)

/* Runs `work` in a new process as that user, with a new context and the same peer. */
pid_t user_start(uid_t user, struct node *node, void (*work)(struct node *node));
/*
 * Waits for a process from user_start(), which must succeed, and returns its id. -1 waits for any.
 */
pid_t user_await(pid_t process);

/* Defines a scenario that runs alone, as an unprivileged user. */
#define USER_SCENARIO(name)							\
	static void as_user_##name(struct node *node);				\
	SCENARIO(name)								\
	{									\
		user_await(user_start(INTRUDER_UID, node, as_user_##name));	\
	}									\
	static void as_user_##name(struct node *node)

struct ring {
	volatile struct cnuas_ring_control *control;
	/* The size of the ring's whole memory, including the control block. */
	size_t length;
};

/*
 * Like node_alone(), but in a parent domain whose allocator records each ring that the provider
 * makes. recent_ring() then exposes those rings to the scenario.
 */
struct node node_exposed(const struct node *node);
/*
 * The ring that was made `age` rings before the latest. A queue pair's send ring is made before its
 * receive ring.
 */
struct ring recent_ring(unsigned int age);
/* Makes a CQ in the node's parent domain, so that its ring is exposed too. */
struct ibv_cq *exposed_cq(struct node *node, uint32_t entries);

/* The layout of the ring entries in a queue pair from queues_create(). */
struct send_entry {
	struct cnuas_send_wqe wqe;
	union {
		struct cnuas_sge sges[MAX_PIECES];
		struct cnuas_bind_segment bind;
		struct cnuas_flush_segment flush;
	};
};

struct receive_entry {
	struct cnuas_receive_wqe wqe;
	struct cnuas_sge sges[MAX_PIECES];
};

void *entries_of(struct ring ring);

/* Maps the doorbell page of the node's context. */
uint8_t *doorbell_map(struct node *node);
void doorbell_ring(uint8_t *page, size_t offset, uint32_t qpn);

#endif
