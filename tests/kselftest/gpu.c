// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The ioctls and mmap() of /dev/cnuasgpu0 work, and refuse bad input. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "gpu_ioctls.h"
#include "kselftest_harness.h"

/* An allocation that ends inside its third page, and an address at which nothing is. */
#define ADDRESS 0x100000000
#define LENGTH (2 * GPU_PAGE + 100)
#define UNUSED 0x200000000

static struct gpu_stream stream;

/* A file with a context, the allocation, and `stream`. */
FIXTURE(gpu)
{
	int fd;
};

FIXTURE_SETUP(gpu)
{
	self->fd = gpu_open();
	ASSERT_LE(0, self->fd);
	ASSERT_EQ(0, gpu_allocate(self->fd, ADDRESS, LENGTH));
	ASSERT_EQ(0, gpu_stream_create(self->fd, &stream));
}

FIXTURE_TEARDOWN(gpu)
{
	EXPECT_EQ(0, close(self->fd));
}

static void *anonymous(size_t length, int protection)
{
	return mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

TEST(only_the_queries_need_no_context)
{
	int fd = open(GPU_NODE, O_RDWR);
	struct cnuasgpu_info info;

	memset(&info, 0xff, sizeof(info));
	ASSERT_EQ(0, GPU_CALL(fd, QUERY_INFO, info, &info));
	EXPECT_EQ(CNUASGPU_ABI_VERSION, info.abi_version);
	EXPECT_EQ(0, info.reserved[0]);
	EXPECT_GE(info.memory_size, gpu_memory_used(fd));
	EXPECT_EQ(ENOENT, GPU_TELL(fd, QUERY_PROCESS, process, .context = UINT32_MAX));

	EXPECT_EQ(EINVAL, gpu_allocate(fd, ADDRESS, LENGTH));
	EXPECT_EQ(EINVAL, gpu_stream_create(fd, &stream));
	EXPECT_EQ(EINVAL, GPU_TELL(fd, WAIT, wait, .flags = CNUASGPU_WAIT_NONBLOCK));
	EXPECT_EQ(NULL, gpu_mmap(fd, ADDRESS, GPU_PAGE));
	EXPECT_EQ(EINVAL, GPU_TELL(fd, CREATE_CONTEXT, new_context, .flags = 1));
	EXPECT_EQ(EINVAL, GPU_TELL(fd, CREATE_CONTEXT, new_context, .reserved = 1));
	EXPECT_EQ(0, GPU_TELL(fd, CREATE_CONTEXT, new_context, 0));
	EXPECT_EQ(EBUSY, GPU_TELL(fd, CREATE_CONTEXT, new_context, 0));
}

TEST_F(gpu, lists_this_process)
{
	struct cnuasgpu_process process = {};

	for (;; process.context++) {
		ASSERT_EQ(0, GPU_CALL(self->fd, QUERY_PROCESS, process, &process));
		if (process.pid == (uint32_t)getpid())
			break;
	}
	EXPECT_STREQ("gpu", (char *)process.name);
	EXPECT_LE(LENGTH, process.memory_used);
}

TEST_F(gpu, copies_between_unaligned_host_memory_and_a_mapping)
{
	char *host = anonymous(4 * GPU_PAGE, PROT_READ | PROT_WRITE) + 4000;
	char *window = gpu_mmap(self->fd, ADDRESS, 3 * GPU_PAGE);

	ASSERT_NE(NULL, window);
	for (size_t i = 0; i < LENGTH; i++)
		host[i] = i % 251;
	ASSERT_EQ(0, gpu_map_host(self->fd, UNUSED + 1, host, LENGTH, CNUASGPU_MAP_WRITE));
	ASSERT_EQ(CNUASGPU_DONE, gpu_copy(&stream, ADDRESS, UNUSED + 1, LENGTH));
	EXPECT_EQ(0, memcmp(host, window, LENGTH));

	/* What is left of a mapping still shows the same pages. */
	ASSERT_EQ(0, munmap(window, GPU_PAGE));
	window[LENGTH - 1] = -1;
	ASSERT_EQ(CNUASGPU_DONE, gpu_copy(&stream, UNUSED + 1, ADDRESS, LENGTH));
	EXPECT_EQ(-1, host[LENGTH - 1]);

	ASSERT_EQ(0, gpu_unmap(self->fd, UNUSED + 1));
	EXPECT_EQ(CNUASGPU_BAD_ADDRESS, gpu_copy(&stream, UNUSED + 1, ADDRESS, LENGTH));
}

TEST_F(gpu, keeps_freed_memory_for_a_mapping_and_a_dma_buf)
{
	uint64_t used = gpu_memory_used(self->fd);
	uint32_t *window = gpu_mmap(self->fd, ADDRESS + GPU_PAGE, GPU_PAGE);
	int dma_buf = gpu_export(self->fd, ADDRESS + GPU_PAGE, 2 * GPU_PAGE);

	ASSERT_NE(NULL, window);
	ASSERT_EQ(2 * GPU_PAGE, lseek(dma_buf, 0, SEEK_END));
	EXPECT_EQ(FD_CLOEXEC, fcntl(dma_buf, F_GETFD));
	ASSERT_EQ(CNUASGPU_DONE, gpu_fill(&stream, ADDRESS + GPU_PAGE, 4, 42));
	ASSERT_EQ(0, gpu_unmap(self->fd, ADDRESS));
	EXPECT_EQ(42, *window);
	ASSERT_EQ(0, munmap(window, GPU_PAGE));
	EXPECT_EQ(used, gpu_memory_used(self->fd));
	ASSERT_EQ(0, close(dma_buf));
	EXPECT_EQ(used - 3 * GPU_PAGE, gpu_memory_used(self->fd));
}

TEST_F(gpu, refuses_an_unknown_request)
{
	struct cnuasgpu_info room = {};

	EXPECT_EQ(ENOTTY, GPU_CALL(self->fd, QUERY_INFO, range, &room));
	EXPECT_EQ(-1, ioctl(self->fd, _IOWR(CNUASGPU_IOCTL_TYPE, 0xff, room), &room));
	EXPECT_EQ(ENOTTY, errno);
	EXPECT_EQ(EFAULT, GPU_CALL(self->fd, QUERY_INFO, info, NULL));
}

TEST_F(gpu, refuses_a_bad_allocation)
{
	EXPECT_EQ(EINVAL, gpu_allocate(self->fd, 0, GPU_PAGE));
	EXPECT_EQ(EINVAL, gpu_allocate(self->fd, UNUSED, 0));
	EXPECT_EQ(EINVAL, gpu_allocate(self->fd, UNUSED + 1, GPU_PAGE));
	EXPECT_EQ(EINVAL, gpu_allocate(self->fd, (1ull << 63) - GPU_PAGE, GPU_PAGE + 1));
	EXPECT_EQ(EINVAL, gpu_allocate(self->fd, -GPU_PAGE, 2 * GPU_PAGE));
	EXPECT_EQ(EBUSY, gpu_allocate(self->fd, ADDRESS + 2 * GPU_PAGE, 1));
	EXPECT_EQ(EBUSY, gpu_allocate(self->fd, ADDRESS - GPU_PAGE, GPU_PAGE + 1));
	EXPECT_EQ(ENOMEM, gpu_allocate(self->fd, UNUSED, gpu_memory_size(self->fd)));
	EXPECT_EQ(ENOMEM, gpu_allocate(self->fd, UNUSED, UINT64_MAX));
	EXPECT_EQ(ENOENT, gpu_unmap(self->fd, ADDRESS + 1));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, UNMAP, range, ADDRESS, LENGTH));
}

