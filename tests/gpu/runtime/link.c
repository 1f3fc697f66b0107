// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* CnuasLink between the two GPUs, and streams that wait for words of memory. */
#include "scenario.h"

#define BOTH_WAYS (CNUASDEV_LINK_READABLE | CNUASDEV_LINK_WRITABLE)

static cnuasdev_link_t link_of(int gpu)
{
	cnuasdev_link_t link;

	MUST(cnuasdev_query_link(gpu, &link));
	return link;
}

static cnuasStream_t new_stream(int gpu, unsigned int flags)
{
	cnuasStream_t stream;
	cnuasdev_t device;

	MUST(cnuasdev_open(gpu, &device));
	MUST(cnuasdev_stream_create(device, CNUASDEV_STREAM_NON_BLOCKING | flags, &stream));
	return stream;
}

static cnuasdev_remote_t exported(void *memory, size_t size, unsigned int flags)
{
	cnuasdev_remote_t remote;

	MUST(cnuasdev_link_export(memory, size, flags, &remote));
	return remote;
}

/* Returns true for GPUs inside the process, after checking that they have no link. */
static bool is_unlinked(void)
{
	cnuasdev_remote_t remote = exported(device_memory(1, 4), 4, BOTH_WAYS);
	cnuasStream_t stream = new_stream(0, 0);
	cnuasdev_info_t info;

	MUST(cnuasdev_query_info(0, &info));
	CHECK_EQ(link_of(0).is_up, !info.in_process);
	MUST(cnuasdev_link_write_async(stream, &remote, 0, device_memory(0, 4), 4));
	CHECK_EQ(cnuasdev_stream_synchronize(stream), info.in_process ? CNUASDEV_ERROR_LINK_DOWN : 0);
	return info.in_process;
}

SCENARIO(a_copy_between_gpus_takes_the_link)
{
	size_t size = 5 * MIB + 3;
	char *bytes = MADE(malloc(size)), *there = device_memory(1, size);

	scribble(bytes, size, 1);
	char *here = uploaded(bytes, size);
	size_t by_link = is_unlinked() ? 0 : size;
	uint64_t received = link_of(1).bytes_received, staged = usage_of(0).bytes_to_host;

	transfer(there, here, size);
	CHECK_EQ(link_of(1).bytes_received - received, by_link);
	CHECK_EQ(usage_of(0).bytes_to_host - staged, size - by_link);
	check_same(there, bytes, size);
}

SCENARIO(a_peer_reaches_what_is_exported_and_nothing_else)
{
	if (is_unlinked())
		return;

	char bytes[3 * PAGE], *there = device_memory(1, 5 * PAGE), *back = device_memory(0, 3 * PAGE);
	cnuasdev_remote_t remote = exported(there + PAGE, sizeof(bytes), BOTH_WAYS);
	cnuasdev_remote_t refused[] = { exported(there, PAGE, CNUASDEV_LINK_READABLE), remote, remote,
					exported(there, PAGE, BOTH_WAYS) };
	cnuasStream_t stream = new_stream(0, 0);

	scribble(bytes, sizeof(bytes), 1);
	char *here = uploaded(bytes, sizeof(bytes));

	MUST(cnuasdev_link_write_async(stream, &remote, 0, here, sizeof(bytes)));
	MUST(cnuasdev_link_read_async(stream, back + 1, &remote, 1, sizeof(bytes) - 1));
	MUST(cnuasdev_stream_synchronize(stream));
	check_same(back + 1, bytes + 1, sizeof(bytes) - 1);

	refused[1].key++;
	refused[2].size += PAGE;
	MUST(cnuasdev_link_revoke(&refused[3]));
	FOR_EACH(it, refused) {
		MUST(cnuasdev_link_write_async(stream, it, it->size - PAGE, here, PAGE));
		CHECK_EQ(cnuasdev_stream_synchronize(stream), CNUASDEV_ERROR_NOT_EXPORTED);
	}
	check_all(there, 0, PAGE);
	check_same(there + PAGE, bytes, sizeof(bytes));
	check_all(there + 4 * PAGE, 0, PAGE);

	MUST(cnuasFree(there));
	MUST(cnuasdev_link_read_async(stream, back, &remote, 0, 1));
	CHECK_EQ(cnuasdev_stream_synchronize(stream), CNUASDEV_ERROR_NOT_EXPORTED);
}

SCENARIO(a_stream_waits_for_a_word_and_can_stop_at_a_failure)
{
	cnuasStream_t waiter = new_stream(0, CNUASDEV_STREAM_STOP_AT_FAILURE), other = new_stream(0, 0);
	uint32_t *words = device_memory(0, 12);

	MUST(cnuasdev_stream_wait_value(waiter, words, 2));
	MUST(cnuasdev_fill_async(waiter, words + 1, 7, 4));
	MUST(cnuasdev_fill_async(other, words, 1, 4));
	MUST(cnuasdev_stream_synchronize(other));
	CHECK_EQ(cnuasdev_stream_query(waiter), CNUASDEV_ERROR_NOT_READY);
	MUST(cnuasdev_fill_async(other, words, 3, 4));
	MUST(cnuasdev_stream_synchronize(waiter));

	MUST(cnuasdev_stream_wait_value(waiter, words, 4));
	MUST(cnuasdev_fill_async(waiter, words + 2, 7, 4));
	MUST(cnuasdev_fill_async(other, words, CNUASDEV_VALUE_FAILED, 4));
	CHECK_EQ(cnuasdev_stream_synchronize(waiter), CNUASDEV_ERROR_CANCELLED);
	check_same(words + 1, (uint32_t[]){ 7, 0 }, 8);
}
