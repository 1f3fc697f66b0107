// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* On-demand paging: every operation, prefetching, and pages that a program does not have. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"
#include "support/paged.h"

#define SIZE (1 << 20)
/* Longer than one fault makes present, and than one packet at any MTU. */
#define LONG_MESSAGE 700001
#define SMALL_PAGE 4096

/* The sum of the numbers that a shell command prints. */
static long long sum_of(const char *command)
{
	FILE *output = MADE(popen(command, "r"));
	long long sum = 0, number;

	while (fscanf(output, "%lld", &number) == 1)
		sum += number;
	MUST(pclose(output));
	return sum;
}

/* A counter of `rdma statistic`, over all regions or of the port. */
static long long counter(const char *kind, const char *name)
{
	char command[128];

	snprintf(command, sizeof(command), "rdma statistic show %s | grep -Po '\\b%s \\K\\d+'",
		 kind, name);
	return sum_of(command);
}

/* Moves a message with one opcode, while no page of either side is present. */
static void transfer(struct pair *pair, enum ibv_wr_opcode opcode, struct ibv_mr *from,
		     struct ibv_mr *to, const struct ibv_mr *implicit)
{
	bool is_read = opcode == IBV_WR_RDMA_READ, is_send = opcode == IBV_WR_SEND;
	struct ibv_mr from_keys = *from, to_keys = *to;

	if (implicit)
		from_keys.lkey = to_keys.lkey = implicit->lkey;
	struct message source = message_place(&from_keys, LONG_MESSAGE, is_read ? 1 : 3, opcode);
	struct message sink = message_place(&to_keys, LONG_MESSAGE, is_read || is_send ? 3 : 1, 9);
	struct message *local = is_read ? &sink : &source, *remote = is_read ? &source : &sink;

	message_fill(&source, opcode);
	page_out(from);
	page_out(to);
	if (!is_read)
		post_receive(&pair->responder, is_send ? &sink : NULL, 5);
	complete(&pair->requester, request(opcode, local, target_of(remote, remote->pieces[0].lkey)));
	if (!is_read)
		await(pair->responder.recv_cq, 5, IBV_WC_SUCCESS);
	message_check(&sink, opcode);
}

SCENARIO(paged_connections)
{
	struct ibv_mr *from = paged_create(node, SIZE, MAP_SHARED);
	struct ibv_mr *to = paged_create(node, SIZE, MAP_SHARED);
	struct ibv_mr *everything = MADE(ibv_reg_mr(node->pd, NULL, SIZE_MAX, PAGED_ACCESS));
	struct ibv_mr *implicits[] = { NULL, everything };
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC };

	FOR_EACH(type, types) {
		struct pair pair = pair_connect(node, settings_for(*type));

		FOR_EACH(implicit, implicits) {
			step("type %d, %s", *type, *implicit ? "implicit" : "explicit");
			transfer(&pair, IBV_WR_SEND, from, to, *implicit);
			transfer(&pair, IBV_WR_RDMA_WRITE_WITH_IMM, from, to, *implicit);
			if (*type == IBV_QPT_RC)
				transfer(&pair, IBV_WR_RDMA_READ, from, to, *implicit);
		}
		pair_destroy(&pair);
	}
	MUST(ibv_dereg_mr(everything));
	paged_destroy(from);
	paged_destroy(to);
}

/* Nobody repeats a datagram, so each must wait for its page, in order. */
SCENARIO(paged_datagrams)
{
	enum { COUNT = 32, LENGTH = 200, GRH = 40 };
	struct node alone = node_alone(node);
	struct ibv_srq_init_attr init = { .attr = { .max_wr = COUNT, .max_sge = 1 } };
	struct ibv_srq *srq = MADE(ibv_create_srq(node->pd, &init));
	struct settings settings = settings_for(IBV_QPT_UD);
	struct ibv_mr *from = paged_create(node, SIZE, MAP_SHARED);
	struct ibv_mr *to = paged_create(node, SIZE, MAP_PRIVATE);
	struct ibv_ah *ah = address_of_peer(&alone);

	settings.srq = srq;
	settings.depth = COUNT;
	struct queues queues = queues_create(&alone, settings);

	queues_start(&queues);
	for (int i = 0; i < COUNT; i++) {
		struct message room = {
			.pieces = { { (uintptr_t)to->addr + i * 2 * SMALL_PAGE, GRH + LENGTH, to->lkey } },
			.count = 1,
		};

		memset(from->addr + i * LENGTH, i + 1, LENGTH);
		post_shared_receive(srq, &room, i);
	}
	page_out(from);
	for (int i = 0; i < COUNT; i++) {
		struct message data = {
			.pieces = { { (uintptr_t)from->addr + i * LENGTH, LENGTH, from->lkey } },
			.count = 1,
		};

		complete(&queues, addressed(request(IBV_WR_SEND, &data, (struct target){}), ah,
					    queues.qp->qp_num));
	}
	for (int i = 0; i < COUNT; i++) {
		await(queues.recv_cq, i, IBV_WC_SUCCESS);
		MUST(memcmp(to->addr + i * 2 * SMALL_PAGE + GRH, from->addr + i * LENGTH, LENGTH));
	}
	queues_destroy(&queues);
	MUST(ibv_destroy_srq(srq));
	MUST(ibv_destroy_ah(ah));
	paged_destroy(from);
	paged_destroy(to);
}