TEST_F(gpu, refuses_bad_host_memory)
{
	char *readable = anonymous(2 * GPU_PAGE, PROT_READ);

	ASSERT_EQ(0, munmap(readable + GPU_PAGE, GPU_PAGE));
	EXPECT_EQ(EFAULT, gpu_map_host(self->fd, UNUSED, readable, GPU_PAGE + 1, 0));
	EXPECT_EQ(EFAULT, gpu_map_host(self->fd, UNUSED, readable, 1, CNUASGPU_MAP_WRITE));
	EXPECT_EQ(EFAULT, gpu_map_host(self->fd, UNUSED, gpu_mmap(self->fd, ADDRESS, 1), 1, 0));
	EXPECT_EQ(EINVAL, gpu_map_host(self->fd, UNUSED, readable, 0, 0));
	EXPECT_EQ(EINVAL, gpu_map_host(self->fd, UNUSED, readable, 1, 2));
	EXPECT_EQ(EINVAL, gpu_map_host(self->fd, UNUSED, (void *)-1, 2, 0));
	EXPECT_EQ(ENOMEM, gpu_map_host(self->fd, UNUSED, readable, 1ull << 62, 0));
	EXPECT_EQ(EBUSY, gpu_map_host(self->fd, ADDRESS + LENGTH - 1, readable, 1, 0));

	ASSERT_EQ(0, gpu_map_host(self->fd, UNUSED, readable, GPU_PAGE, 0));
	EXPECT_EQ(CNUASGPU_BAD_ADDRESS, gpu_fill(&stream, UNUSED, 4, 42));
	EXPECT_EQ(-EINVAL, gpu_export(self->fd, UNUSED, GPU_PAGE));
	EXPECT_EQ(NULL, gpu_mmap(self->fd, UNUSED, GPU_PAGE));
}

