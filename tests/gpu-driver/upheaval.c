// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The requester keeps writing to the responder's GPU memory, reading it back and checking it.
 * Meanwhile the responder takes that memory away. It then fills the GPU with new allocations, the
 * requester tries its old key once more on a new connection, and those allocations must be
 * untouched.
 *
 * STRIKE, in the responder's environment, is a shell command that it runs at the decisive moment.
 */
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "support.h"

#define MESSAGE_LENGTH (LENGTH / 4)
#define PROOF_ROUNDS 20

/* What becomes of the requests. */
enum outcome { GOES_ON, REFUSED, FAILS };

static struct queues connect_ends(struct node *node)
{
	struct settings settings = defaults;

	/* So that a requester whose peer was killed gives up in two seconds. */
	settings.timeout = 16;
	return queues_connect(node, settings);
}

static enum ibv_wc_status carry_out(struct queues *queues, enum ibv_wr_opcode opcode,
				    struct message *message, struct target target)
{
	struct ibv_wc completion;

	MUST(ibv_req_notify_cq(queues->send_cq, 0));
	post_send(queues, request(opcode, message, target));
	await_event(queues->channel, queues->send_cq);
	CHECK_EQ(ibv_poll_cq(queues->send_cq, 1, &completion), 1);
	return completion.status;
}

struct traffic {
	struct queues queues;
	struct buffer source, echo;
	struct target target;
	unsigned int rounds;
};

/* Writes a new pattern, and reads it back. A read that succeeds must bring that pattern. */
static enum ibv_wc_status run_round(struct traffic *it)
{
	message_fill(&it->source.message, ++it->rounds);

	enum ibv_wc_status status =
		carry_out(&it->queues, IBV_WR_RDMA_WRITE, &it->source.message, it->target) ?:
		carry_out(&it->queues, IBV_WR_RDMA_READ, &it->echo.message, it->target);

	if (!status)
		MUST(memcmp((void *)it->source.message.pieces[0].addr,
			    (void *)it->echo.message.pieces[0].addr, MESSAGE_LENGTH));
	return status;
}

