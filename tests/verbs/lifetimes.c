// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Objects whose process forks, whose context is closed, or whose device dies. Each scenario runs
 * alone.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../uapi/cnuas-hw.h"
#include "scenario.h"
#include "support/uverbs.h"

static struct ibv_srq *make_srq(struct node *node)
{
	return MADE(ibv_create_srq(node->pd, &(struct ibv_srq_init_attr){ .attr = { 1024, 1, 0 } }));
}

static void touch_inherited(struct node *node, struct pair *pair, struct ibv_srq *srq)
{
	struct queues *queues = &pair->requester;
	struct ibv_send_wr send = empty_send(0), *bad_send;
	struct ibv_recv_wr receive = { 0 }, *bad_receive;

	check_empty(queues->send_cq);
	CHECK_EQ(ibv_req_notify_cq(queues->send_cq, 0), EPERM);
	CHECK_EQ(ibv_resize_cq(queues->send_cq, 1000), EPERM);
	CHECK_EQ(ibv_post_send(queues->qp, &send, &bad_send), EPERM);
	CHECK_EQ(ibv_post_recv(queues->qp, &receive, &bad_receive), EPERM);
	CHECK_EQ(ibv_post_srq_recv(srq, &receive, &bad_receive), EPERM);
	CHECK_EQ(state_of(queues), IBV_QPS_RTS);

	step("the child's own queues, on the inherited context");
	struct pair own = pair_connect(node, defaults);

	pair_send(&own);
	pair_destroy(&own);
	MUST(ibv_close_device(node->context));
}

/*
 * A child that uses inherited queues must not crash, and must not take the completion that was
 * waiting for the parent.
 */
SCENARIO(forked_child)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_srq *srq = make_srq(node);
	int status;

	post_send(&pair.requester, pair_request(&pair, IBV_WR_RDMA_WRITE));
	settle(node);
	if (!fork()) {
		touch_inherited(node, &pair, srq);
		_exit(0);
	}
	CHECK(wait(&status) > 0);
	CHECK_EQ(status, 0);
	await(pair.requester.send_cq, 0, IBV_WC_SUCCESS);
	pair_check_arrival(&pair);
	pair_send(&pair);
	pair_destroy(&pair);
	MUST(ibv_destroy_srq(srq));
}

static long mapped_pages(void)
{
	FILE *file = MADE(fopen("/proc/self/statm", "r"));
	long pages;

	CHECK_EQ(fscanf(file, "%ld", &pages), 1);
	fclose(file);
	return pages;
}

static void close_with_objects(const struct node *first)
{
	struct node node = node_reopen(first);
	struct ibv_cq *cq = MADE(ibv_create_cq(node.context, 1024, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 1024, 1024, 1, 1, 0 },
	};

	MADE(ibv_create_qp(node.pd, &init));
	MADE(ibv_alloc_mw(node.pd, IBV_MW_TYPE_1));
	MADE(ibv_reg_mr(node.pd, &init, sizeof(init), 0));
	make_srq(&node);
	MUST(ibv_close_device(node.context));
}

SCENARIO(closing_frees_the_rings)
{
	/* The first rounds fill the C library's caches. */
	for (int round = 0; round < 10; round++)
		close_with_objects(node);

	long pages = mapped_pages();
	size_t bytes = mallinfo2().uordblks;

	for (int round = 0; round < 20; round++)
		close_with_objects(node);
	/*
	 * The objects' own small structures may leak. A single leaked ring, or a ring's tags, would
	 * exceed these bounds.
	 */
	CHECK(mapped_pages() < pages + 20 * 4);
	CHECK(mallinfo2().uordblks < bytes + 20 * 8192);
}

/*
 * Runs the shell command in $STRIKE, which resets or kills the device, and waits for DEVICE_FATAL.
 */
