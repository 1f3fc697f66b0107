// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Each limit that the device reports can be reached, and one more is refused. Each scenario runs
 * alone.
 */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/param.h>

#include "scenario.h"

#define HUGE_PAGE (2 << 20)

/* Makes `count` objects, checks that one more is refused, and destroys them. */
#define EXHAUST(count, create, destroy) ({					\
	__typeof__(create) *objects = MADE(calloc(count, sizeof(*objects)));	\
										\
	for (int i = 0; i < (count); i++) {					\
		if (i % 1024 == 0)						\
			step("%s: %d", #create, i);				\
		objects[i] = MADE(create);					\
	}									\
	CHECK_REFUSED(create, ENOMEM);						\
	for (int i = 0; i < (count); i++) {					\
		if (i % 1024 == 0)						\
			step("%s: %d", #destroy, i);				\
		MUST(destroy(objects[i]));					\
	}									\
	free(objects);								\
})

static struct ibv_port_attr port_of(struct node *node)
{
	struct ibv_port_attr port;

	MUST(ibv_query_port(node->context, PORT, &port));
	return port;
}

SCENARIO(domains_and_address_handles)
{
	struct ibv_device_attr device = node->limits;
	struct ibv_ah_attr path = path_to_peer(node);

	/*
	 * Use a multicast address, whose MAC address ib_core computes. Looking up a host's takes
	 * milliseconds.
	 */
	memcpy(&path.grh.dgid.raw[12], (uint8_t[]){ 239, 192, 0, 1 }, 4);
	/* The node already holds one PD. */
	EXHAUST(device.max_pd - 1, ibv_alloc_pd(node->context), ibv_dealloc_pd);
	EXHAUST(device.max_ah, ibv_create_ah(node->pd, &path), ibv_destroy_ah);
}

SCENARIO(all_shared_queues)
{
	int count = node->limits.max_srq;
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };

	EXHAUST(count, ibv_create_srq(node->pd, &init), ibv_destroy_srq);
}

SCENARIO(all_completion_queues)
{
	int count = node->limits.max_cq;

	EXHAUST(count, ibv_create_cq(node->context, 1, NULL, NULL, 0), ibv_destroy_cq);
}

SCENARIO(all_queue_pairs)
{
	int count = node->limits.max_qp;
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq };

	EXHAUST(count, ibv_create_qp(node->pd, &init), ibv_destroy_qp);
	MUST(ibv_destroy_cq(cq));
}

SCENARIO(all_regions)
{
	int count = node->limits.max_mr;

	EXHAUST(count, ibv_reg_mr(node->pd, &count, 1, 0), ibv_dereg_mr);
}

