// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Copies between each two kinds of memory. */
#include "scenario.h"

#define MARGIN 64
#define SPAN (150000 + 2 * MARGIN)

struct place {
	const char *name;
	char *memory;
	bool is_device;
};

struct places {
	struct place all[5];
};

static struct places make_places(void)
{
	char *registered = (char *)MADE(malloc(SPAN + 1)) + 1;

	MUST(cnuasHostRegister(registered, SPAN, cnuasHostRegisterDefault));
	return (struct places){ {
		{ "pageable memory", MADE(malloc(SPAN)), false },
		{ "pinned memory", pinned_memory(SPAN), false },
		{ "registered memory", registered, false },
		{ "GPU 0", device_memory(0, SPAN), true },
		{ "GPU 1", device_memory(1, SPAN), true },
	} };
}

static cnuasMemcpyKind kind_of(const struct place *to, const struct place *from)
{
	if (from->is_device)
		return to->is_device ? cnuasMemcpyDeviceToDevice : cnuasMemcpyDeviceToHost;
	return to->is_device ? cnuasMemcpyHostToDevice : cnuasMemcpyHostToHost;
}

/* Copies at several sizes and alignments, on the stream if there is one. */
static void copy_sizes(const struct place *to, const struct place *from, cnuasStream_t stream)
{
	static const size_t sizes[] = { 1, 7, PAGE - 1, PAGE, PAGE + 1, SPAN - 2 * MARGIN };
	static char source[SPAN], expected[SPAN];
	static unsigned int round;

	scribble(source, SPAN, round);
	transfer(from->memory, source, SPAN);
	FOR_EACH(size, sizes) {
		size_t read_at = ++round % 17, write_at = round * 5 % 61, span = *size + 2 * MARGIN;
		char *target = to->memory + write_at, *origin = from->memory + read_at;

		step("%zu bytes from %s + %zu to %s + %zu", *size, from->name, read_at, to->name,
		     write_at);
		memset(expected, 2 * round, span);
		transfer(to->memory, expected, span);
		if (stream) {
			MUST(cnuasMemcpyAsync(target, origin, *size, kind_of(to, from), stream));
			MUST(cnuasStreamSynchronize(stream));
		} else {
			MUST(cnuasMemcpy(target, origin, *size, kind_of(to, from)));
		}
		memcpy(expected + write_at, source + read_at, *size);
		check_same(to->memory, expected, span);
	}
	check_same(from->memory, source, SPAN);
}

static void copy_everywhere(cnuasStream_t stream)
{
	struct places sources = make_places(), targets = make_places();

	FOR_EACH(from, sources.all)
		FOR_EACH(to, targets.all)
			copy_sizes(to, from, stream);
}

SCENARIO(every_kind_of_copy)
{
	copy_everywhere(NULL);
}

SCENARIO(every_kind_of_copy_on_a_stream_of_the_second_gpu)
{
	cnuasStream_t stream;

	MUST(cnuasSetDevice(1));
	MUST(cnuasStreamCreateWithFlags(&stream, cnuasStreamNonBlocking));
	MUST(cnuasSetDevice(0));
	copy_everywhere(stream);
}

/* The size is above that of any staging buffer, so these copies go in several pieces. */
SCENARIO(a_large_copy_through_both_gpus)
{
	size_t size = 17 * MIB + 12345;
	char *source = MADE(malloc(size));
	char *first = (char *)device_memory(0, size + 1) + 1, *second = device_memory(1, size);

	scribble(source, size, 1);
	transfer(first, source, size);
	transfer(second, first, size);
	check_same(second, source, size);
}

SCENARIO(read_only_memory_can_be_copied_from)
{
	static const char constant[2 * MIB] = { 1, 2, [sizeof(constant) - 1] = 3 };

	check_same(uploaded(constant, sizeof(constant)), constant, sizeof(constant));
}

SCENARIO(a_kind_must_match_its_pointers)
{
	struct places sources = make_places(), targets = make_places();

	FOR_EACH(from, sources.all) {
		FOR_EACH(to, targets.all) {
			for (cnuasMemcpyKind kind = 0; kind <= cnuasMemcpyDefault + 1; kind++) {
				bool fits = kind == kind_of(to, from) || kind == cnuasMemcpyDefault;
				cnuasError_t error = fits ? 0 : cnuasErrorInvalidMemcpyDirection;

				step("kind %d from %s to %s", kind, from->name, to->name);
				CHECK_EQ(cnuasMemcpy(to->memory, from->memory, 1, kind), error);
				CHECK_EQ(cnuasMemcpyAsync(to->memory, from->memory, 1, kind, NULL),
					 error);
			}
		}
	}
}

SCENARIO(a_bad_range_copies_nothing)
{
	char host[2 * PAGE] = "", *memory = device_memory(0, 100), *freed = device_memory(0, 100);
	const struct {
		void *to, *from;
		size_t size;
	} copies[] = {
		{ memory, host, 101 }, { memory + 99, host, 2 }, { host, memory + 1, 100 },
		{ device_memory(1, 50), memory, 51 }, { memory, host, SIZE_MAX },
		{ memory, NULL, 1 }, { NULL, memory, 1 },
	};

	MUST(cnuasMemset(memory, 7, 100));
	FOR_EACH(copy, copies) {
		step("copy %td", copy - copies);
		CHECK_EQ(cnuasMemcpy(copy->to, copy->from, copy->size, cnuasMemcpyDefault),
			 cnuasErrorInvalidValue);
	}
	MUST(cnuasFree(freed));
	CHECK_EQ(cnuasMemcpy(freed, host, 1, cnuasMemcpyHostToDevice),
		 cnuasErrorInvalidMemcpyDirection);
	MUST(cnuasMemcpy(NULL, NULL, 0, cnuasMemcpyHostToDevice));
	check_all(memory, 7, 100);
	check_all(host, 0, sizeof(host));
}

SCENARIO(copies_to_and_from_the_host_are_counted)
{
	char *host = pinned_memory(5000), *memory = device_memory(0, 10000);
	cnuasdev_usage_t before = usage_of(0), after;

	transfer(memory, host, 5000);
	transfer(memory + 5000, memory, 5000);
	transfer(host, memory, 300);
	after = usage_of(0);
	CHECK_EQ(after.bytes_to_device - before.bytes_to_device, 5000);
	CHECK_EQ(after.bytes_to_host - before.bytes_to_host, 300);
}
