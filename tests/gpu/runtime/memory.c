// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Allocating, pinning, filling and mapping memory. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "scenario.h"

static size_t available(void)
{
	size_t available, total;

	MUST(cnuasMemGetInfo(&available, &total));
	CHECK_EQ(total, 256 * MIB);
	return available;
}

SCENARIO(nothing_is_allocated_as_null)
{
	void *pointer = &pointer;
	cnuasdev_t device;

	MUST(cnuasMalloc(&pointer, 0));
	CHECK(!pointer);
	CHECK(!pinned_memory(0));
	MUST(cnuasFree(NULL));
	MUST(cnuasFreeHost(NULL));
	MUST(cnuasMemset(NULL, 0, 0));
	MUST(cnuasdev_open(0, &device));
	CHECK_EQ(cnuasdev_alloc(device, 0, &pointer), CNUASDEV_ERROR_INVALID_VALUE);
}

SCENARIO(only_an_allocation_can_be_freed)
{
	char *device = device_memory(0, 2 * PAGE), *pinned = pinned_memory(2 * PAGE), local = 0;
	void *strangers[] = { device + 1, device + PAGE, pinned + PAGE, &local };

	FOR_EACH(stranger, strangers) {
		CHECK_EQ(cnuasFree(*stranger), cnuasErrorInvalidValue);
		CHECK_EQ(cnuasFreeHost(*stranger), cnuasErrorInvalidValue);
	}
	CHECK_EQ(cnuasFree(pinned), cnuasErrorInvalidValue);
	CHECK_EQ(cnuasFreeHost(device), cnuasErrorInvalidValue);
	MUST(cnuasFree(device));
	MUST(cnuasFreeHost(pinned));
	CHECK_EQ(cnuasFree(device), cnuasErrorInvalidValue);
	CHECK_EQ(cnuasFreeHost(pinned), cnuasErrorInvalidValue);
}

static void check_pointer(const char *pointer, cnuasMemoryType type, int gpu)
{
	cnuasPointerAttributes attributes;

	MUST(cnuasPointerGetAttributes(&attributes, pointer));
	CHECK_EQ(attributes.type, type);
	CHECK_EQ(attributes.device, gpu);
	CHECK(attributes.devicePointer == (type == cnuasMemoryTypeDevice ? pointer : NULL));
	CHECK(attributes.hostPointer == (type == cnuasMemoryTypeDevice ? NULL : pointer));
}

SCENARIO(a_pointer_tells_where_it_points)
{
	char *first = device_memory(0, 100), *second = device_memory(1, 5000);
	cnuasdev_pointer_info_t old, new;

	check_pointer(first, cnuasMemoryTypeDevice, 0);
	check_pointer(second + 4999, cnuasMemoryTypeDevice, 1);
	check_pointer((char *)pinned_memory(10) + 9, cnuasMemoryTypeHost, 0);
	check_pointer("text", cnuasMemoryTypeUnregistered, cnuasInvalidDeviceId);
	check_pointer(NULL, cnuasMemoryTypeUnregistered, cnuasInvalidDeviceId);

	MUST(cnuasdev_query_pointer(second + 77, &old));
	CHECK(old.base == second && old.size == 5000 && (uintptr_t)second % PAGE == 0);
	MUST(cnuasFree(second));
	check_pointer(second, cnuasMemoryTypeUnregistered, cnuasInvalidDeviceId);
	MUST(cnuasdev_query_pointer(device_memory(1, 5000), &new));
	CHECK(new.id != old.id);
}

/* The allocation takes all the memory, so the second one must reuse the first one's. */
SCENARIO(memory_is_zeroed_before_it_is_reused)
{
	size_t size = available(), piece = 3 * PAGE;
	size_t places[] = { 0, 2 * MIB - PAGE, size / 2 + 1, size - piece };

	for (int round = 0; round < 2; round++) {
		char *memory = device_memory(0, size);

		FOR_EACH(place, places) {
			check_all(memory + *place, 0, piece);
			MUST(cnuasMemset(memory + *place, 0xa5, piece));
		}
		MUST(cnuasFree(memory));
	}
}

SCENARIO(running_out_of_memory_is_a_clean_error)
{
	size_t all = available(), sizes[] = { all + 1, (size_t)1 << 46, SIZE_MAX - PAGE, SIZE_MAX };
	void *pieces[16], *pointer = &pointer;

	FOR_EACH(size, sizes) {
		step("allocating %zu bytes", *size);
		CHECK_EQ(cnuasMalloc(&pointer, *size), cnuasErrorMemoryAllocation);
		CHECK(!pointer);
	}
	CHECK_EQ(cnuasMallocHost(&pointer, SIZE_MAX), cnuasErrorMemoryAllocation);
	step("filling the GPU");
	FOR_EACH(piece, pieces)
		*piece = device_memory(0, all / ARRAY_SIZE(pieces));
	CHECK_EQ(available(), 0);
	CHECK_EQ(cnuasMalloc(&pointer, 1), cnuasErrorMemoryAllocation);
	check_all(pieces[7], 0, PAGE);
	check_all(device_memory(1, PAGE), 0, PAGE);

	step("freeing in an order that leaves holes");
	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		MUST(cnuasFree(pieces[i * 7 % ARRAY_SIZE(pieces)]));
	CHECK_EQ(available(), all);
	device_memory(0, all);
}

static void leave_with_42(int signal)
{
	(void)signal;
	_exit(42);
}

/* The handler keeps the kernel from logging the fault. */
static volatile char *about_to_fault(void)
{
	char *memory = uploaded("text", 5);

	signal(SIGSEGV, leave_with_42);
	return memory;
}