static void strike(struct node *node)
{
	struct ibv_async_event event;
	uint64_t start = now();

	MUST(system(MADE(getenv("STRIKE"))));
	do {
		MUST(ibv_get_async_event(node->context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_DEVICE_FATAL);
	printf("DEVICE_FATAL in %.1f s", (now() - start) / 1e9);
}

SCENARIO(losing_the_device)
{
	struct pair pair = pair_connect(node, defaults);

	post_receive(&pair.responder, NULL, 1);
	strike(node);
	await(pair.responder.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	CHECK(!ibv_create_cq(node->context, 1, NULL, NULL, 0));
	exit(0);
}

/*
 * Writes to the reset register, as only the driver should. $REGISTERS is the sysfs file of that
 * BAR.
 */
SCENARIO(writing_the_reset_register)
{
	int file = open(MADE(getenv("REGISTERS")), O_RDWR);
	volatile uint32_t *registers = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0);

	(void)node;
	CHECK(registers != MAP_FAILED);
	registers[CNUAS_REG_RESET / sizeof(*registers)] = 0;
	_exit(0);
}

/*
 * Work that is posted to a dead device is flushed, and raises a completion event. That must hold
 * whether the program arms the CQ before or after it posts.
 */
SCENARIO(posting_to_a_dead_device)
{
	struct pair pair = pair_connect(node, defaults);
	struct queues *queues = &pair.requester;

	strike(node);
	step("the events of the death itself");
	/*
	 * Accept the two events in either order. The kernel raises them in the order of the CQs'
	 * numbers, which may have wrapped.
	 */
	for (int i = 0; i < 2; i++) {
		struct ibv_cq *cq;
		void *context;

		MUST(ibv_get_cq_event(queues->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
	}
	for (uint64_t id = 0; id < 3; id++) {
		step("a send after arming");
		MUST(ibv_req_notify_cq(queues->send_cq, 0));
		post_send(queues, empty_send(id));
		await_event(queues->channel, queues->send_cq);
		await(queues->send_cq, id, IBV_WC_WR_FLUSH_ERR);

		step("a receive before arming");
		post_receive(queues, NULL, id);
		MUST(ibv_req_notify_cq(queues->recv_cq, 1));
		await_event(queues->channel, queues->recv_cq);
		await(queues->recv_cq, id, IBV_WC_WR_FLUSH_ERR);
	}
	pair_destroy(&pair);
}

/*
 * Posts minutes' worth of writes. The harness then stops the daemon for longer than QEMU waits for
 * it. Once the writes are flushed, their memory belongs to the program again. The program zeroes
 * it, and checks at SIGTERM that the adapter has not written to it since.
 */
SCENARIO(reusing_flushed_memory)
{
	const size_t length = 64 << 20;
	struct settings settings = defaults;
	struct buffer source = buffer_create(node, length), sink = buffer_create(node, length);
	uint8_t *memory = (uint8_t *)sink.message.pieces[0].addr;
	struct ibv_wc done = { 0 };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	MUST(sigprocmask(SIG_BLOCK, &signals, NULL));
	setlinebuf(stdout);
	settings.depth = 4096;
	settings.timeout = 0;

	struct queues queues = queues_create(node, settings);

	queues_start(&queues);
	memset((void *)source.message.pieces[0].addr, 0xff, length);
	for (uint32_t i = 0; i < settings.depth; i++)
		post_send(&queues, request(IBV_WR_RDMA_WRITE, &source.message,
					   target_of(&sink.message, sink.region->rkey)));
	step("waiting for the flush");
	puts("posted");
	while (done.status == IBV_WC_SUCCESS)
		if (!ibv_poll_cq(queues.send_cq, 1, &done))
			usleep(1000);
	memset(memory, 0, length);
	puts("flushed");
	CHECK_EQ(sigwaitinfo(&signals, NULL), SIGTERM);
	CHECK(!memchr(memory, 0xff, length));
	exit(0);
}

struct registration {
	struct node *node;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_reg_mr core;
	} request;
	int error;
};

static void *register_region(void *argument)
{
	struct registration *it = argument;

	it->error = command(it->node, IB_USER_VERBS_CMD_REG_MR, &it->request, sizeof(it->request),
			    sizeof(struct ib_uverbs_reg_mr_resp));
	return NULL;
}

/*
 * Binds a window to a region whose registration then fails. The kernel must still undo the
 * registration.
 *
 * The last word of the registration's response lies in a page that userfaultfd holds back. While
 * the kernel waits for that page, the program binds a window to the key that it can already read in
 * the response. Then it makes the page fault fail.
 */
SCENARIO(binding_while_registration_aborts)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_1));
	uint8_t *memory = map(PAGE, 0), *second_page = map(2 * PAGE, MAP_POPULATE) + PAGE;
	struct ib_uverbs_reg_mr_resp *response =
		(void *)(second_page - offsetof(struct ib_uverbs_reg_mr_resp, rkey));
	struct registration registration = { .node = node, .request.core = {
		.response = (uintptr_t)response,
		.start = (uintptr_t)memory,
		.hca_va = (uintptr_t)memory,
		.length = PAGE,
		.pd_handle = node->pd->handle,
		.access_flags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
	} };
	struct uffdio_register range = {
		.range = { (uintptr_t)second_page, PAGE }, .mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	int faults = syscall(SYS_userfaultfd, 0);
	struct uffd_msg fault;
	pthread_t thread;

	MUST(madvise(second_page, PAGE, MADV_DONTNEED));
	MUST(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	MUST(ioctl(faults, UFFDIO_REGISTER, &range));
	MUST(pthread_create(&thread, NULL, register_region, &registration));
	CHECK_EQ(read(faults, &fault, sizeof(fault)), sizeof(fault));

	struct ibv_mr region = { .pd = node->pd, .lkey = response->lkey };
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { &region, (uintptr_t)memory, PAGE, IBV_ACCESS_REMOTE_WRITE },
	};
	struct ibv_send_wr write = pair_request(&pair, IBV_WR_RDMA_WRITE);

	MUST(ibv_bind_mw(pair.responder.qp, window, &bind));
	await(pair.responder.send_cq, 0, IBV_WC_SUCCESS);
	MUST(mprotect(second_page, PAGE, PROT_NONE));
	MUST(close(faults));
	MUST(pthread_join(thread, NULL));
	CHECK_EQ(registration.error, EFAULT);

	step("writing through the window");
	write.sg_list = &(struct ibv_sge){ write.sg_list->addr, 1, write.sg_list->lkey };
	write.num_sge = 1;
	write.wr.rdma.remote_addr = (uintptr_t)memory;
	write.wr.rdma.rkey = window->rkey;
	post_send(&pair.requester, write);
	await(pair.requester.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
	MUST(ibv_dealloc_mw(window));
	pair_destroy(&pair);
}