/* Each word's first access is a read, which maps the zero page. An atomic must not change that. */
SCENARIO(paged_atomics_and_windows)
{
	struct settings settings = defaults;
	struct ibv_mr *region = paged_create(node, SIZE, MAP_PRIVATE);
	struct words results = words_create(node, 1);
	volatile uint64_t *words = region->addr;

	settings.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE;
	struct pair pair = pair_connect(node, settings);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(pair.requester.qp);
	struct target word = { (uintptr_t)words, region->rkey };
	uint64_t value = 77;

	complete(&pair.requester, fetch_and_add(&results, 0, word, 5));
	complete(&pair.requester, compare_and_swap(&results, 0, word, 5, 6));
	CHECK(results.values[0] == 5 && words[0] == 6 && words[SIZE / 8 - 512] == 0);

	step("an atomic write");
	page_out(region);
	ibv_wr_start(batch);
	batch->wr_id = 3;
	batch->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(batch, region->rkey, word.address, &value);
	MUST(ibv_wr_complete(batch));
	await(pair.requester.send_cq, 3, IBV_WC_SUCCESS);
	CHECK_EQ(words[0], value);

	step("through a window");
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { region, word.address + SIZE / 2, 8, IBV_ACCESS_REMOTE_ATOMIC },
	};

	MUST(ibv_bind_mw(pair.responder.qp, window, &bind));
	await(pair.responder.send_cq, 0, IBV_WC_SUCCESS);
	word = (struct target){ bind.bind_info.addr, window->rkey };
	complete(&pair.requester, fetch_and_add(&results, 0, word, 9));
	CHECK_EQ(words[SIZE / 16], 9);
	MUST(ibv_dealloc_mw(window));
	pair_destroy(&pair);
	words_destroy(&results);
	paged_destroy(region);
}

/* A request for a page that is not mapped fails. That does not stop the next, once it is mapped. */
SCENARIO(paged_holes)
{
	struct ibv_mr *region = paged_create(node, SIZE, MAP_PRIVATE);
	struct pair pair = pair_connect(node, defaults);
	struct target target = { (uintptr_t)region->addr, region->rkey };
	struct message local = {
		.pieces = { { target.address, PAIR_LENGTH, region->lkey } },
		.count = 1,
	};
	struct target sink = target_of(&pair.sink.message, pair.sink.region->rkey);
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, &pair.source.message, target);

	complete(&pair.requester, write);
	step("read-only");
	MUST(mprotect(region->addr, SIZE, PROT_READ));
	pair_fail(&pair, write, IBV_WC_REM_ACCESS_ERR);
	await_async(node, IBV_EVENT_QP_ACCESS_ERR, pair.responder.qp);
	pair_fail(&pair, request(IBV_WR_RDMA_READ, &local, sink), IBV_WC_LOC_PROT_ERR);
	complete(&pair.requester, request(IBV_WR_RDMA_WRITE, &local, sink));
	pair_check_arrival(&pair);

	step("unmapped");
	MUST(munmap(region->addr, SIZE));
	pair_fail(&pair, request(IBV_WR_RDMA_WRITE, &local, sink), IBV_WC_LOC_PROT_ERR);
	pair_fail(&pair, request(IBV_WR_RDMA_READ, &pair.sink.message, target), IBV_WC_REM_ACCESS_ERR);
	await_async(node, IBV_EVENT_QP_ACCESS_ERR, pair.responder.qp);

	step("mapped again, with a hole right behind the message");
	map_at(region->addr, 2 * SMALL_PAGE, MAP_PRIVATE, -1);
	local.pieces[0].length = SIZE;
	post_receive(&pair.responder, &local, 1);
	complete(&pair.requester, request(IBV_WR_SEND, &pair.source.message, target));
	await(pair.responder.recv_cq, 1, IBV_WC_SUCCESS);
	MUST(memcmp(region->addr, (void *)pair.source.message.pieces[0].addr, PAIR_LENGTH));
	pair_destroy(&pair);
	paged_destroy(region);
}

