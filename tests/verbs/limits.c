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

static struct ibv_device_attr limits_of(struct node *node)
{
	struct ibv_device_attr device;

	MUST(ibv_query_device(node->context, &device));
	return device;
}

static struct ibv_port_attr port_of(struct node *node)
{
	struct ibv_port_attr port;

	MUST(ibv_query_port(node->context, PORT, &port));
	return port;
}

SCENARIO(domains_and_address_handles)
{
	struct ibv_device_attr device = limits_of(node);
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
	int count = limits_of(node).max_srq;
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };

	EXHAUST(count, ibv_create_srq(node->pd, &init), ibv_destroy_srq);
}

SCENARIO(all_completion_queues)
{
	int count = limits_of(node).max_cq;

	EXHAUST(count, ibv_create_cq(node->context, 1, NULL, NULL, 0), ibv_destroy_cq);
}

SCENARIO(all_queue_pairs)
{
	int count = limits_of(node).max_qp;
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq };

	EXHAUST(count, ibv_create_qp(node->pd, &init), ibv_destroy_qp);
	MUST(ibv_destroy_cq(cq));
}

SCENARIO(all_regions)
{
	int count = limits_of(node).max_mr;

	EXHAUST(count, ibv_reg_mr(node->pd, &count, 1, 0), ibv_dereg_mr);
}

SCENARIO(all_windows)
{
	int count = limits_of(node).max_mw;

	EXHAUST(count, ibv_alloc_mw(node->pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
}

SCENARIO(sizes_of_queues)
{
	struct ibv_device_attr device = limits_of(node);

	CHECK_REFUSED(ibv_create_cq(node->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);

	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, device.max_cqe, NULL, NULL, 0));
	struct ibv_srq_init_attr srq = { .attr = { device.max_srq_wr, device.max_srq_sge, 0 } };
	struct ibv_qp_init_attr qp = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { device.max_qp_wr, device.max_qp_wr,
			 device.max_sge, device.max_sge, MAX_INLINE },
	};
	uint32_t *of_srq[] = { &srq.attr.max_wr, &srq.attr.max_sge };
	uint32_t *of_qp[] = {
		&qp.cap.max_send_wr, &qp.cap.max_recv_wr, &qp.cap.max_send_sge,
		&qp.cap.max_recv_sge, &qp.cap.max_inline_data,
	};

	FOR_EACH(limit, of_qp) {
		step("one more than a queue pair's limit %td", limit - of_qp);
		++**limit;
		CHECK_REFUSED(ibv_create_qp(node->pd, &qp), EINVAL);
		--**limit;
	}
	FOR_EACH(limit, of_srq) {
		step("one more than a shared queue's limit %td", limit - of_srq);
		++**limit;
		CHECK_REFUSED(ibv_create_srq(node->pd, &srq), EINVAL);
		--**limit;
	}
	CHECK_EQ(ibv_resize_cq(cq, device.max_cqe + 1), EINVAL);
	MUST(ibv_destroy_qp(MADE(ibv_create_qp(node->pd, &qp))));
	MUST(ibv_destroy_srq(MADE(ibv_create_srq(node->pd, &srq))));
	MUST(ibv_destroy_cq(cq));
}

/*
 * All connections in these tests use the largest read depths, so this scenario only has to check
 * that they are the limits, and that more is refused.
 */
SCENARIO(reads_in_flight_and_partitions)
{
	struct ibv_device_attr device = limits_of(node);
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
	CHECK_EQ(device.max_sge_rd, MAX_PIECES);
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
	struct ibv_device_attr device = limits_of(node);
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

/* No test guest has that much memory, so one huge page is mapped over and over. */
SCENARIO(largest_region)
{
	size_t largest = limits_of(node).max_mr_size;

	MUST(system("echo 1 >/proc/sys/vm/nr_hugepages"));

	int page = memfd_create("huge", MFD_HUGETLB);
	uint8_t *space = mmap(NULL, largest + 2 * HUGE_PAGE, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	uint8_t *start = (uint8_t *)roundup((uintptr_t)space, HUGE_PAGE);

	for (uint8_t *place = start; place <= start + largest; place += HUGE_PAGE)
		CHECK(mmap(place, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, page,
			   0) == place);
	step("registering");
	CHECK_REFUSED(ibv_reg_mr(node->pd, start, largest + 1, FULL_ACCESS), EINVAL);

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