SCENARIO(all_windows)
{
	int count = node->limits.max_mw;

	EXHAUST(count, ibv_alloc_mw(node->pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
}

/* Each limit is reached by itself, because a queue that is at all of them takes a gigabyte. */
SCENARIO(sizes_of_queues)
{
	struct ibv_device_attr device = node->limits;

	CHECK_REFUSED(ibv_create_cq(node->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, device.max_cqe, NULL, NULL, 0));
	struct ibv_srq_init_attr srq;
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq };
	struct { uint32_t *field, most; } of_srq[] = {
		{ &srq.attr.max_wr, device.max_srq_wr }, { &srq.attr.max_sge, device.max_srq_sge },
	}, of_qp[] = {
		{ &qp.cap.max_send_wr, device.max_qp_wr }, { &qp.cap.max_recv_wr, device.max_qp_wr },
		{ &qp.cap.max_send_sge, device.max_sge }, { &qp.cap.max_recv_sge, device.max_sge },
		{ &qp.cap.max_inline_data, LONGEST_INLINE },
	};

	CHECK_EQ(ibv_resize_cq(cq, device.max_cqe + 1), EINVAL);
	MUST(ibv_resize_cq(cq, 1));
	FOR_EACH(limit, of_qp) {
		step("a queue pair's limit %td", limit - of_qp);
		qp.cap = (struct ibv_qp_cap){};
		*limit->field = limit->most + 1;
		CHECK_REFUSED(ibv_create_qp(node->pd, &qp), EINVAL);
		*limit->field = limit->most;
		MUST(ibv_destroy_qp(MADE(ibv_create_qp(node->pd, &qp))));
	}
	FOR_EACH(limit, of_srq) {
		step("a shared queue's limit %td", limit - of_srq);
		srq = (struct ibv_srq_init_attr){ .attr.max_wr = 1 };
		*limit->field = limit->most + 1;
		CHECK_REFUSED(ibv_create_srq(node->pd, &srq), EINVAL);
		*limit->field = limit->most;
		MUST(ibv_destroy_srq(MADE(ibv_create_srq(node->pd, &srq))));
	}
	MUST(ibv_destroy_cq(cq));
}

/* The longest scatter list takes the longest inline request, and then a gather list like itself. */
SCENARIO(largest_requests)
{
	int count = node->limits.max_sge, piece = LONGEST_INLINE / count;
	struct settings settings = defaults;
	struct ibv_sge from[count], to[count];
	struct ibv_send_wr send = { .sg_list = from, .num_sge = count, .opcode = IBV_WR_SEND };
	struct ibv_recv_wr receive = { .sg_list = to, .num_sge = count }, *bad;
	static const unsigned int kinds[] = { IBV_SEND_INLINE, 0 };

	settings.max_sge = count;
	struct pair pair = pair_connect(node, settings);
	struct ibv_sge source = pair.source.message.pieces[0], sink = pair.sink.message.pieces[0];

	/* The sink gets the pieces in reverse order. */
	for (int i = 0; i < count; i++) {
		from[i] = (struct ibv_sge){ source.addr + i * piece, piece, source.lkey };
		to[i] = (struct ibv_sge){ sink.addr + (count - 1 - i) * piece, piece, sink.lkey };
	}
	FOR_EACH(kind, kinds) {
		message_blank(&pair.sink.message);
		send.send_flags = IBV_SEND_SIGNALED | *kind;
		MUST(ibv_post_recv(pair.responder.qp, &receive, &bad));
		complete(&pair.requester, send);
		CHECK_EQ(await(pair.responder.recv_cq, 0, IBV_WC_SUCCESS).byte_len, LONGEST_INLINE);
		for (int i = 0; i < count; i++)
			MUST(memcmp((void *)to[i].addr, (void *)from[i].addr, piece));
	}
	pair_destroy(&pair);
}

/* A queue that is deeper than a ConnectX's is filled before any request may start. */
SCENARIO(deep_queue)
{
	enum { DEPTH = 1 << 16 };
	struct settings settings = defaults;
	struct words words = words_create(node, 2);

	settings.depth = DEPTH;
	settings.max_sge = 1;
	struct pair pair = pair_create(node, settings, defaults);
	struct ibv_send_wr add = fetch_and_add(&words, 1, word_at(&words, 0), 1), *bad;

	pair_start(&pair);
	set_state(&pair.requester, IBV_QPS_SQD);
	for (int i = 1; i <= DEPTH; i++) {
		add.send_flags = i == DEPTH ? IBV_SEND_SIGNALED : 0;
		post_send(&pair.requester, add);
	}
	CHECK_EQ(ibv_post_send(pair.requester.qp, &add, &bad), ENOMEM);
	set_state(&pair.requester, IBV_QPS_RTS);
	await(pair.requester.send_cq, 1, IBV_WC_SUCCESS);
	CHECK_EQ(words.values[0], DEPTH);
	pair_destroy(&pair);
	words_destroy(&words);
}

/*
 * All connections in these tests use the largest read depths, so this scenario only has to check
 * that they are the limits, and that more is refused.
 */
SCENARIO(reads_in_flight_and_partitions)
{
	struct ibv_device_attr device = node->limits;
	struct queues queues = queues_create(node, defaults);
	struct ibv_qp_attr over = {
		.max_rd_atomic = device.max_qp_init_rd_atom + 1,
		.max_dest_rd_atomic = device.max_qp_rd_atom + 1,
		.pkey_index = device.max_pkeys,
	};
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr has;

	queues_start(&queues);
	set_state(&queues, IBV_QPS_SQD);
	CHECK_EQ(ibv_modify_qp(queues.qp, &over, IBV_QP_MAX_QP_RD_ATOMIC), EINVAL);
	CHECK_EQ(ibv_modify_qp(queues.qp, &over, IBV_QP_MAX_DEST_RD_ATOMIC), EINVAL);
	CHECK_EQ(ibv_modify_qp(queues.qp, &over, IBV_QP_PKEY_INDEX), EINVAL);
	MUST(ibv_query_qp(queues.qp, &has, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC,
			  &init));
	CHECK_EQ(has.max_rd_atomic, device.max_qp_init_rd_atom);
	CHECK_EQ(has.max_dest_rd_atomic, device.max_qp_rd_atom);
	CHECK_EQ(device.max_res_rd_atom, device.max_qp * device.max_qp_rd_atom);
	CHECK_EQ(device.max_sge_rd, device.max_sge);
	queues_destroy(&queues);
}

static union ibv_gid *group(int number)
{
	static union ibv_gid gid = { .raw = { 0xff, 0x18 } };

	memcpy(&gid.raw[12], &number, sizeof(number));
	return &gid;
}

SCENARIO(all_multicast_groups)
{
	struct ibv_device_attr device = node->limits;
	int groups = device.max_mcast_grp, members = device.max_mcast_qp_attach;
	struct queues all[members + 1];

	CHECK_EQ(device.max_total_mcast_qp_attach, groups * members);
	for (int i = 0; i <= members; i++)
		all[i] = queues_create(node, settings_for(IBV_QPT_UD));
	for (int i = 0; i < members; i++) {
		step("member %d joins", i);
		for (int number = 0; number < groups; number++)
			MUST(ibv_attach_mcast(all[i].qp, group(number), 0));
	}
	CHECK_EQ(ibv_attach_mcast(all[0].qp, group(groups), 0), ENOMEM);
	CHECK_EQ(ibv_attach_mcast(all[members].qp, group(0), 0), ENOMEM);
	for (int i = 0; i <= members; i++) {
		step("member %d leaves", i);
		for (int number = 0; i < members && number < groups; number++)
			MUST(ibv_detach_mcast(all[i].qp, group(number), 0));
		queues_destroy(&all[i]);
	}
}

/* All pieces of the message point at the same memory, so that the message fits into a guest. */
SCENARIO(longest_message)
{
	uint32_t longest = port_of(node).max_msg_sz;
	struct buffer source = buffer_create(node, longest / MAX_PIECES);
	struct buffer sink = buffer_create(node, longest / MAX_PIECES);
	struct message from = { .count = MAX_PIECES }, to = from;
	struct settings settings = defaults;

	for (int i = 0; i < MAX_PIECES; i++) {
		from.pieces[i] = source.message.pieces[0];
		to.pieces[i] = sink.message.pieces[0];
	}
	settings.mtu = IBV_MTU_4096;

	struct pair pair = pair_connect(node, settings);
	struct ibv_send_wr send = request(IBV_WR_SEND, &from, (struct target){});

	message_fill(&source.message, 1);
	post_receive(&pair.responder, &to, 0);
	complete(&pair.requester, send);
	CHECK_EQ(await(pair.responder.recv_cq, 0, IBV_WC_SUCCESS).byte_len, longest);
	message_check(&sink.message, 1);

	from.pieces[0].length++;
	pair_fail(&pair, send, IBV_WC_LOC_LEN_ERR);
	pair_destroy(&pair);
	region_destroy(source.region);
	region_destroy(sink.region);
}

/*
 * A pinned region with more bytes than the adapter's page lists hold in small pages. No test guest has
 * that much memory, so one huge page is mapped over and over.
 */
SCENARIO(huge_pinned_region)
{
	size_t largest = (64ull << 30) + HUGE_PAGE;

	MUST(system("echo 1 >/proc/sys/vm/nr_hugepages"));

	int page = memfd_create("huge", MFD_HUGETLB);
	uint8_t *space = mmap(NULL, largest + 2 * HUGE_PAGE, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	uint8_t *start = (uint8_t *)roundup((uintptr_t)space, HUGE_PAGE);

	for (uint8_t *place = start; place <= start + largest; place += HUGE_PAGE)
		CHECK(mmap(place, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, page,
			   0) == place);
	step("registering");

	struct ibv_mr *region = MADE(ibv_reg_mr(node->pd, start, largest, FULL_ACCESS));
	struct pair pair = pair_connect(node, defaults);
	uint8_t *last = start + largest - PAIR_LENGTH;

	complete(&pair.requester, request(IBV_WR_RDMA_WRITE, &pair.source.message,
					  (struct target){ (uintptr_t)last, region->rkey }));
	CHECK(!memcmp(last, (void *)pair.source.message.pieces[0].addr, PAIR_LENGTH));
	pair_destroy(&pair);
	step("deregistering");
	MUST(ibv_dereg_mr(region));
	MUST(system("echo 0 >/proc/sys/vm/nr_hugepages"));
}