static void check_outcome(enum ibv_wc_status status, enum outcome outcome)
{
	if (outcome == FAILS)
		CHECK(status != IBV_WC_SUCCESS);
	else
		CHECK_EQ(status, outcome == GOES_ON ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

static void run_requester(struct node *node, enum outcome outcome)
{
	struct traffic traffic = {
		.queues = connect_ends(node),
		.source = buffer_create(node, MESSAGE_LENGTH),
		.echo = buffer_create(node, MESSAGE_LENGTH),
	};
	struct pollfd responder = { .fd = node->control, .events = POLLIN };
	enum ibv_wc_status status;

	exchange(node, &(struct target){}, &traffic.target, sizeof(traffic.target));
	while (traffic.rounds < PROOF_ROUNDS)
		MUST(run_round(&traffic));
	barrier(node);

	step("traffic during the strike");
	do
		status = run_round(&traffic);
	while (!status && !poll(&responder, 1, 0));
	check_outcome(status ?: run_round(&traffic), outcome);

	step("the old key on a new connection");
	traffic.queues = connect_ends(node);
	check_outcome(run_round(&traffic), outcome == GOES_ON ? GOES_ON : REFUSED);
	barrier(node);
	/* Neither process needs its objects to be destroyed one by one. */
	exit(0);
}

static int allocate_and_export(int fd)
{
	MUST(gpu_allocate(fd, ADDRESS, LENGTH));

	int dma_buf = gpu_export(fd, ADDRESS, LENGTH);

	CHECK(dma_buf >= 0);
	return dma_buf;
}

/* Registers the dma-buf, and returns once the requester's traffic flows into it. */
static struct ibv_mr *offer(struct node *node, int dma_buf)
{
	struct ibv_mr *region =
		MADE(ibv_reg_dmabuf_mr(node->pd, 0, LENGTH, ADDRESS, dma_buf, FULL_ACCESS));
	struct target target = { ADDRESS + 5 * GPU_PAGE + 40, region->rkey }, none;

	connect_ends(node);
	exchange(node, &target, &none, sizeof(target));
	barrier(node);
	return region;
}

static void strike(void)
{
	step("the strike");
	MUST(system(getenv("STRIKE") ?: "true"));
}

/* Lets the requester try its old key once more. */
static void invite_again(struct node *node)
{
	connect_ends(node);
	barrier(node);
}

static void check_new_allocations(struct node *node)
{
	struct filler filler = filler_create();

	invite_again(node);
	filler_finish(&filler);
}

/* The region alone has kept the memory. */
static void check_release(struct ibv_mr *region)
{
	int fd = gpu_open();

	CHECK_EQ(gpu_memory_used(fd), LENGTH);
	MUST(ibv_dereg_mr(region));
	CHECK_EQ(gpu_memory_used(fd), 0);
}

SCENARIO(freeing)
{
	if (node->requester)
		run_requester(node, GOES_ON);

	int fd = gpu_open(), dma_buf = allocate_and_export(fd);
	struct ibv_mr *region = offer(node, dma_buf);

	MUST(gpu_unmap(fd, ADDRESS));
	MUST(close(dma_buf));
	MUST(close(fd));
	strike();
	check_new_allocations(node);
	check_release(region);
	exit(0);
}

SCENARIO(killing_the_exporter)
{
	if (node->requester)
		run_requester(node, GOES_ON);

	const int agreed_descriptor = 100;
	pid_t exporter = fork();

	if (!exporter) {
		CHECK(dup2(allocate_and_export(open_gpu()->fd), agreed_descriptor) >= 0);
		raise(SIGSTOP);
		FAIL("the exporter was not killed");
	}
	CHECK_EQ(waitpid(exporter, NULL, WUNTRACED), exporter);

	int dma_buf = pidfd_getfd(pidfd_open(exporter, 0), agreed_descriptor, 0);
	struct ibv_mr *region = offer(node, dma_buf);

	MUST(close(dma_buf));
	MUST(kill(exporter, SIGKILL));
	CHECK_EQ(status_of(exporter), SIGKILL);
	check_new_allocations(node);
	check_release(region);
	exit(0);
}

SCENARIO(killing_the_responder)
{
	if (node->requester)
		run_requester(node, FAILS);

	pid_t responder = fork();

	if (!responder) {
		struct node own = node_reopen(node);

		own.control = node->control;
		own.peer_gid = node->peer_gid;
		own.peer_lid = node->peer_lid;
		offer(&own, allocate_and_export(open_gpu()->fd));
		raise(SIGKILL);
	}
	CHECK_EQ(status_of(responder), SIGKILL);
	check_new_allocations(node);
	exit(0);
}

/* A program that uses the GPU in every way while it is lost. */
struct user {
	int fd, dma_buf;
	volatile char *window;
	struct ibv_mr *region;
	pthread_t waiter;
};

static void *wait_for_ever(void *fd)
{
	struct cnuasgpu_wait wait = {};
	int error;

	while (!(error = GPU_CALL((intptr_t)fd, WAIT, wait, &wait)))
		;
	CHECK_EQ(error, ENODEV);
	return NULL;
}

static sigjmp_buf after_fault;

static void leave_fault(int signal)
{
	siglongjmp(after_fault, signal);
}

static void await_bus_error(volatile char *address)
{
	signal(SIGBUS, leave_fault);
	if (!sigsetjmp(after_fault, 1))
		for (;; usleep(1000))
			(void)*address;
	signal(SIGBUS, SIG_DFL);
}

/* Runs the strike, and checks that the user is told in every way. */
static struct user lose_gpu(struct node *node)
{
	struct user user = { .fd = open_gpu()->fd };

	user.dma_buf = allocate_and_export(user.fd);
	user.window = MADE(gpu_mmap(user.fd, ADDRESS, LENGTH));
	*user.window = 1;
	MUST(pthread_create(&user.waiter, NULL, wait_for_ever, (void *)(intptr_t)user.fd));
	user.region = offer(node, user.dma_buf);
	strike();

	step("waiters wake, and the mapping faults");
	MUST(pthread_join(user.waiter, NULL));
	await_bus_error(user.window);
	step("the file and the dma-buf stay dead");
	CHECK_EQ(GPU_TELL(user.fd, QUERY_INFO, info, 0), ENODEV);
	CHECK_EQ(gpu_allocate(user.fd, 2 * ADDRESS, 1), ENODEV);
	CHECK_EQ(gpu_export(user.fd, ADDRESS, LENGTH), -ENODEV);
	CHECK_REFUSED(gpu_mmap(user.fd, ADDRESS, LENGTH), ENODEV);
	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, 0, LENGTH, 0, user.dma_buf, 0), ENODEV);
	return user;
}

/* The region's own program gets a protection error too, and can then let go of everything. */
static void clean_up(struct node *node, struct user *user)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_send_wr write = pair_request(&pair, IBV_WR_RDMA_WRITE);

	step("a request from the revoked region");
	write.sg_list = &(struct ibv_sge){ ADDRESS, PAIR_LENGTH, user->region->lkey };
	write.num_sge = 1;
	pair_fail(&pair, write, IBV_WC_LOC_PROT_ERR);
	MUST(ibv_dereg_mr(user->region));
	MUST(munmap((void *)user->window, LENGTH));
	MUST(close(user->dma_buf));
	MUST(close(user->fd));
}

/* STRIKE takes the GPU away, and returns once it is back. */
static void lose_and_regain(struct node *node, enum outcome outcome)
{
	if (node->requester)
		run_requester(node, outcome);

	struct user user = lose_gpu(node);
	struct filler filler = filler_create();

	invite_again(node);
	/* The new buffers have the old ones' numbers, and must not be destroyed in their place. */
	clean_up(node, &user);
	filler_finish(&filler);
	exit(0);
}

/* The driver is told beforehand, so the adapter refuses the key before the memory goes. */
SCENARIO(an_announced_loss)
{
	lose_and_regain(node, REFUSED);
}

SCENARIO(a_sudden_loss)
{
	lose_and_regain(node, FAILS);
}

SCENARIO(a_loss_for_good)
{
	if (node->requester)
		run_requester(node, FAILS);

	struct user user = lose_gpu(node);

	CHECK(open(GPU_NODE, O_RDWR) < 0 && errno == ENODEV);
	invite_again(node);
	clean_up(node, &user);
	exit(0);
}
