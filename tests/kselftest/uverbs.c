// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Objects are made and destroyed through uverbs, and data moves in loopback. */
#include "device.h"

TEST_F(device, has_one_active_port)
{
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	ASSERT_EQ(0, ibv_query_device(self->context, &device));
	EXPECT_EQ(1, device.phys_port_cnt);
	ASSERT_EQ(0, ibv_query_port(self->context, 1, &port));
	EXPECT_EQ(IBV_PORT_ACTIVE, port.state);
}

TEST_F(device, reports_the_state_of_a_queue_pair)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	ASSERT_EQ(0, connect_to_itself(self->qp));
	ASSERT_EQ(0, ibv_query_qp(self->qp, &attr, IBV_QP_STATE | IBV_QP_DEST_QPN, &init));
	EXPECT_EQ(IBV_QPS_RTS, attr.qp_state);
	EXPECT_EQ(self->qp->qp_num, attr.dest_qp_num);
}

TEST_F(device, writes_and_reads)
{
	char pattern[sizeof(self->bytes[0])];

	for (size_t i = 0; i < sizeof(pattern); i++)
		self->bytes[0][i] = pattern[i] = i % 251;
	ASSERT_EQ(0, connect_to_itself(self->qp));
	ASSERT_EQ(IBV_WC_SUCCESS, transfer(self, IBV_WR_RDMA_WRITE, self->mr->rkey));
	memset(self->bytes[0], 0, sizeof(pattern));
	ASSERT_EQ(IBV_WC_SUCCESS, transfer(self, IBV_WR_RDMA_READ, self->mr->rkey));
	EXPECT_EQ(0, memcmp(pattern, self->bytes[0], sizeof(pattern)));
}
