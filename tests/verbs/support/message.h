/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Messages in registered memory, between guard bytes. A message consists of pieces, which are its
 * scatter/gather entries.
 *
 * Each byte of a message depends on its position and on a seed, and never equals a guard byte. So
 * the checks notice a byte that is lost, misplaced, left from an earlier message or written out of
 * bounds.
 */
#ifndef MESSAGE_H
#define MESSAGE_H

#include "node.h"

#define MAX_PIECES 16
/*
 * The number of guard bytes before, between and after the pieces. It is odd, so that the pieces get
 * different alignments.
 */
#define GUARD_LENGTH 67

#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct message {
	struct ibv_sge pieces[MAX_PIECES];
	int count;
	size_t length;
	/* The memory that the pieces and all their guards cover. */
	uint8_t *start;
	uint8_t *end;
	uint8_t guard;
};

/* The remote address and R_Key with which a requester reaches a message of one piece. */
struct target {
	uint64_t address;
	uint64_t rkey;
};

/* A message of one piece, in a region of its own. */
struct buffer {
	struct ibv_mr *region;
	struct message message;
};

/*
 * Registers a region with all access rights, and with room for any message of up to max_length
 * bytes.
 */
struct ibv_mr *region_create(struct node *node, size_t max_length);
void region_destroy(struct ibv_mr *region);

/*
 * Lays out a message of `length` bytes in the region, in uneven pieces, and blanks it: all its
 * bytes get the guard value. There are fewer than `pieces` pieces if the message has fewer bytes
 * than that. The seed chooses the cuts and the offset in the page.
 */
struct message message_place(struct ibv_mr *region, size_t length, int pieces, unsigned int seed);

/* Makes a buffer with a blank message. Free it with region_destroy() on its region. */
struct buffer buffer_create(struct node *node, size_t length);

void message_blank(struct message *message);
/*
 * Fills the message with the seed's pattern. Its guards get a different value from a blank
 * message's, so that an overrun that copies one guard onto another is noticed.
 */
void message_fill(struct message *message, unsigned int seed);

/* Checks that the message is as message_fill() with this seed would make it, guards included. */
void message_check(const struct message *message, unsigned int seed);
/* Checks that the message is still blank, as message_place() left it. */
void message_check_blank(const struct message *message);

struct target target_of(const struct message *message, uint32_t rkey);
/*
 * Sends the target of this end's message to the other end, and returns the other end's. Also acts
 * as a barrier.
 */
struct target exchange_targets(struct node *node, const struct message *message, uint32_t rkey);

#endif