static void read_device_memory(void)
{
	(void)*about_to_fault();
}

static void write_device_memory(void)
{
	*about_to_fault() = 1;
}

SCENARIO(a_device_pointer_faults_on_the_cpu)
{
	int ends[2];

	CHECK_EQ(in_a_child(read_device_memory), W_EXITCODE(42, 0));
	CHECK_EQ(in_a_child(write_device_memory), W_EXITCODE(42, 0));
	MUST(pipe(ends));
	CHECK(write(ends[1], device_memory(0, 8), 8) < 0 && errno == EFAULT);
}

SCENARIO(a_fill_sets_exactly_its_bytes)
{
	const size_t sizes[] = { 1, 2, 7, PAGE, 70001 }, span = 70100;
	char *targets[] = { device_memory(0, span), device_memory(1, span), pinned_memory(span) };
	char *expected = MADE(malloc(span));

	FOR_EACH(target, targets) {
		FOR_EACH(size, sizes) {
			size_t offset = 1 + *size % 13;

			step("%zu bytes of target %td", *size, target - targets);
			scribble(expected, span, *size);
			transfer(*target, expected, span);
			MUST(cnuasMemset(*target + offset, 0x1234, *size));
			memset(expected + offset, 0x34, *size);
			check_same(*target, expected, span);
		}
		CHECK_EQ(cnuasMemset(*target + 1, 0, span), cnuasErrorInvalidValue);
	}
	CHECK_EQ(cnuasMemset(expected, 0, 1), cnuasErrorInvalidValue);
}

SCENARIO(a_pattern_starts_at_the_first_byte)
{
	char *memory = device_memory(0, 12);
	cnuasStream_t stream;

	MUST(cnuasGetDefaultStream(&stream));
	MUST(cnuasdev_fill_async(stream, memory + 1, 0x04030201, 10));
	check_same(memory, (char[]){ 0, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 0 }, 12);
}

SCENARIO(host_memory_is_pinned_once)
{
	char *memory = MADE(calloc(4, PAGE)), *start = memory + 3;

	CHECK_EQ(cnuasHostRegister(start, PAGE, 2), cnuasErrorNotSupported);
	CHECK_EQ(cnuasHostRegister(start, 0, 0), cnuasErrorInvalidValue);
	MUST(cnuasHostRegister(start, 2 * PAGE, cnuasHostRegisterPortable));
	check_pointer(start + PAGE, cnuasMemoryTypeHost, 0);
	CHECK_EQ(cnuasHostRegister(start + PAGE, 2 * PAGE, 0),
		 cnuasErrorHostMemoryAlreadyRegistered);
	CHECK_EQ(cnuasHostUnregister(start + 1), cnuasErrorHostMemoryNotRegistered);
	CHECK_EQ(cnuasFreeHost(start), cnuasErrorInvalidValue);

	step("unregistering waits for the work");
	keep_busy(NULL);
	MUST(cnuasMemsetAsync(start, 9, 2 * PAGE, NULL));
	MUST(cnuasHostUnregister(start));
	check_all(start, 9, 2 * PAGE);
	CHECK(!start[-1] && !start[2 * PAGE]);
	check_pointer(start, cnuasMemoryTypeUnregistered, cnuasInvalidDeviceId);
	CHECK_EQ(cnuasHostUnregister(start), cnuasErrorHostMemoryNotRegistered);
}

SCENARIO(only_mapped_host_memory_can_be_pinned)
{
	void *device = device_memory(0, PAGE);
	void *hole = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(cnuasHostRegister(device, PAGE, 0) != cnuasSuccess);
	check_pointer(device, cnuasMemoryTypeDevice, 0);
	CHECK_EQ(cnuasHostRegister(NULL, PAGE, 0), cnuasErrorInvalidValue);
	CHECK_EQ(cnuasHostRegister(hole, PAGE, 0), cnuasErrorInvalidValue);
}

SCENARIO(a_mapping_shows_the_devices_bytes)
{
	char expected[3 * PAGE], *memory;
	size_t offset = PAGE + 5, size = PAGE + 9;
	void *mapping, *other;

	scribble(expected, sizeof(expected), 1);
	memory = uploaded(expected, sizeof(expected));
	MUST(cnuasdev_mmap(memory + offset, size, &mapping));
	check_same(mapping, expected + offset, size);
	scribble(mapping, size, 2);
	scribble(expected + offset, size, 2);
	check_same(memory, expected, sizeof(expected));

	CHECK_EQ(cnuasdev_mmap(memory + 1, 3 * PAGE, &other), CNUASDEV_ERROR_INVALID_VALUE);
	CHECK_EQ(cnuasdev_mmap(memory, 0, &other), CNUASDEV_ERROR_INVALID_VALUE);
	CHECK_EQ(cnuasdev_mmap(expected, 1, &other), CNUASDEV_ERROR_INVALID_VALUE);
	MUST(cnuasdev_munmap(mapping));
	CHECK_EQ(cnuasdev_munmap(mapping), CNUASDEV_ERROR_INVALID_VALUE);
}

SCENARIO(a_mapping_keeps_freed_memory_from_reuse)
{
	size_t all = available();
	void *memory = uploaded("kept", 5), *mapping;

	MUST(cnuasdev_mmap(memory, 5, &mapping));
	MUST(cnuasFree(memory));
	CHECK_EQ(available(), all - PAGE);
	MUST(cnuasMemset(device_memory(0, PAGE), 1, PAGE));
	check_same(mapping, "kept", 5);
	MUST(cnuasdev_munmap(mapping));
	CHECK_EQ(available(), all - PAGE);
}