TEST_F(gpu, charges_pinned_memory_to_the_limit)
{
	/* The stream's rings have two pages already. */
	const struct rlimit limit = { 10 * GPU_PAGE, 10 * GPU_PAGE };
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[2] = {};
	char *host = anonymous(9 * GPU_PAGE, PROT_READ | PROT_WRITE);

	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	ASSERT_EQ(0, syscall(SYS_capset, &header, none));
	EXPECT_EQ(ENOMEM, gpu_map_host(self->fd, UNUSED, host + 1, 8 * GPU_PAGE, 0));
	EXPECT_EQ(0, gpu_map_host(self->fd, UNUSED, host, 8 * GPU_PAGE, 0));
	EXPECT_EQ(ENOMEM, gpu_map_host(self->fd, 2 * UNUSED, host, 1, 0));
	ASSERT_EQ(0, gpu_unmap(self->fd, UNUSED));
	EXPECT_EQ(0, gpu_map_host(self->fd, 2 * UNUSED, host, 1, 0));
}

TEST_F(gpu, shares_only_whole_pages_of_one_allocation)
{
	ASSERT_EQ(0, gpu_allocate(self->fd, ADDRESS + 3 * GPU_PAGE, GPU_PAGE));
	EXPECT_EQ(-EINVAL, gpu_export(self->fd, ADDRESS, 4 * GPU_PAGE));
	EXPECT_EQ(-EINVAL, gpu_export(self->fd, ADDRESS, LENGTH));
	EXPECT_EQ(-EINVAL, gpu_export(self->fd, ADDRESS + 1, GPU_PAGE));
	EXPECT_EQ(-EINVAL, gpu_export(self->fd, ADDRESS, 0));
	EXPECT_EQ(-EINVAL, gpu_export(self->fd, ADDRESS + GPU_PAGE, -GPU_PAGE));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, EXPORT, export, ADDRESS, GPU_PAGE, .flags = 1));
	EXPECT_EQ(NULL, gpu_mmap(self->fd, ADDRESS, 4 * GPU_PAGE));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, GPU_PAGE, PROT_READ, MAP_PRIVATE, self->fd, ADDRESS));
	EXPECT_EQ(MAP_FAILED, mremap(gpu_mmap(self->fd, ADDRESS, GPU_PAGE), GPU_PAGE, 4 * GPU_PAGE,
				     MREMAP_MAYMOVE));
}

TEST_F(gpu, refuses_a_bad_stream)
{
	const struct cnuasgpu_new_stream good = gpu_stream_request(&stream);
	const uint64_t work = good.work, completions = good.completions;

	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, CREATE_STREAM, new_stream, work, completions, 0));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, CREATE_STREAM, new_stream, work, completions, 3));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, CREATE_STREAM, new_stream, work, completions, 1u << 31));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, CREATE_STREAM, new_stream, work + 16, completions, 1));
	EXPECT_EQ(EFAULT, GPU_TELL(self->fd, CREATE_STREAM, new_stream, work, 0, 1));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, DOORBELL, stream, stream.number, 1));
	EXPECT_EQ(EINVAL, GPU_TELL(self->fd, WAIT, wait, .flags = 2));

	ASSERT_EQ(0, GPU_TELL(self->fd, DESTROY_STREAM, stream, stream.number));
	EXPECT_EQ(ENOENT, GPU_TELL(self->fd, DESTROY_STREAM, stream, stream.number));
	EXPECT_EQ(ENOENT, GPU_TELL(self->fd, DOORBELL, stream, stream.number));
}

TEST_F(gpu, leaves_no_descriptor_if_the_result_cannot_be_stored)
{
	struct cnuasgpu_export *request = anonymous(GPU_PAGE, PROT_READ | PROT_WRITE);
	int next = dup(self->fd);

	ASSERT_EQ(0, close(next));
	*request = (struct cnuasgpu_export){ .address = ADDRESS, .length = GPU_PAGE };
	ASSERT_EQ(0, mprotect(request, GPU_PAGE, PROT_READ));
	EXPECT_EQ(EFAULT, GPU_CALL(self->fd, EXPORT, export, request));
	EXPECT_EQ(next, gpu_export(self->fd, ADDRESS, GPU_PAGE));
}

static void ignore(int signal)
{
}

TEST_F(gpu, a_signal_ends_a_wait)
{
	const struct sigaction action = { .sa_handler = ignore };
	struct cnuasgpu_wait wait = { .flags = CNUASGPU_WAIT_NONBLOCK };
	int error;

	ASSERT_EQ(0, sigaction(SIGALRM, &action, NULL));
	ASSERT_EQ(0, GPU_CALL(self->fd, WAIT, wait, &wait));
	wait.flags = 0;
	ualarm(20000, 20000);
	/* Another program's interrupt may end a wait too. */
	while (!(error = GPU_CALL(self->fd, WAIT, wait, &wait)))
		;
	ualarm(0, 0);
	EXPECT_EQ(EINTR, error);
}

int main(int argc, char **argv)
{
	if (access(GPU_NODE, F_OK)) {
		ksft_print_header();
		ksft_exit_skip("there is no " GPU_NODE "\n");
	}
	return test_harness_run(argc, argv);
}
