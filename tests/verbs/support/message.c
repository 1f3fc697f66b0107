// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "message.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "check.h"

#define PAGE 4096
/* The guard values are even and all bytes of a pattern are odd, so the two cannot be confused. */
#define BLANK_GUARD 0x5a
#define SOURCE_GUARD 0xc6
#define ODD_BYTES 0x0101010101010101

static uint64_t scramble(uint64_t number)
{
	number *= 0x9e3779b97f4a7c15;
	return number ^ number >> 29;
}

/* Up to PAGE bytes of the seed's pattern, from any position. They are valid until the next call. */
static const uint8_t *pattern(unsigned int seed, size_t position, size_t length)
{
	static uint64_t words[PAGE / 8 + 1];
	uint64_t first = ((uint64_t)seed << 32) + position / 8 + 1;

	for (size_t i = 0; i * 8 < position % 8 + length; i++)
		words[i] = scramble(first + i) | ODD_BYTES;
	return (uint8_t *)words + position % 8;
}

static uint8_t *bytes_of(const struct ibv_sge *piece)
{
	return (uint8_t *)(uintptr_t)piece->addr;
}

struct ibv_mr *region_create(struct node *node, size_t max_length)
{
	size_t size = roundup(PAGE + max_length + (MAX_PIECES + 1) * GUARD_LENGTH, PAGE);
	void *memory = MADE(aligned_alloc(PAGE, size));

	return MADE(ibv_reg_mr(node->pd, memory, size,
			       FULL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND));
}

void region_destroy(struct ibv_mr *region)
{
	void *memory = region->addr;

	MUST(ibv_dereg_mr(region));
	free(memory);
}

struct message message_place(struct ibv_mr *region, size_t length, int pieces, unsigned int seed)
{
	struct message message = {
		.count = MIN((size_t)pieces, length),
		.length = length,
		.start = (uint8_t *)region->addr + scramble(seed) % PAGE,
	};

	message.end = message.start + GUARD_LENGTH;
	for (int i = 0; i < message.count; i++) {
		size_t left = message.count - i;
		size_t spread = 2 * (length - left) / left + 1;
		size_t cut = left == 1 ? length : 1 + scramble(seed + left) % spread;

		message.pieces[i] = (struct ibv_sge){ (uintptr_t)message.end, cut, region->lkey };
		message.end += cut + GUARD_LENGTH;
		length -= cut;
	}
	CHECK(message.end <= (uint8_t *)region->addr + region->length);
	message_blank(&message);
	return message;
}

struct buffer buffer_create(struct node *node, size_t length)
{
	struct ibv_mr *region = region_create(node, length);

	return (struct buffer){ region, message_place(region, length, 1, length) };
}

static void paint(struct message *message, uint8_t guard)
{
	message->guard = guard;
	memset(message->start, guard, message->end - message->start);
}

void message_blank(struct message *message)
{
	paint(message, BLANK_GUARD);
}

/* Calls visit() for each stretch of the message, with the pattern's bytes that belong there. */
static void walk(const struct message *message, unsigned int seed,
		 void (*visit)(uint8_t *bytes, const uint8_t *wanted, size_t length, size_t at))
{
	size_t position = 0;

	for (int i = 0; i < message->count; i++) {
		const struct ibv_sge *piece = &message->pieces[i];

		for (size_t done = 0, length; done < piece->length; done += length) {
			length = MIN(piece->length - done, PAGE);
			visit(bytes_of(piece) + done, pattern(seed, position, length), length,
			      position);
			position += length;
		}
	}
}

static void copy(uint8_t *bytes, const uint8_t *wanted, size_t length, size_t position)
{
	(void)position;
	memcpy(bytes, wanted, length);
}

static void compare(uint8_t *bytes, const uint8_t *wanted, size_t length, size_t position)
{
	if (!memcmp(bytes, wanted, length))
		return;
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != wanted[i])
			FAIL("byte %zu is %#x, not %#x", position + i, bytes[i], wanted[i]);
	FAIL("the bytes from %zu on were still changing", position);
}

static void check_guard(const struct message *message, const uint8_t *from, const uint8_t *to)
{
	for (; from < to; from++)
		if (*from != message->guard)
			FAIL("the guard at %td of %td became %#x", from - message->start,
			     message->end - message->start, *from);
}

void message_fill(struct message *message, unsigned int seed)
{
	paint(message, SOURCE_GUARD);
	walk(message, seed, copy);
}

void message_check(const struct message *message, unsigned int seed)
{
	const uint8_t *guard = message->start;

	walk(message, seed, compare);
	for (int i = 0; i < message->count; i++) {
		check_guard(message, guard, bytes_of(&message->pieces[i]));
		guard = bytes_of(&message->pieces[i]) + message->pieces[i].length;
	}
	check_guard(message, guard, message->end);
}

void message_check_blank(const struct message *message)
{
	check_guard(message, message->start, message->end);
}

struct target target_of(const struct message *message, uint32_t rkey)
{
	return (struct target){ (uintptr_t)message->start + GUARD_LENGTH, rkey };
}

struct target exchange_targets(struct node *node, const struct message *message, uint32_t rkey)
{
	struct target mine = target_of(message, rkey), theirs;

	exchange(node, &mine, &theirs, sizeof(mine));
	return theirs;
}