static int advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge range)
{
	return ibv_advise_mr(pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
}

SCENARIO(prefetch_and_counters)
{
	enum { PAGES = SIZE / SMALL_PAGE };
	struct ibv_mr *region = paged_create(node, SIZE, MAP_PRIVATE);
	struct ibv_sge all = { (uintptr_t)region->addr, SIZE, region->lkey };
	struct pair pair = pair_connect(node, defaults);
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, &pair.source.message,
					   (struct target){ all.addr, region->rkey });
	long long faults = counter("link", "page_faults");

	step("without faulting");
	memset(region->addr, 1, 3 * SMALL_PAGE);
	MUST(advise(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, all));
	CHECK_EQ(counter("mr", "page_prefetch"), 3);

	step("for writing");
	MUST(advise(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, all));
	complete(&pair.requester, write);
	CHECK_EQ(counter("mr", "page_prefetch"), PAGES);
	CHECK_EQ(counter("link", "page_faults"), faults);

	step("invalidated");
	page_out(region);
	complete(&pair.requester, write);
	CHECK_EQ(counter("mr", "page_invalidations"), PAGES);
	CHECK_EQ(counter("mr", "page_faults"), 2);
	/*
	 * A retry does not wait for the driver. So it can succeed before the fault has ended, or find
	 * only the first page present, and raise a fault for the second.
	 */
	while (counter("link", "page_faults") == faults)
		;
	CHECK(counter("link", "page_faults") <= faults + 2);

	step("in the background");
	MUST(ibv_advise_mr(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &all, 1));
	while (counter("mr", "page_prefetch") != 2 * PAGES - 2)
		;

	step("refusals");
	struct ibv_pd *other = MADE(ibv_alloc_pd(node->context));
	struct ibv_sge longer = { all.addr, SIZE + 1, all.lkey };

	CHECK_EQ(advise(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, pair.sink.message.pieces[0]), ENOENT);
	CHECK_EQ(advise(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, longer), EFAULT);
	CHECK_EQ(advise(other, IBV_ADVISE_MR_ADVICE_PREFETCH, all), EPERM);
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_ON_DEMAND));
	CHECK_EQ(advise(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, all), EPERM);

	step("pinned, and paged again");
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	CHECK_EQ(advise(node->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, all), ENOENT);
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, PAGED_ACCESS));
	page_out(region);
	complete(&pair.requester, write);
	MUST(memcmp(region->addr, (void *)pair.source.message.pieces[0].addr, PAIR_LENGTH));
	MUST(ibv_dealloc_pd(other));
	pair_destroy(&pair);
	paged_destroy(region);
}

static long long available_bytes(void)
{
	return 1024 * sum_of("awk '/MemAvailable/ { print $2 }' /proc/meminfo");
}

/*
 * After a fork, the pages are read-only although they are the parent's alone again. Linux then makes
 * them writable in place, with no invalidation.
 */
SCENARIO(pages_become_writable_in_place)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_mr *region = paged_create(node, 4 * SMALL_PAGE, MAP_PRIVATE);
	struct message paged = message_place(region, PAIR_LENGTH, 1, 0);
	struct target target = target_of(&paged, region->rkey);

	if (!fork())
		_exit(0);
	CHECK(wait(NULL) > 0);
	complete(&pair.requester, request(IBV_WR_RDMA_READ, &pair.sink.message, target));
	complete(&pair.requester, request(IBV_WR_RDMA_WRITE, &pair.source.message, target));
	message_check(&paged, 1);
	paged_destroy(region);
	pair_destroy(&pair);
}

/* The region is many times the guest's memory, and costs memory only where it is used. */
SCENARIO(sparse_region)
{
	enum { PLACES = 256 };
	const size_t length = 64ull << 30, stride = length / PLACES;
	long long before = available_bytes();
	struct ibv_mr *region = paged_create(node, length, MAP_PRIVATE);
	struct buffer buffer = buffer_create(node, PAIR_LENGTH);
	struct queues queues = queues_connect(node, defaults);
	struct target mine = { (uintptr_t)region->addr, region->rkey }, theirs;

	CHECK(sysconf(_SC_PHYS_PAGES) * SMALL_PAGE <= (long)length / 32);
	exchange(node, &mine, &theirs, sizeof(mine));
	for (int i = 0; node->requester && i < PLACES; i++) {
		struct target end = { theirs.address + (i + 1) * stride - PAIR_LENGTH, theirs.rkey };

		message_fill(&buffer.message, i);
		complete(&queues, request(IBV_WR_RDMA_WRITE, &buffer.message, end));
	}
	barrier(node);
	for (int i = 0; !node->requester && i < PLACES; i++) {
		message_fill(&buffer.message, i);
		MUST(memcmp(region->addr + (i + 1) * stride - PAIR_LENGTH,
			    (void *)buffer.message.pieces[0].addr, PAIR_LENGTH));
	}
	/* A word for each page of the region would take 128 MiB. */
	CHECK(before - available_bytes() < 48 << 20);
	queues_destroy(&queues);
	region_destroy(buffer.region);
	paged_destroy(region);
}
