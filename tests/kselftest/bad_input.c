// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Bad input is refused, and does not damage other objects. */
#include <limits.h>

#include "device.h"

TEST_F(device, refuses_a_bad_region)
{
	EXPECT_EQ(NULL, ibv_reg_mr(self->pd, NULL, 4096, IBV_ACCESS_LOCAL_WRITE));
	EXPECT_EQ(EFAULT, errno);
	EXPECT_EQ(NULL, ibv_reg_mr(self->pd, self->bytes, 1, IBV_ACCESS_REMOTE_WRITE));
	EXPECT_EQ(EINVAL, errno);
}

TEST_F(device, refuses_what_is_too_large)
{
	struct ibv_qp_init_attr init = {
		.send_cq = self->cq,
		.recv_cq = self->cq,
		.cap = { 1, 1, 1000, 1, 0 },
		.qp_type = IBV_QPT_RC,
	};

	EXPECT_EQ(NULL, ibv_create_qp(self->pd, &init));
	EXPECT_EQ(EINVAL, errno);
	EXPECT_EQ(NULL, ibv_create_cq(self->context, INT_MAX, NULL, NULL, 0));
	EXPECT_EQ(EINVAL, errno);
}

TEST_F(device, refuses_to_skip_a_state)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };

	EXPECT_EQ(EINVAL, ibv_modify_qp(self->qp, &attr, IBV_QP_STATE));
	EXPECT_EQ(0, connect_to_itself(self->qp));
}

TEST_F(device, refuses_to_destroy_what_is_in_use)
{
	EXPECT_EQ(EBUSY, ibv_destroy_cq(self->cq));
	EXPECT_EQ(EBUSY, ibv_dealloc_pd(self->pd));
}

TEST_F(device, refuses_a_wrong_key)
{
	self->bytes[0][0] = 1;
	ASSERT_EQ(0, connect_to_itself(self->qp));
	EXPECT_NE(IBV_WC_SUCCESS, transfer(self, IBV_WR_RDMA_WRITE, self->mr->rkey ^ 1));
	EXPECT_EQ(0, self->bytes[1][0]);
}

TEST_F(device, refuses_to_map_what_it_has_not_offered)
{
	EXPECT_EQ(MAP_FAILED, mmap(NULL, CNUAS_PAGE_SIZE, PROT_WRITE, MAP_SHARED,
				   self->context->cmd_fd, 1000 * CNUAS_PAGE_SIZE));
}
