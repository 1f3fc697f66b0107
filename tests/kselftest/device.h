/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The fixture that the programs share, and their main function. */
#ifndef CNUAS_SELFTEST_DEVICE_H
#define CNUAS_SELFTEST_DEVICE_H

#include <infiniband/verbs.h>

#include "cnuas-abi.h"
#include "kselftest_harness.h"

/* Opens the first adapter, whatever udev has named it. */
static struct ibv_context *open_adapter(void)
{
	struct ibv_device **all = ibv_get_device_list(NULL);
	struct ibv_context *found = NULL;

	for (struct ibv_device **device = all; device && *device && !found; device++) {
		struct ibv_context *context = ibv_open_device(*device);
		struct ibv_device_attr attr;

		if (context && !ibv_query_device(context, &attr) &&
		    attr.vendor_id == CNUAS_PCI_VENDOR && attr.vendor_part_id == CNUAS_PCI_DEVICE)
			found = context;
		else if (context)
			ibv_close_device(context);
	}
	if (all)
		ibv_free_device_list(all);
	return found;
}

#define DEPTH 4

/* An open adapter with a region over `bytes`, and an RC queue pair in the reset state. */
FIXTURE(device)
{
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	char bytes[2][8192];
};

FIXTURE_SETUP(device)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { DEPTH, DEPTH, 1, 1, 0 } };
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	self->context = open_adapter();
	ASSERT_NE(NULL, self->context);
	self->pd = ibv_alloc_pd(self->context);
	ASSERT_NE(NULL, self->pd);
	self->cq = ibv_create_cq(self->context, 2 * DEPTH, NULL, NULL, 0);
	ASSERT_NE(NULL, self->cq);
	self->mr = ibv_reg_mr(self->pd, self->bytes, sizeof(self->bytes), access);
	ASSERT_NE(NULL, self->mr);
	init.send_cq = init.recv_cq = self->cq;
	self->qp = ibv_create_qp(self->pd, &init);
	ASSERT_NE(NULL, self->qp);
}

FIXTURE_TEARDOWN(device)
{
	EXPECT_EQ(0, ibv_destroy_qp(self->qp));
	EXPECT_EQ(0, ibv_dereg_mr(self->mr));
	EXPECT_EQ(0, ibv_destroy_cq(self->cq));
	EXPECT_EQ(0, ibv_dealloc_pd(self->pd));
	EXPECT_EQ(0, ibv_close_device(self->context));
}

/* Connects a queue pair to itself, on either link layer. Returns an errno. */
static int connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.ah_attr = { .port_num = 1, .is_global = 1, .grh.hop_limit = 1 },
	};
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};
	int error = ibv_query_port(qp->context, 1, &port) ?:
			    ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid);

	attr.ah_attr.dlid = port.lid;
	for (int step = 0; step < 3 && !error; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]);
	}
	return error;
}

/* Posts a request between the two halves of `bytes`, and returns its completion's status. */
static int transfer(FIXTURE_DATA(device) * self, enum ibv_wr_opcode opcode, uint32_t rkey)
{
	struct ibv_send_wr *bad, request = {
		.sg_list = &(struct ibv_sge){ (uintptr_t)self->bytes[0], sizeof(self->bytes[0]),
					      self->mr->lkey },
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)self->bytes[1], rkey },
	};
	struct ibv_wc done;
	int count;

	if (ibv_post_send(self->qp, &request, &bad))
		return -1;
	do
		count = ibv_poll_cq(self->cq, 1, &done);
	while (!count);
	return count == 1 ? (int)done.status : -1;
}

int main(int argc, char **argv)
{
	struct ibv_context *context = open_adapter();

	if (!context) {
		ksft_print_header();
		ksft_exit_skip("there is no CnuasNIC that libibverbs can open\n");
	}
	ibv_close_device(context);
	return test_harness_run(argc, argv);
}

#endif
