// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Enhanced connection establishment (ECE): the options on which a connection's ends agree. */
#include "../../uapi/cnuas-abi.h"
#include "scenario.h"
#include "support/frames.h"

#define IPV4_ECN(frame) ((frame)[15] & 3)
#define IS_ROCE(frame) ((frame)[23] == 17 && ((frame)[36] << 8 | (frame)[37]) == 4791)

/* Connects a pair with these options, and returns the ECN bits of its first packet. */
static int ecn_with(struct node *node, uint32_t wanted, uint32_t granted)
{
	struct pair pair = pair_create(node, defaults, defaults);
	struct raw_queue sniffer = raw_create(node);
	struct ibv_ece ece;
	struct ibv_wc seen;
	int ecn = -1;

	MUST(ibv_query_ece(pair.requester.qp, &ece));
	CHECK_EQ(ece.options, 0);
	ece.options = wanted;
	MUST(ibv_set_ece(pair.requester.qp, &ece));
	CHECK_EQ(ece.options, granted);
	pair_start(&pair);
	MUST(ibv_query_ece(pair.requester.qp, &ece));
	CHECK_EQ(ece.options, granted);

	step("too late, or from another vendor");
	CHECK_EQ(ibv_set_ece(pair.requester.qp, &(struct ibv_ece){ ece.vendor_id, !granted, 0 }),
		 EINVAL);
	CHECK_EQ(ibv_set_ece(pair.requester.qp, &(struct ibv_ece){ 0x15b3, granted, 0 }), EINVAL);

	struct ibv_flow *flow = flow_create(sniffer.queues.qp, rule_of_type(IBV_FLOW_ATTR_SNIFFER));

	pair_send(&pair);
	MUST(ibv_destroy_flow(flow));
	while (ibv_poll_cq(sniffer.queues.recv_cq, 1, &seen)) {
		const uint8_t *frame = (uint8_t *)sniffer.slots->addr + seen.wr_id * MAX_FRAME;

		if (ecn < 0 && IS_ROCE(frame))
			ecn = IPV4_ECN(frame);
	}
	raw_destroy(&sniffer);
	pair_destroy(&pair);
	return ecn;
}

SCENARIO(a_connection_can_decline_ecn)
{
	CHECK_EQ(ecn_with(node, 0, 0), 2);
	CHECK_EQ(ecn_with(node, UINT32_MAX, CNUAS_ECE_WITHOUT_ECN), 0);
}
