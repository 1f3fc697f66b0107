/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Messages in registered memory, between guard bytes.
 *
 * Each byte of a message depends on its position and on a seed, and never equals a guard byte. So a
 * byte that is lost, misplaced, left from an earlier message or written out of bounds shows.
 */
#ifndef MESSAGE_H
#define MESSAGE_H

#include "node.h"

#define MAX_PIECES 16
/* Bytes before, between and after the pieces. Odd, so that no two pieces are aligned alike. */
#define GUARD_LENGTH 67

#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct message {
	struct ibv_sge pieces[MAX_PIECES];
	int count;
	size_t length;
	/* The pieces and all their guards. */
	uint8_t *start;
	uint8_t *end;
	uint8_t guard;
};

/* What a requester needs to reach a message of one piece. */
struct target {
	uint64_t address;
	uint64_t rkey;
};

/* A region with room for any message of up to max_length bytes. */
struct ibv_mr *region_create(struct node *node, size_t max_length);
void region_destroy(struct ibv_mr *region);

/*
 * Cuts length bytes of the region into uneven pieces, at most one for each byte, and blanks them
 * with guard bytes. The seed chooses the cuts and the offset in the page.
 */
struct message message_place(struct ibv_mr *region, size_t length, int pieces, unsigned int seed);

/* Also changes the guards, so that an overrun cannot pass by copying one guard onto another. */
void message_fill(struct message *message, unsigned int seed);

/* Checks that the message is as message_fill() with this seed would make it, guards included. */
void message_check(const struct message *message, unsigned int seed);
/* Checks that the message is still as message_place() left it. */
void message_check_blank(const struct message *message);

/* Tells the other end where this end's message is, and learns the same. Also a barrier. */
struct target exchange_targets(struct node *node, const struct message *message, uint32_t rkey);

#endif
