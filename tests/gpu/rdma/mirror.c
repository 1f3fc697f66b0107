// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "mirror.h"

static size_t span(const struct message *message)
{
	return message->end - message->start;
}

uint64_t bytes_through_ram(void)
{
	uint64_t bytes = 0;
	int count;

	MUST(cnuasGetDeviceCount(&count));
	for (int gpu = 0; gpu < count; gpu++) {
		cnuasdev_usage_t usage = usage_of(gpu);

		bytes += usage.bytes_to_device + usage.bytes_to_host;
	}
	return bytes;
}

/* The scenarios' proof rests on the counts, so each copy also checks that it was counted. */
static void counted_copy(const struct message *to, const struct message *from)
{
	uint64_t before = bytes_through_ram();

	transfer(to->start, from->start, span(from));
	CHECK_EQ(bytes_through_ram() - before, span(from));
}

struct mirrored mirrored_create(struct node *node, int gpu, size_t length, int pieces,
				unsigned int seed)
{
	struct mirrored it = { .host_region = region_create(node, length) };
	size_t offset = (1 + seed % 3) * PAGE + (seed * 1237 % PAGE | 1);

	it.on_gpu = it.on_host = message_place(it.host_region, length, pieces, seed);
	it.allocation = device_memory(gpu, offset + span(&it.on_host));
	it.on_gpu.start = (uint8_t *)it.allocation + offset;
	it.on_gpu.end = it.on_gpu.start + span(&it.on_host);
	it.region = MADE(cnuaspeermem_reg_mr(node->pd, it.on_gpu.start, span(&it.on_gpu),
					     ALL_ACCESS));
	for (int i = 0; i < it.on_gpu.count; i++) {
		it.on_gpu.pieces[i].addr += (uintptr_t)it.on_gpu.start - (uintptr_t)it.on_host.start;
		it.on_gpu.pieces[i].lkey = it.region->lkey;
	}
	counted_copy(&it.on_gpu, &it.on_host);
	return it;
}

void mirrored_destroy(struct mirrored *message)
{
	MUST(cnuaspeermem_dereg_mr(message->region));
	check_all(message->allocation, 0, message->on_gpu.start - (uint8_t *)message->allocation);
	MUST(cnuasFree(message->allocation));
	region_destroy(message->host_region);
}

void mirrored_fill(struct mirrored *message, unsigned int seed)
{
	message_fill(&message->on_host, seed);
	counted_copy(&message->on_gpu, &message->on_host);
}

void mirrored_check(struct mirrored *message, unsigned int seed)
{
	counted_copy(&message->on_host, &message->on_gpu);
	message_check(&message->on_host, seed);
}

void mirrored_check_blank(struct mirrored *message)
{
	counted_copy(&message->on_host, &message->on_gpu);
	message_check_blank(&message->on_host);
}
