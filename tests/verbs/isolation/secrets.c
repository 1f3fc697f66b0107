// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What the kernel and the device write into a user's memory contains no stale or private data. */
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "users.h"

#define GRH_LENGTH 40
#define IPV4_HEADER 20

static void check_zero(const void *start, size_t length)
{
	for (size_t i = 0; i < length; i++)
		CHECK_EQ(((const uint8_t *)start)[i], 0);
}

/*
 * Fills free pages with a pattern, which a kernel that does not clear new pages will hand out
 * again.
 */
SCENARIO(soiling_free_memory)
{
	struct sysinfo memory;

	(void)node;
	MUST(sysinfo(&memory));

	size_t length = memory.freeram * memory.mem_unit / 4;

	memset(map(length, MAP_POPULATE), 0x6b, length);
}

USER_SCENARIO(clean_pages)
{
	uint32_t *status = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, node->context->cmd_fd,
				STATUS_OFFSET);
	volatile uint32_t *doorbell = (void *)doorbell_map(node);

	CHECK(status != MAP_FAILED);
	check_zero(status + 1, PAGE - sizeof(*status));
	for (size_t i = 0; i < PAGE / sizeof(*doorbell); i++)
		CHECK_EQ(doorbell[i], 0);
}

/*
 * Each length needs a different number of pad bytes. The guards would show any pad byte that
 * reached memory.
 */
USER_SCENARIO(clean_completions)
{
	struct node exposed = node_exposed(node);
	struct settings settings = settings_for(IBV_QPT_UD);

	settings.send_cq = exposed_cq(&exposed, settings.depth);

	struct ring ring = recent_ring(0);
	struct cnuas_cqe *cqes = entries_of(ring);
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_UD,
		.send_cq = settings.send_cq,
		.recv_cq = settings.send_cq,
		.cap = { 1, 1, 1, 2, 0 },
	};
	struct queues queues = {
		.node = &exposed,
		.settings = settings,
		.qp = MADE(ibv_create_qp(exposed.pd, &init)),
	};
	struct ibv_ah *ah = address_of_peer(&exposed);
	uint32_t qpn = queues.qp->qp_num;

	memset(cqes, 0xee, ring.length - sizeof(*ring.control));
	queues_start(&queues);
	for (uint32_t tag = 0, length = 1; length <= 4; tag++, length++) {
		struct buffer source = buffer_create(node, length);
		struct buffer sink = buffer_create(node, length);
		struct buffer grh = buffer_create(node, GRH_LENGTH);
		struct message both = {
			{ grh.message.pieces[0], sink.message.pieces[0] }, .count = 2,
		};
		struct cnuas_cqe *sent = &cqes[2 * tag], *received = sent + 1;

		step("%u bytes", length);
		message_fill(&source.message, length);
		post_receive(&queues, &both, 0);
		post_send(&queues, addressed(request(IBV_WR_SEND, &source.message, (struct target){}),
					     ah, qpn));
		await(settings.send_cq, 0, IBV_WC_SUCCESS);
		await(settings.send_cq, 0, IBV_WC_SUCCESS);
		message_check(&sink.message, length);
		if (node->is_global)
			check_zero((void *)both.pieces[0].addr, GRH_LENGTH - IPV4_HEADER);
		else
			message_check_blank(&grh.message);

		struct cnuas_cqe expected[] = { {
			.qpn = qpn, .tag = tag, .opcode = CNUAS_WC_SEND, .byte_length = length,
			.timestamp = sent->timestamp,
		}, {
			.qpn = qpn, .tag = tag, .opcode = CNUAS_WC_RECV,
			.flags = node->is_global ? CNUAS_CQE_GRH | CNUAS_CQE_IPV4 : 0,
			.byte_length = GRH_LENGTH + length, .timestamp = received->timestamp,
			.source_qpn = qpn, .slid = node->lid,
		} };

		if (node->is_global)
			memcpy(expected[1].source_mac, "\x02\x43\x4e\0\0\x01", 6);
		CHECK(!memcmp(sent, expected, sizeof(expected)));
	}
}
